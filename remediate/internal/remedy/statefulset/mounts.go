package statefulset

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

func claimTemplateNames(statefulSet *kube.Object) sets.Set[string] {
	names := sets.New[string]()
	for _, template := range kube.Items(kube.Value(statefulSet, "spec.volumeClaimTemplates")) {
		names.Insert(kube.Text(&kube.Object{Object: template}, "metadata.name"))
	}
	return names
}

// takeClaimMounts copies from the target the volumes and mounts of each claim template that is added or removed.
func takeClaimMounts(repaired, live, target *kube.Object) {
	names := claimTemplateNames(repaired).SymmetricDifference(claimTemplateNames(live))
	if names.Len() == 0 {
		return
	}
	pod, _ := kube.Value(repaired, "spec.template.spec").(map[string]any)
	wanted, _ := kube.Value(target.DeepCopy(), "spec.template.spec").(map[string]any)
	swapNamed(pod, wanted, "volumes", names)
	for _, list := range []string{"initContainers", "containers"} {
		for _, container := range kube.Items(pod[list]) {
			var twin map[string]any
			for _, candidate := range kube.Items(wanted[list]) {
				if candidate["name"] == container["name"] {
					twin = candidate
				}
			}
			swapNamed(container, twin, "volumeMounts", names)
			swapNamed(container, twin, "volumeDevices", names)
		}
	}
}

// swapNamed replaces the entries of a list that have one of the names. It also drops the entries whose mount path the new ones take.
func swapNamed(into, from map[string]any, list string, names sets.Set[string]) {
	named := func(entry map[string]any) bool { return names.Has(fmt.Sprint(entry["name"])) }
	added := slices.DeleteFunc(kube.Items(from[list]), func(entry map[string]any) bool { return !named(entry) })
	kept := slices.DeleteFunc(kube.Items(into[list]), func(entry map[string]any) bool {
		return named(entry) || entry["mountPath"] != nil &&
			slices.ContainsFunc(added, func(other map[string]any) bool { return other["mountPath"] == entry["mountPath"] })
	})
	var result []any
	for _, entry := range append(kept, added...) {
		result = append(result, entry)
	}
	delete(into, list)
	if result != nil {
		into[list] = result
	}
}
