package replace

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Graft returns the live object with the refused fields, and what must change with them, taken from the target.
func Graft(live, target *unstructured.Unstructured, refused []string) *unstructured.Unstructured {
	graft := live.DeepCopy()
	Take(graft, target, refused...)
	switch live.GetKind() {
	case "Service":
		graftService(graft, live, target, refused)
	case "Deployment", "DaemonSet", "StatefulSet":
		if slices.Contains(refused, "spec.selector") {
			relabel(graft, "spec.template.metadata.labels", selectorKeys(target), templateLabels(target))
		}
		graftClaimMounts(graft, live, target)
	case "ConfigMap", "Secret":
		graftData(graft, target, refused)
	case "PersistentVolumeClaim":
		if slices.Contains(refused, "spec.storageClassName") {
			// This old annotation would win over the field.
			unstructured.RemoveNestedField(graft.Object, "metadata", "annotations", "volume.beta.kubernetes.io/storage-class")
		}
	}
	return graft
}

func graftData(graft, target *object, refused []string) {
	// The retry may render other random values, so sealing the object is left to Helm.
	remove(graft, "immutable")
	if slices.Contains(refused, "type") {
		// A type demands its keys.
		data := map[string]any{}
		for _, source := range []*object{graft, target} {
			keys, _ := Value(source, "data").(map[string]any)
			maps.Copy(data, keys)
		}
		set(graft, "data", data)
	}
}
