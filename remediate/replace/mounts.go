package replace

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

func claimTemplateNames(statefulSet *object) sets.Set[string] {
	names := sets.New[string]()
	for _, template := range items(Value(statefulSet, "spec.volumeClaimTemplates")) {
		names.Insert(text(&object{Object: template}, "metadata.name"))
	}
	return names
}

// graftClaimMounts takes from the target the volumes and mounts of each claim template that comes or goes.
func graftClaimMounts(graft, live, target *object) {
	names := claimTemplateNames(graft).SymmetricDifference(claimTemplateNames(live))
	if names.Len() == 0 {
		return
	}
	pod, _ := Value(graft, "spec.template.spec").(map[string]any)
	wanted, _ := Value(target.DeepCopy(), "spec.template.spec").(map[string]any)
	swapNamed(pod, wanted, "volumes", names)
	for _, list := range []string{"initContainers", "containers"} {
		for _, container := range items(pod[list]) {
			var twin map[string]any
			for _, candidate := range items(wanted[list]) {
				if candidate["name"] == container["name"] {
					twin = candidate
				}
			}
			swapNamed(container, twin, "volumeMounts", names)
			swapNamed(container, twin, "volumeDevices", names)
		}
	}
}

// swapNamed replaces the entries of a list that have one of the names, and those whose mount path they take.
func swapNamed(into, from map[string]any, list string, names sets.Set[string]) {
	named := func(entry map[string]any) bool { return names.Has(fmt.Sprint(entry["name"])) }
	added := slices.DeleteFunc(items(from[list]), func(entry map[string]any) bool { return !named(entry) })
	kept := slices.DeleteFunc(items(into[list]), func(entry map[string]any) bool {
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
