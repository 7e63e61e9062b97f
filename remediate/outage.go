package remediate

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// outages finds Services that the half-applied upgrade has pointed at pods which do not exist yet.
// It only informs, so what cannot be read is passed over.
func (p *planner) outages(ctx context.Context) []string {
	var outages []string
	for _, obj := range p.target.Objects {
		if obj.Want.GetKind() != "Service" || kindOf(obj.Want.GroupVersionKind()) == nil {
			continue
		}
		wanted, _, _ := unstructured.NestedStringMap(obj.Want.Object, "spec", "selector")
		before, _, _ := unstructured.NestedStringMap(obj.Base.Object, "spec", "selector")
		if len(wanted) == 0 || maps.Equal(wanted, before) {
			continue
		}
		var service corev1.Service
		var pods corev1.PodList
		found, _ := step.Find(ctx, p.Cluster.Client, obj.Want.GetNamespace(), obj.Want.GetName(), &service)
		if !found || maps.Equal(service.Spec.Selector, before) ||
			p.Cluster.Client.List(ctx, &pods, client.InNamespace(service.Namespace), client.MatchingLabels(service.Spec.Selector)) != nil {
			continue
		}
		if !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return replace.PodReady(&pod) }) && len(outages) < maxListed {
			outages = append(outages, fmt.Sprintf("%s has no endpoints: the failed upgrade gave it the selector %s, which no ready pod matches",
				replace.RefTo(obj.Want), labels.Set(service.Spec.Selector)))
		}
	}
	return outages
}
