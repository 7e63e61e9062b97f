package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/fluxcd/pkg/apis/meta"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Federation is how spec.kubeConfig.configMapRef is followed.
type Federation struct {
	// Config is package federation's.
	Config func(context.Context, client.Client, *corev1.ConfigMap) (*rest.Config, error)
	// DefaultServiceAccount is for a ConfigMap that names none.
	DefaultServiceAccount string
	// AsSelf lets our own credentials go to the address in such a ConfigMap, which its namespace's tenant may have written.
	AsSelf bool
}

// read returns all of a ConfigMap that a connection is made from, as JSON.
func (f Federation) read(ctx context.Context, c client.Reader, namespace, name string) (string, error) {
	var source corev1.ConfigMap
	found, err := kube.Find(ctx, c, namespace, name, &source)
	account := cmp.Or(source.Data[meta.KubeConfigKeyServiceAccountName], f.DefaultServiceAccount)
	switch {
	case err != nil:
		return "", fmt.Errorf("reading spec.kubeConfig.configMapRef: %w", err)
	case !found:
		return "", unusableKubeConfig{fmt.Errorf("there is no ConfigMap %s, which spec.kubeConfig names", name)}
	case f.Config == nil:
		return "", unusableKubeConfig{errors.New("workload identity is not set up")}
	case account == "" && !f.AsSelf:
		return "", unusableKubeConfig{fmt.Errorf("ConfigMap %s has no serviceAccountName, so our own credentials would go to its cluster. "+
			"Set that key, or --default-kubeconfig-service-account, or --kubeconfig-as-self", name)}
	}
	text, err := json.Marshal(corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Data:       labels.Merge(source.Data, labels.Set{meta.KubeConfigKeyServiceAccountName: account}),
	})
	return string(text), err
}

func (f Federation) config(ctx context.Context, home client.Client, read string) (*rest.Config, error) {
	var source corev1.ConfigMap
	if err := json.Unmarshal([]byte(read), &source); err != nil {
		return nil, err
	}
	config, err := f.Config(ctx, home, &source)
	if apierrors.IsForbidden(err) {
		err = fmt.Errorf("the right to tokens is opt-in (the workload-identity component): %w", err)
	}
	return config, err
}
