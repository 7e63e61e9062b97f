package standin

import (
	"context"
	"errors"
	"fmt"

	"github.com/fluxcd/pkg/apis/meta"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

var errNoKey = errors.New("key not found")

// composeValues merges valuesFrom in its order, and then the inline values.
func (p *pass) composeValues(ctx context.Context) (map[string]any, error) {
	values := map[string]any{}
	for _, ref := range p.hr.Spec.ValuesFrom {
		more, err := p.readValues(ctx, ref)
		if ref.Optional && (apierrors.IsNotFound(err) || errors.Is(err, errNoKey)) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("could not resolve %s chart values reference '%s/%s' with key '%s': %w",
				ref.Kind, p.hr.Namespace, ref.Name, ref.GetValuesKey(), err)
		}
		merge(values, more)
	}
	merge(values, p.hr.GetValues())
	return values, nil
}

func (p *pass) readValues(ctx context.Context, ref meta.ValuesReference) (values map[string]any, err error) {
	if ref.TargetPath != "" {
		return nil, errors.New("the stand-in has no targetPath")
	}
	key := client.ObjectKey{Namespace: p.hr.Namespace, Name: ref.Name}
	var text []byte
	var found bool
	if ref.Kind == "Secret" {
		var secret corev1.Secret
		err = p.live.Get(ctx, key, &secret)
		text, found = secret.Data[ref.GetValuesKey()]
	} else {
		var configMap corev1.ConfigMap
		err = p.live.Get(ctx, key, &configMap)
		data, ok := configMap.Data[ref.GetValuesKey()]
		text, found = []byte(data), ok
	}
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, errNoKey
	}
	err = yaml.Unmarshal(text, &values)
	return values, err
}

// merge joins maps key by key. Anything else, a list too, replaces what was there.
func merge(into, from map[string]any) {
	for key, value := range from {
		old, wasMap := into[key].(map[string]any)
		if more, isMap := value.(map[string]any); wasMap && isMap {
			merge(old, more)
		} else {
			into[key] = value
		}
	}
}
