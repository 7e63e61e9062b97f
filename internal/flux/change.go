package flux

import (
	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/chartutil"
	"github.com/fluxcd/pkg/runtime/conditions"
	"github.com/opencontainers/go-digest"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/helm-remediator/helm-remediator/internal/release"
)

// Reinstalls returns the release that helm-controller would uninstall because its target has changed, or nil.
func Reinstalls(hr *helmv2.HelmRelease, chartName string) *release.Ref {
	last, storage := hr.Status.History.Latest(), hr.Status.StorageNamespace
	if last == nil || storage == "" {
		return nil
	}
	otherChart := chartName != last.ChartName && hr.GetUpgrade().GetChartNameChangeStrategy() == helmv2.ChartNameChangeStrategyReinstall
	if !otherChart && storage == hr.GetStorageNamespace() && last.Namespace == hr.GetReleaseNamespace() && last.Name == shortenReleaseName(hr.GetReleaseName()) {
		return nil
	}
	return &release.Ref{Name: last.Name, Namespace: last.Namespace, StorageNamespace: storage}
}

// SkipsUpgrade reports whether helm-controller would skip the upgrade for a new spec and values, provided that the chart is unchanged.
func SkipsUpgrade(live *helmv2.HelmRelease, spec helmv2.HelmReleaseSpec, values map[string]any) bool {
	next, last := live.DeepCopy(), live.Status.History.Latest()
	next.Spec = spec
	return last != nil && last.Status == "deployed" && conditions.IsTrue(live, meta.ReadyCondition) &&
		live.Status.ObservedGeneration == live.Generation && !live.Spec.Suspend && Reinstalls(next, last.ChartName) == nil &&
		chartutil.VerifyValues(digest.Digest(last.ConfigDigest), values) &&
		equality.Semantic.DeepEqual(
			[]any{spec.PostRenderers, spec.CommonMetadata, spec.KubeConfig},
			[]any{live.Spec.PostRenderers, live.Spec.CommonMetadata, live.Spec.KubeConfig})
}
