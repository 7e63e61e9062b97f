package inspect

import (
	"cmp"
	"context"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/flux/flags"
)

// Gates says how helm-controller's flags would affect its next attempt. For a past attempt, Helm's storage shows that.
type Gates struct {
	// UseHelm3Defaults is set if that feature gate makes an install use client-side apply.
	UseHelm3Defaults bool
	// OmitsDigest is set if an OCIRepository's digest is kept out of the chart's version.
	OmitsDigest bool
	// RefusesSource is set if the chart's source is in another namespace, and that is not allowed.
	RefusesSource bool
	// RetriesByDefault is set if Flux may retry, and not remediate, a release that names no strategy.
	RetriesByDefault bool
	// Renderer is what a render needs to know of helm-controller.
	Renderer flags.Renderer
}

// Gates reads helm-controller's flags. A flag that cannot be read counts as off, and the site's plans warn of that.
func (s *Site) Gates(ctx context.Context) (Gates, error) {
	set, err := s.identity.ControllerFlags(ctx)
	if err != nil {
		return Gates{}, err
	}
	warn := func(warning string) {
		if warning != "" && !slices.Contains(s.identity.Warnings, warning) {
			s.identity.Warnings = append(s.identity.Warnings, warning)
		}
	}
	isOn := func(name flags.Name) bool {
		warn(set.Warning)
		value, doubt := set.Value(name)
		if doubt != nil {
			warn(doubt.Error() + ". It is taken to be off.")
		}
		return value == flags.On
	}
	// We never follow AllowDNSLookups, because a chart could leak what it has looked up by putting it into a host name.
	if value, _ := set.Value(flags.AllowDNSLookups); value == flags.On {
		warn("helm-controller has the feature gate AllowDNSLookups, which this render does not follow: getHostByName gives no address here.")
	}
	ref := s.hr.Spec.ChartRef
	retries, doubt := set.Value(flags.DefaultToRetryOnFailure)
	return Gates{
		RetriesByDefault: retries == flags.On || doubt != nil || s.identity.RetriesByDefault || flux.ShowsRetriesByDefault(s.hr),
		Renderer:         set.Renderer(),
		UseHelm3Defaults: s.hr.GetInstall().ServerSideApply == nil && isOn(flags.UseHelm3Defaults),
		OmitsDigest:      ref != nil && ref.Kind == sourcev1.OCIRepositoryKind && isOn(flags.DisableChartDigestTracking),
		RefusesSource:    sourceNamespace(s.hr) != s.hr.Namespace && isOn(flags.NoCrossNamespaceRefs),
	}, nil
}

func sourceNamespace(hr *helmv2.HelmRelease) string {
	switch {
	case hr.Spec.ChartRef != nil:
		return cmp.Or(hr.Spec.ChartRef.Namespace, hr.Namespace)
	case hr.Spec.Chart != nil:
		return hr.Spec.Chart.GetNamespace(hr.Namespace)
	}
	return hr.Namespace
}
