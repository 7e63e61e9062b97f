package workload

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

const selectorPath = "spec.selector"

func selectorOf(workload *kube.Object) *metav1.LabelSelector {
	return kube.Decode[metav1.LabelSelector](kube.Value(workload, selectorPath))
}

// selectorKeys returns the labels that a workload's selector looks at.
func selectorKeys(workload *kube.Object) []string {
	selector := selectorOf(workload)
	keys := slices.Collect(maps.Keys(selector.MatchLabels))
	for _, expression := range selector.MatchExpressions {
		keys = append(keys, expression.Key)
	}
	return keys
}

func templateLabels(workload *kube.Object) map[string]string {
	found, _, _ := unstructured.NestedStringMap(workload.Object, "spec", "template", "metadata", "labels")
	return found
}

// relabel sets some keys of the labels at a path to their values in from. Other labels stay, so whatever selects on them still works.
func relabel(obj *kube.Object, path string, keys []string, from map[string]string) {
	result := map[string]any{}
	if current, ok := kube.Value(obj, path).(map[string]any); ok {
		maps.Copy(result, current)
	}
	for _, key := range keys {
		delete(result, key)
		if value, ok := from[key]; ok {
			result[key] = value
		}
	}
	kube.Set(obj, path, result)
}

func selects(workload *kube.Object, set map[string]string) bool {
	selector, err := metav1.LabelSelectorAsSelector(selectorOf(workload))
	return err == nil && selector.Matches(labels.Set(set))
}
