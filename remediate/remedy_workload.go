package remediate

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func planWorkload(ctx context.Context, p *planner, b *blocker) (string, error) {
	if err := p.replacement(ctx, b); err != nil {
		return "", err
	}
	return sentences("Its pods are relabelled and keep running.", deselected(ctx, p, b)), nil
}

// deselected names the Services that select a workload's pods by a label which has to change.
// It only informs, so it says nothing where Services cannot be read.
func deselected(ctx context.Context, p *planner, b *blocker) string {
	podLabels := func(workload *unstructured.Unstructured) labels.Set {
		found, _, _ := unstructured.NestedStringMap(workload.Object, "spec", "template", "metadata", "labels")
		return found
	}
	before, after := podLabels(b.live), podLabels(b.graft())
	var services corev1.ServiceList
	if labels.Equals(before, after) || p.Cluster.Client.List(ctx, &services, client.InNamespace(b.Namespace)) != nil {
		return ""
	}
	var names []string
	for _, service := range services.Items {
		if selector := labels.SelectorFromSet(service.Spec.Selector); selector.Matches(before) && !selector.Matches(after) {
			names = append(names, service.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "These Services select the old labels, and lose their endpoints until Helm updates them: " + strings.Join(names, ", ") + "."
}
