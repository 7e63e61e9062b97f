package tree

import (
	"cmp"
	"slices"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// DependsOn returns the units in a unit's spec.dependsOn. The unit may be nil.
func DependsOn(unit *kube.Object) (all []input.ID) {
	if unit == nil {
		return nil
	}
	for _, entry := range kube.Items(kube.Value(unit, "spec.dependsOn")) {
		id := input.IDOf(unit)
		namespace, _ := entry["namespace"].(string)
		id.Namespace = cmp.Or(namespace, id.Namespace)
		id.Name, _ = entry["name"].(string)
		all = append(all, id)
	}
	return all
}

// Unit returns a unit as it will be after the commit, or nil.
func (w *Walk) Unit(id input.ID) *kube.Object {
	if next, changes := w.next.Change(id); changes {
		return next.Object
	}
	return w.live[id]
}

// Live returns a unit as it is, or nil.
func (w *Walk) Live(id input.ID) *kube.Object { return w.live[id] }

// Awaited returns the units that must act before a unit does: those that it depends on or is applied by, and theirs.
func (w *Walk) Awaited(id input.ID) map[input.ID]bool {
	awaited := map[input.ID]bool{}
	for queue := []input.ID{id}; len(queue) > 0; queue = queue[1:] {
		for _, other := range append(DependsOn(w.Unit(queue[0])), w.Writers(queue[0])...) {
			if !awaited[other] {
				awaited[other], queue = true, append(queue, other)
			}
		}
	}
	return awaited
}

// Deadlock is a dependency that the commit leaves unmet for good.
type Deadlock struct {
	Unit input.ID
	// Missing is a dependency that will not exist. If it is empty, Cycle leads from the unit back to it.
	Missing input.ID
	Cycle   []input.ID
}

// Deadlocks returns those that the commit brings about.
func (w *Walk) Deadlocks() (all []Deadlock) {
	for _, task := range w.Tasks() {
		if task.Removal {
			continue
		}
		for _, needed := range DependsOn(w.Unit(task.Unit)) {
			isNew := !slices.Contains(DependsOn(w.live[task.Unit]), needed)
			if w.Unit(needed) == nil && (isNew || w.live[needed] != nil) {
				all = append(all, Deadlock{Unit: task.Unit, Missing: needed})
			} else if isNew {
				if path := w.path(needed, task.Unit, map[input.ID]bool{}); path != nil {
					all = append(all, Deadlock{Unit: task.Unit, Cycle: append([]input.ID{task.Unit}, path...)})
				}
			}
		}
	}
	return all
}

// path returns a chain of dependencies between two units, or nil.
func (w *Walk) path(from, to input.ID, seen map[input.ID]bool) []input.ID {
	if from == to {
		return []input.ID{to}
	}
	if seen[from] {
		return nil
	}
	seen[from] = true
	for _, next := range DependsOn(w.Unit(from)) {
		if rest := w.path(next, to, seen); rest != nil {
			return append([]input.ID{from}, rest...)
		}
	}
	return nil
}
