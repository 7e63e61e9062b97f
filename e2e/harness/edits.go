package harness

import (
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// An Edit changes a HelmRelease. Its spec's Install, Upgrade and Rollback are never nil.
type Edit func(*helmv2.HelmRelease)

// Values replaces the values with this YAML, and panics if it is not YAML.
func Values(text string) Edit {
	raw, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		panic(err)
	}
	return func(hr *helmv2.HelmRelease) { hr.Spec.Values = &apiextensionsv1.JSON{Raw: raw} }
}

// Retries rolls a failed upgrade back and retries it n times; -1 is for ever. The default is 0.
func Retries(n int) Edit {
	return func(hr *helmv2.HelmRelease) { hr.Spec.Upgrade.Remediation = &helmv2.UpgradeRemediation{Retries: n} }
}

// RetryOnFailure retries a failed upgrade at this interval, with no rollback.
func RetryOnFailure(every time.Duration) Edit {
	return func(hr *helmv2.HelmRelease) {
		hr.Spec.Upgrade.Strategy = &helmv2.UpgradeStrategy{
			Name: string(helmv2.ActionStrategyRetryOnFailure), RetryInterval: &metav1.Duration{Duration: every},
		}
	}
}

// NoWait keeps Helm from waiting for the objects to be ready.
func NoWait(hr *helmv2.HelmRelease) {
	hr.Spec.Install.DisableWait, hr.Spec.Upgrade.DisableWait, hr.Spec.Rollback.DisableWait = true, true, true
}

// Suspend suspends or resumes the release.
func Suspend(suspend bool) Edit {
	return func(hr *helmv2.HelmRelease) { hr.Spec.Suspend = suspend }
}

// ForceRetry asks for a reset of the failure counts and a forced upgrade.
func ForceRetry(hr *helmv2.HelmRelease) {
	token := time.Now().Format(time.RFC3339Nano)
	for _, key := range []string{meta.ReconcileRequestAnnotation, meta.ForceRequestAnnotation, helmv2.ResetRequestAnnotation} {
		Annotation(key, token)(hr)
	}
}

// Label sets a label.
func Label(key, value string) Edit {
	return func(hr *helmv2.HelmRelease) { metav1.SetMetaDataLabel(&hr.ObjectMeta, key, value) }
}

// Annotation sets an annotation, or removes it if value is empty.
func Annotation(key, value string) Edit {
	return func(hr *helmv2.HelmRelease) {
		metav1.SetMetaDataAnnotation(&hr.ObjectMeta, key, value)
		if value == "" {
			delete(hr.Annotations, key)
		}
	}
}
