package render

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/helm-remediator/helm-remediator/internal/mask"
)

// watchedSecrets teaches a mask each Secret that a chart looks up.
type watchedSecrets struct {
	dynamic.ResourceInterface
	all     dynamic.NamespaceableResourceInterface
	secrets *mask.Mask
}

func (w watchedSecrets) Namespace(name string) dynamic.ResourceInterface {
	return watchedSecrets{w.all.Namespace(name), w.all, w.secrets}
}

func (w watchedSecrets) Get(ctx context.Context, name string, options metav1.GetOptions, subresources ...string) (*unstructured.Unstructured, error) {
	found, err := w.ResourceInterface.Get(ctx, name, options, subresources...)
	if err == nil {
		w.secrets.AddSecret(found.Object)
	}
	return found, err
}

func (w watchedSecrets) List(ctx context.Context, options metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	found, err := w.ResourceInterface.List(ctx, options)
	for i := 0; err == nil && i < len(found.Items); i++ {
		w.secrets.AddSecret(found.Items[i].Object)
	}
	return found, err
}
