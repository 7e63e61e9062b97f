package flags

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// environment resolves a container's variables as the kubelet does. It reads no Secret, since a flag's value is shown in plans.
type environment struct {
	reader    client.Reader
	namespace string
	container *corev1.Container
	// err holds the reads that may work the next time.
	err error

	// resolved keeps variables that refer to each other from being resolved over and over.
	resolved   map[int]string
	configMaps map[string]configMap
}

// configMap is the outcome of reading one.
type configMap struct {
	data map[string]string
	err  error
}

func newEnvironment(c client.Reader, namespace string, container *corev1.Container) *environment {
	return &environment{reader: c, namespace: namespace, container: container, resolved: map[int]string{}, configMaps: map[string]configMap{}}
}

// maxValue bounds what variables that refer to each other can grow to.
const maxValue = 16 << 10

var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces each $(NAME) that the first few of the container's variables or its envFrom define, and leaves the others.
func (e *environment) expand(ctx context.Context, text string, few int) string {
	room := maxValue
	return reference.ReplaceAllStringFunc(text, func(found string) string {
		if found == "$$" {
			return "$"
		}
		if value, known := e.lookup(ctx, found[2:len(found)-1], few); known && len(value) <= room {
			room -= len(value)
			return value
		}
		return found
	})
}

func (e *environment) lookup(ctx context.Context, name string, few int) (value string, known bool) {
	for i, variable := range slices.Backward(e.container.Env[:few]) {
		switch from := variable.ValueFrom; {
		case variable.Name != name:
		case from == nil:
			if _, done := e.resolved[i]; !done {
				e.resolved[i] = e.expand(ctx, variable.Value, i)
			}
			return e.resolved[i], true
		case from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.namespace":
			return e.namespace, true
		case from.ConfigMapKeyRef != nil:
			data, _ := e.configMap(ctx, from.ConfigMapKeyRef.Name)
			value, known = data[from.ConfigMapKeyRef.Key]
			return value, known
		default:
			return "", false
		}
	}
	for _, source := range slices.Backward(e.container.EnvFrom) {
		key, fits := strings.CutPrefix(name, source.Prefix)
		if !fits {
			continue
		}
		if source.ConfigMapRef == nil {
			return "", false
		}
		data, err := e.configMap(ctx, source.ConfigMapRef.Name)
		if err != nil && (!apierrors.IsNotFound(err) || !ptr.Deref(source.ConfigMapRef.Optional, false)) {
			return "", false
		}
		if value, known = data[key]; known {
			return value, true
		}
	}
	return "", false
}

func (e *environment) configMap(ctx context.Context, name string) (map[string]string, error) {
	if known, read := e.configMaps[name]; read {
		return known.data, known.err
	}
	var source corev1.ConfigMap
	err := e.reader.Get(ctx, client.ObjectKey{Namespace: e.namespace, Name: name}, &source)
	if isTransient(err) {
		e.err = errors.Join(e.err, err)
	}
	e.configMaps[name] = configMap{source.Data, err}
	return source.Data, err
}
