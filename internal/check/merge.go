package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
)

// afterMerge returns a HelmRelease as it will be after the merge, and as it is now. The second is nil for a new release.
func (c *Checker) afterMerge(ctx context.Context, secrets *mask.Mask, proposed input.Object) (next, live *helmv2.HelmRelease, _ error) {
	if proposed.Sealed || input.HasCiphertext(proposed.Object) {
		return nil, nil, fmt.Errorf("the HelmRelease is encrypted in %s: decrypt its file before you run check", proposed.Origin)
	}
	next = &helmv2.HelmRelease{}
	if err := c.Cluster.Typed(proposed.Object, next); err != nil {
		return nil, nil, fmt.Errorf("the HelmRelease is malformed in %s: %w", proposed.Origin, err)
	}
	switch {
	case len(validation.IsDNS1123Subdomain(next.Name)) > 0:
		return nil, nil, fmt.Errorf("the HelmRelease has no valid name in %s", proposed.Origin)
	case next.HasChartRef() == next.HasChartTemplate(), next.HasChartTemplate() && next.Spec.Chart.Spec.SourceRef.Name == "":
		return nil, nil, fmt.Errorf("the HelmRelease needs one of spec.chart and spec.chartRef, with a source. If %s is a patch, pass the folder of its kustomization", proposed.Origin)
	}
	live = &helmv2.HelmRelease{}
	err := c.Cluster.Live(ctx, client.ObjectKeyFromObject(next), live)
	if client.IgnoreNotFound(err) != nil {
		return nil, nil, err
	}
	found := err == nil
	if err := proposed.CheckVariables(live.Spec); err != nil {
		return nil, nil, err
	}
	if proposed.IsFile {
		switch filled, hidden, err := unmasked(secrets, proposed.Object, live); {
		case err != nil:
			return nil, nil, err
		case hidden:
			c.Cluster.Encrypted = append(c.Cluster.Encrypted, "A value of the HelmRelease")
			if err := input.Decode(filled, next); err != nil {
				return nil, nil, err
			}
		}
	}
	if !found {
		next.UID, next.Status = "", helmv2.HelmReleaseStatus{}
		return next, nil, nil
	}
	next.UID, next.Generation, next.Status = live.UID, live.Generation, live.Status
	for key, value := range live.Annotations {
		_, set := next.Annotations[key]
		if !set && !slices.ContainsFunc(kube.ManagersOf(live, "metadata", "annotations", key), isFromGit) {
			metav1.SetMetaDataAnnotation(&next.ObjectMeta, key, value)
		}
	}
	return next, live, nil
}

// isFromGit reports whether a manager would remove an annotation that the input no longer has. kustomize-controller
// also takes over the fields that kubectl has set.
func isFromGit(manager string) bool {
	return manager == "kustomize-controller" || manager == "helm-controller" || strings.HasPrefix(manager, "kubectl")
}
