package tree

import (
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// place is an object on one cluster.
type place struct {
	cluster string
	input.ID
}

// record replaces a task's effects, and passes on what that changes.
func (w *Walk) record(task Task, effects Effects) {
	if effects.Cluster == "" {
		effects.Drops = w.withTaken(effects.Drops)
	}
	if task.Removal {
		// Otherwise a removal would be its own cause.
		effects.Drops = slices.DeleteFunc(slices.Clone(effects.Drops), func(id input.ID) bool { return id == task.Unit })
	}
	before := w.effects[task]
	w.effects[task] = effects
	isThis := func(other Task) bool { return other == task }
	for _, id := range slices.Concat(before.Applies, before.Drops) {
		at := place{before.Cluster, id}
		w.appliers[at], w.droppers[at] = slices.DeleteFunc(w.appliers[at], isThis), slices.DeleteFunc(w.droppers[at], isThis)
		delete(w.writes[at], task)
	}
	enter := func(ledger map[place][]Task, ids []input.ID) {
		for _, id := range ids {
			if at := (place{effects.Cluster, id}); !slices.Contains(ledger[at], task) {
				ledger[at] = append(ledger[at], task)
			}
		}
	}
	enter(w.appliers, effects.Applies)
	enter(w.droppers, effects.Drops)
	for _, obj := range effects.Writes {
		at := place{effects.Cluster, input.IDOf(obj.Object)}
		if w.writes[at] == nil {
			w.writes[at] = map[Task]input.Object{}
		}
		w.writes[at][task] = obj
	}
	for _, id := range slices.Concat(before.Applies, before.Drops, effects.Applies, effects.Drops) {
		if input.IsRead(id.Kind) {
			w.settle(id)
		}
	}
}

// withTaken adds Flux's objects that go with a deleted namespace or owner.
func (w *Walk) withTaken(drops []input.ID) []input.ID {
	all := slices.Clone(drops)
	for _, id := range drops {
		all = append(all, w.takes[id]...)
	}
	return all
}

// settle puts an object of Flux's cluster into the view as the ledger has it, and schedules those whom that concerns.
func (w *Walk) settle(id input.ID) {
	var next *input.Object
	cause, deleted := w.Deleter("", id)
	if writer, written := w.Writer(id); written {
		next = new(w.writes[place{"", id}][writer])
	} else if deleted && len(w.Appliers("", id)) == 0 {
		next = &input.Object{}
	}
	if w.next.Put(id, next) {
		for _, read := range []input.ID{id, {Kind: id.Kind}} {
			for task := range w.readers[read] {
				w.pending[task] = true
			}
		}
		if input.IsUnit(id.Kind) {
			w.pending[Task{Unit: id}] = true
		}
	}
	if w.live[id] == nil || w.causes[id] == cause {
		return
	}
	w.causes[id], w.pending[Task{id, true}] = cause, true
	if !deleted {
		delete(w.causes, id)
	}
}

// Writer returns the task that changes an object of Flux's cluster. If several do, it always picks the same.
func (w *Walk) Writer(id input.ID) (first Task, found bool) {
	for task := range w.writes[place{"", id}] {
		if !found || strings.Compare(task.Unit.String(), first.Unit.String()) < 0 {
			first, found = task, true
		}
	}
	return first, found
}

// Appliers returns the tasks that apply an object after the commit.
func (w *Walk) Appliers(cluster string, id input.ID) []Task { return w.appliers[place{cluster, id}] }

// Written returns what a task makes of an object of Flux's cluster, or nil if it leaves that as it is.
func (w *Walk) Written(task Task, id input.ID) *kube.Object {
	return w.writes[place{"", id}][task].Object
}

// Deleter returns a task that may delete an object.
func (w *Walk) Deleter(cluster string, id input.ID) (Task, bool) {
	for _, task := range w.droppers[place{cluster, id}] {
		if w.Deletes(task, id) {
			return task, true
		}
	}
	return Task{}, false
}

// Deletes reports whether a task may delete one of the objects that it drops. A Kustomization spares what another
// has taken over, but it is a race unless that one is sure to come first.
func (w *Walk) Deletes(task Task, id input.ID) bool {
	effects := w.effects[task]
	if task.Unit.Kind != input.Kustomizations || slices.Contains(effects.Fixed, id) {
		return true
	}
	return !slices.ContainsFunc(w.Appliers(effects.Cluster, id), func(applier Task) bool {
		if applier == task || applier.Unit.Kind != input.Kustomizations || w.losesNamespace(effects.Cluster, id) {
			return false
		}
		return slices.ContainsFunc(append(w.Causes(task), task), func(earlier Task) bool {
			return earlier == applier || slices.Contains(w.effects[earlier].Follows, applier.Unit)
		})
	})
}

func (w *Walk) losesNamespace(cluster string, id input.ID) bool {
	if id.Namespace == "" {
		return false
	}
	_, deleted := w.Deleter(cluster, input.Namespace(id.Namespace))
	return deleted
}

// Causes returns the task that has led to a removal, the one that has led to that, and so on.
func (w *Walk) Causes(task Task) (all []Task) {
	for task.Removal {
		cause, deleted := w.causes[task.Unit]
		if !deleted || slices.Contains(all, cause) {
			break
		}
		all, task = append(all, cause), cause
	}
	return all
}

// Writers returns the unit that applies an object of Flux's cluster, the one that applies that unit, and so on.
func (w *Walk) Writers(id input.ID) (all []input.ID) {
	for at := id; ; at = all[len(all)-1] {
		writer, known := w.Writer(at)
		if appliers := w.Appliers("", at); !known && len(appliers) > 0 {
			writer, known = appliers[0], true
		} else if live := w.live[at]; !known && live != nil {
			writer.Unit, known = input.LabelledWriter(live)
		}
		if !known || writer.Unit == id || slices.Contains(all, writer.Unit) {
			return all
		}
		all = append(all, writer.Unit)
	}
}
