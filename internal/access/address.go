package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// KubeConfigError says why a spec.kubeConfig cannot be used.
type KubeConfigError struct{ error }

// IsKubeConfigError reports whether an error is a KubeConfigError.
func IsKubeConfigError(err error) bool { return errors.As(err, new(KubeConfigError)) }

// Address holds everything that a release's clients are built from, so they can be reused while it stays the same.
type Address struct {
	// user is the account to impersonate, if any.
	user string
	// For a remote cluster, one of these is set. federationJSON holds the ConfigMap that configures workload identity.
	kubeconfig, federationJSON string
	// insecureTLS lets the kubeconfig turn off the check of its cluster's certificate.
	insecureTLS bool
}

// IsRemote reports whether the release is on another cluster.
func (a Address) IsRemote() bool { return a.kubeconfig != "" || a.federationJSON != "" }

// Address reads where the release's cluster is, and which account acts there.
func (id *Identity) Address(ctx context.Context) (to Address, _ error) {
	hr := id.release
	if err := id.fallBackToOwnRights(ctx); err != nil {
		return to, err
	}
	if id.flagErr != nil {
		return to, id.flagErr
	}
	if account := cmp.Or(hr.Spec.ServiceAccountName, id.DefaultServiceAccount); account != "" {
		to.user = "system:serviceaccount:" + hr.Namespace + ":" + account
	}
	if hr.Spec.KubeConfig == nil {
		return to, nil
	}
	ref := hr.Spec.KubeConfig.SecretRef
	if source := hr.Spec.KubeConfig.ConfigMapRef; (ref == nil) == (source == nil) {
		return to, KubeConfigError{errors.New("spec.kubeConfig must have one of secretRef and configMapRef")}
	} else if source != nil {
		var err error
		to.federationJSON, err = id.Federation.readConfigMap(ctx, id.home.Client, hr.Namespace, source.Name)
		return to, err
	}
	var secret corev1.Secret
	found, err := kube.Find(ctx, id.home.Client, hr.Namespace, ref.Name, &secret)
	if err != nil {
		return to, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	to.insecureTLS = id.KubeConfig.InsecureTLS
	to.kubeconfig = cmp.Or(string(secret.Data["value"]), string(secret.Data["value.yaml"]))
	if ref.Key != "" {
		to.kubeconfig = string(secret.Data[ref.Key])
	}
	if !found || to.kubeconfig == "" {
		return to, KubeConfigError{fmt.Errorf("there is no Secret %s with a kubeconfig under the key %s", ref.Name, cmp.Or(ref.Key, "value"))}
	}
	return to, nil
}
