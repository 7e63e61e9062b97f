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
	// err collects the transient errors from reading ConfigMaps.
	err error

	// resolved caches values by their index in Env, so that variables which refer to each other are expanded only once.
	resolved   map[int]string
	configMaps map[string]configMapResult
}

// configMapResult is the cached result of reading a ConfigMap.
type configMapResult struct {
	data map[string]string
	err  error
}

func newEnvironment(c client.Reader, namespace string, container *corev1.Container) *environment {
	return &environment{reader: c, namespace: namespace, container: container, resolved: map[int]string{}, configMaps: map[string]configMapResult{}}
}

// maxExpandedBytes limits how large a value can grow when variables refer to each other.
const maxExpandedBytes = 16 << 10

var variableReference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces each $(NAME) in a text, and leaves those that it cannot resolve. It uses envFrom and the first
// envCount entries of env, because a variable can refer only to those before it.
func (e *environment) expand(ctx context.Context, text string, envCount int) string {
	room := maxExpandedBytes
	return variableReference.ReplaceAllStringFunc(text, func(found string) string {
		if found == "$$" {
			return "$"
		}
		if value, known := e.lookup(ctx, found[2:len(found)-1], envCount); known && len(value) <= room {
			room -= len(value)
			return value
		}
		return found
	})
}

func (e *environment) lookup(ctx context.Context, name string, envCount int) (value string, known bool) {
	for i, variable := range slices.Backward(e.container.Env[:envCount]) {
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
	e.configMaps[name] = configMapResult{source.Data, err}
	return source.Data, err
}
