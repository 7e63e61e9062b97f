// Package access reaches a release's cluster under the identity that helm-controller uses for that release.
// The controller and the command line share it, so that both see the same cluster with the same rights.
package access

import (
	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	fluxclient "github.com/fluxcd/pkg/runtime/client"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/moverpod"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Settings are the flags that planning depends on, in the controller and on the command line.
type Settings struct {
	// Given reports whether a flag was given, and may be nil. A flag that is neither given nor set takes helm-controller's value.
	Given                 func(flag string) bool
	DefaultServiceAccount string
	KubeConfig            fluxclient.KubeConfigOptions
	Mover                 moverpod.Settings
	Drivers               terms.Drivers
	Federation            Federation
	// RetriesByDefault is helm-controller's gate DefaultToRetryOnFailure.
	RetriesByDefault bool
	// RecreateKinds are the custom kinds that may be recreated.
	RecreateKinds []schema.GroupKind
	// Permitted lists the remedies that may run at all. Nil permits every remedy.
	Permitted []v1alpha1.Remedy
	// DiagnoseOnly limits all writes to Remediations and events.
	DiagnoseOnly bool
	// Pins asks for post-renderer patches that would avoid the refused changes.
	Pins bool
}

// Request returns what package remediate needs in order to plan for a release.
func (s Settings) Request(hr *helmv2.HelmRelease, cluster kube.Cluster) remediate.Request {
	return remediate.Request{
		Cluster: cluster, Owner: flux.Owner(hr), Release: flux.Release(hr), Mover: s.Mover, Drivers: s.Drivers, Terms: policy.TermsOf(hr),
		MigrateClaims: policy.MigratesClaims(hr), KeepClaims: policy.KeepsClaims(hr), Uninstall: s.Uninstall(hr), RetriesOnResume: flux.RetriesOnResume(hr),
		RecreateKinds: s.RecreateKinds, Drift: flux.IsDrifted(hr), Pins: s.Pins, Permitted: s.Permitted, OtherIdentity: s.DiagnoseOnly,
		Conduct: remediate.Conduct{ActsAsFlux: s.actsAsFlux(hr)},
	}
}

func (s Settings) actsAsFlux(hr *helmv2.HelmRelease) bool {
	return hr.Spec.KubeConfig != nil || hr.Spec.ServiceAccountName != "" || s.DefaultServiceAccount != ""
}

// Uninstall reports which failures make Flux uninstall a release.
func (s Settings) Uninstall(hr *helmv2.HelmRelease) remediate.Uninstall {
	return flux.Uninstall(hr, s.RetriesByDefault || !s.isGiven(retriesByDefaultFlag) && flux.ShowsRetriesByDefault(hr))
}

func (s Settings) isGiven(flag string) bool { return s.Given != nil && s.Given(flag) }
