package claim

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// outage tells of an application whose pods all wait for the new claim of a move.
func outage(ctx context.Context, d *remedy.Draft, obj release.Object) string {
	for _, move := range d.Used.Moves {
		if move.New() != kube.RefTo(obj.Want) {
			continue
		}
		pods, _ := pvc.PodsMounting(ctx, d.Client, move.Namespace, move.From, move.To)
		if slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pvc.VolumeFor(&pod.Spec, move.To) != "" }) &&
			!slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return kube.PodReady(&pod) && pod.DeletionTimestamp == nil }) {
			return fmt.Sprintf("No pod is ready: the failed upgrade gave the application %s, which does not have its data yet", move.New())
		}
	}
	return ""
}
