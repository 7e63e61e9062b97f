// Package tree follows a commit from unit to unit, until it knows what each one applies and deletes.
// A unit is a Kustomization or a HelmRelease. The package itself neither builds nor renders.
package tree

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Task is a reconcile of a unit or, with Removal, what its finalizer does. A unit that is deleted and made again has both.
type Task struct {
	Unit    input.ID
	Removal bool
}

// Effects are what a task does to a cluster.
type Effects struct {
	// Cluster is empty for the cluster that Flux runs on.
	Cluster string
	// Applies lists all that the unit has after the commit, and Writes are those of them that change.
	Applies []input.ID
	Writes  []input.Object
	// Drops are the objects that the task deletes, unless another Kustomization has taken them over by then.
	Drops []input.ID
	// Fixed are those of them that nobody can take over.
	Fixed []input.ID
	// Follows are the Kustomizations that are sure to have applied the commit before this task deletes anything.
	Follows []input.ID
	// Recipe names what the unit is made from, by which a unit that makes copies of itself is recognised.
	Recipe string
}

// Evaluate works out a task's effects. It is called again when something changes that it has read from the walk's view.
type Evaluate func(context.Context, Task) Effects

const (
	// maxRounds bounds how often a change is passed on from unit to unit.
	maxRounds = 64
	// maxCopies is how often a recipe may occur among a new unit's writers.
	maxCopies = 4
	// MaxUnits bounds the Kustomizations and HelmReleases of a cluster after the commit.
	MaxUnits = 20_000
)

// Walk is the state of one commit's walk. It keeps its view of the cluster up to date.
type Walk struct {
	next    *input.Merged
	effects map[Task]Effects
	pending map[Task]bool
	readers map[input.ID]map[Task]bool
	reads   map[Task][]input.ID

	appliers, droppers map[place][]Task
	writes             map[place]map[Task]input.Object
	// causes has the task that deletes each unit that is deleted.
	causes map[input.ID]Task
	// takes lists the objects that Flux reads, by the namespace or the owner whose deletion takes them along.
	takes map[input.ID][]input.ID
	// live has the cluster's units.
	live map[input.ID]*kube.Object
}

// New returns a walk that writes the next state into a view.
func New(next *input.Merged) *Walk {
	return &Walk{
		next: next, effects: map[Task]Effects{}, pending: map[Task]bool{}, readers: map[input.ID]map[Task]bool{}, reads: map[Task][]input.ID{},
		appliers: map[place][]Task{}, droppers: map[place][]Task{}, writes: map[place]map[Task]input.Object{},
		causes: map[input.ID]Task{}, takes: map[input.ID][]input.ID{}, live: map[input.ID]*kube.Object{},
	}
}

// Run evaluates each of the cluster's units, and then whatever their effects touch, until nothing changes any more.
func (w *Walk) Run(ctx context.Context, evaluate Evaluate) error {
	if err := w.survey(ctx); err != nil {
		return err
	}
	defer func() { w.next.OnRead = func(input.ID) {} }()
	for round := 0; len(w.pending) > 0; round++ {
		tasks := w.writersFirst(w.pending)
		if round == maxRounds {
			return fmt.Errorf("there is a cycle: what Flux would apply keeps changing for %s", names(tasks[:min(len(tasks), 5)], ", "))
		}
		for _, task := range tasks {
			delete(w.pending, task)
			if err := cmp.Or(ctx.Err(), w.checkGrowth(task)); err != nil {
				return err
			}
			w.run(ctx, task, evaluate)
		}
	}
	return nil
}

func (w *Walk) survey(ctx context.Context) error {
	for _, kind := range append([]schema.GroupKind{input.Kustomizations, input.Releases}, input.Repositories...) {
		all, err := w.next.AllLive(ctx, kind)
		if err != nil {
			return fmt.Errorf("listing the cluster's objects of the kind %s: %w", kind.Kind, err)
		}
		for _, obj := range all {
			id := input.IDOf(obj)
			for _, holder := range append(input.OwnersOf(obj), input.Namespace(id.Namespace)) {
				w.takes[holder] = append(w.takes[holder], id)
			}
			if input.IsUnit(kind) {
				w.live[id], w.pending[Task{Unit: id}] = obj, true
			}
		}
	}
	return nil
}

func (w *Walk) run(ctx context.Context, task Task, evaluate Evaluate) {
	cause, deleted := w.causes[task.Unit]
	if !task.Removal && deleted && cause == task {
		// A unit that deletes itself has done its work by then.
		return
	}
	for _, id := range w.reads[task] {
		delete(w.readers[id], task)
	}
	w.reads[task], w.next.OnRead = nil, func(id input.ID) {
		if w.readers[id] == nil {
			w.readers[id] = map[Task]bool{}
		}
		if !w.readers[id][task] {
			w.readers[id][task], w.reads[task] = true, append(w.reads[task], id)
		}
	}
	if task.Removal && !deleted {
		w.record(task, Effects{})
		delete(w.effects, task)
		return
	}
	w.record(task, evaluate(ctx, task))
}

// checkGrowth stops a chain of new units that would never end.
func (w *Walk) checkGrowth(task Task) error {
	if len(w.effects) > MaxUnits {
		return fmt.Errorf("the cluster would have more than the limit of %d Kustomizations and HelmReleases", MaxUnits)
	}
	if w.live[task.Unit] != nil {
		return nil
	}
	chain, copies := []Task{task}, map[string]int{}
	for _, writer := range w.Writers(task.Unit) {
		recipe := w.effects[Task{Unit: writer}].Recipe
		chain = append(chain, Task{Unit: writer})
		if copies[recipe]++; recipe != "" && copies[recipe] > maxCopies {
			slices.Reverse(chain)
			return fmt.Errorf("there is a cycle, in which each unit makes another from %s: %s", recipe, names(chain, " makes "))
		}
	}
	return nil
}

// writersFirst orders tasks so that few have to be evaluated twice.
func (w *Walk) writersFirst(set map[Task]bool) []Task {
	keys := make(map[Task]string, len(set))
	for task := range set {
		keys[task] = fmt.Sprintf("%t %03d %t %s", task.Removal, len(w.Writers(task.Unit)), task.Unit.Kind == input.Releases, task.Unit)
	}
	return slices.SortedFunc(maps.Keys(set), func(a, b Task) int { return strings.Compare(keys[a], keys[b]) })
}

// Tasks returns all tasks, each writer before its units, and the removals last.
func (w *Walk) Tasks() []Task {
	set := make(map[Task]bool, len(w.effects))
	for task := range w.effects {
		set[task] = true
	}
	return w.writersFirst(set)
}

// IsRead reports whether an evaluation has read an object.
func (w *Walk) IsRead(id input.ID) bool { return len(w.readers[id]) > 0 }

// Read returns all that the evaluations have read.
func (w *Walk) Read() []input.ID {
	return slices.DeleteFunc(slices.Collect(maps.Keys(w.readers)), func(id input.ID) bool { return !w.IsRead(id) })
}

// Owned returns Flux's objects that an object owns, or that a namespace holds.
func (w *Walk) Owned(id input.ID) []input.ID { return w.takes[id] }

func names(tasks []Task, separator string) string {
	all := make([]string, len(tasks))
	for i, task := range tasks {
		all[i] = task.Unit.String()
	}
	return strings.Join(all, separator)
}
