package access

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

// Federation holds the settings for workload identity, which a release asks for with spec.kubeConfig.configMapRef.
type Federation struct {
	// Config is federation.Config. It is passed in because that package imports three clouds' libraries.
	Config func(context.Context, client.Client, *corev1.ConfigMap) (*rest.Config, error)
	// DefaultServiceAccount is used if the ConfigMap names no service account.
	DefaultServiceAccount string
	// AsSelf allows our own credentials to be used if no service account is named. That is opt-in, because a tenant may
	// have written the address in the ConfigMap.
	AsSelf bool
}

// readConfigMap returns the ConfigMap that configures a connection, with its service account filled in. The result is
// JSON, so that Addresses can be compared.
func (f Federation) readConfigMap(ctx context.Context, c client.Reader, namespace, name string) (string, error) {
	var source corev1.ConfigMap
	found, err := kube.Find(ctx, c, namespace, name, &source)
	account := cmp.Or(source.Data[meta.KubeConfigKeyServiceAccountName], f.DefaultServiceAccount)
	switch {
	case err != nil:
		return "", fmt.Errorf("reading spec.kubeConfig.configMapRef: %w", err)
	case !found:
		return "", KubeConfigError{fmt.Errorf("there is no ConfigMap %s, which spec.kubeConfig names", name)}
	case f.Config == nil:
		return "", KubeConfigError{errors.New("workload identity is not set up")}
	case account == "" && !f.AsSelf:
		return "", KubeConfigError{fmt.Errorf("ConfigMap %s has no serviceAccountName, so our own credentials would go to its cluster. "+
			"Set that key, or --default-kubeconfig-service-account, or --kubeconfig-as-self", name)}
	}
	text, err := json.Marshal(corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Data:       labels.Merge(source.Data, labels.Set{meta.KubeConfigKeyServiceAccountName: account}),
	})
	return string(text), err
}

func (f Federation) restConfig(ctx context.Context, home client.Client, configMapJSON string) (*rest.Config, error) {
	var source corev1.ConfigMap
	if err := json.Unmarshal([]byte(configMapJSON), &source); err != nil {
		return nil, err
	}
	config, err := f.Config(ctx, home, &source)
	if apierrors.IsForbidden(err) {
		err = fmt.Errorf("the right to tokens is opt-in (the workload-identity component): %w", err)
	}
	return config, err
}
