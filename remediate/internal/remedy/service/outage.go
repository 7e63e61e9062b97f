package service

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// outage describes a Service that the half-applied upgrade has pointed at pods which do not exist yet. It only informs, so it ignores errors.
func outage(ctx context.Context, d *remedy.Draft, obj release.Object) string {
	wanted, _, _ := unstructured.NestedStringMap(obj.Want.Object, "spec", "selector")
	before, _, _ := unstructured.NestedStringMap(obj.Base.Object, "spec", "selector")
	if len(wanted) == 0 || maps.Equal(wanted, before) {
		return ""
	}
	var service corev1.Service
	var pods corev1.PodList
	found, _ := kube.Find(ctx, d.Client, obj.Want.GetNamespace(), obj.Want.GetName(), &service)
	if !found || maps.Equal(service.Spec.Selector, before) ||
		d.Client.List(ctx, &pods, client.InNamespace(service.Namespace), client.MatchingLabels(service.Spec.Selector)) != nil ||
		slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return kube.PodReady(&pod) }) {
		return ""
	}
	return fmt.Sprintf("%s has no endpoints: the failed upgrade gave it the selector %s, which no ready pod matches",
		kube.RefTo(obj.Want), labels.Set(service.Spec.Selector))
}
