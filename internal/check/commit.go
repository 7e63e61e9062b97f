package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/internal/check/apply"
	"github.com/helm-remediator/helm-remediator/internal/check/build"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/check/source"
	"github.com/helm-remediator/helm-remediator/internal/check/tree"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
)

// Outcome is what a commit would do.
type Outcome struct {
	// Reports cover the units that the commit reaches.
	Reports []*Report
	// NotFollowed says where the commit leads to something that could not be followed.
	NotFollowed []string
}

// pass is one walk through a commit, for one order in which Flux may see its parts.
type pass struct {
	*Checker
	order order
	// now is the cluster as it is, and next is the view that the walk keeps up to date.
	now, next *input.Merged
	charts    *source.Finder
	walk      *tree.Walk
	works     map[tree.Task]*work
	// masks caches the masks of writers that change nothing.
	masks map[input.ID]*mask.Mask
	// races are the other orders that would make a difference.
	races map[order]bool
	// bringers are the units that create or redefine each namespace and kind, by cluster.
	bringers map[string]map[input.ID][]input.ID
	// workloads are what the changed units run, by cluster and namespace.
	workloads map[[2]string]*workloads
	// namesakes has the cluster, the kind and the name of each new object, by which one that changes its namespace is recognised.
	namesakes map[[3]string]bool
}

// Commit checks all that the Finder's checkout would change.
func (c *Checker) Commit(ctx context.Context) (*Outcome, error) {
	p, err := c.walk(ctx, settled)
	if err != nil {
		return nil, err
	}
	reports := map[tree.Task]*Report{}
	for task, w := range p.works {
		if !w.concerned && p.concerns(task.Unit) && !task.Removal && p.walk.Unit(task.Unit) != nil {
			reports[task] = &Report{Unit: task.Unit, Unchanged: true}
		}
	}
	for _, task := range p.walk.Tasks() {
		if w := p.works[task]; w.concerned {
			reports[task] = w.report(ctx, p)
		}
	}
	if err := p.reportBrokenReferences(ctx, reports); err != nil {
		return nil, err
	}
	outcome := &Outcome{}
	if outcome.NotFollowed, err = p.notFollowed(ctx); err != nil {
		return nil, err
	}
	outcome.NotFollowed = append(outcome.NotFollowed, p.reportRaces(ctx, reports)...)
	for task, r := range reports {
		if !r.Unchanged || reports[tree.Task{Unit: task.Unit, Removal: true}] == nil {
			outcome.Reports = append(outcome.Reports, r)
		}
	}
	slices.SortFunc(outcome.Reports, func(a, b *Report) int {
		return strings.Compare(fmt.Sprint(a.Unit, a.Removed), fmt.Sprint(b.Unit, b.Removed))
	})
	return outcome, ctx.Err()
}

func (c *Checker) walk(ctx context.Context, in order) (*pass, error) {
	p := &pass{
		Checker: c, order: in, now: c.Cluster.Unchanged(), next: c.Cluster.Unchanged(), works: map[tree.Task]*work{}, masks: map[input.ID]*mask.Mask{},
		races: map[order]bool{}, bringers: map[string]map[input.ID][]input.ID{}, workloads: map[[2]string]*workloads{}, namesakes: map[[3]string]bool{},
	}
	p.charts, p.walk = c.Charts.With(p.next), tree.New(p.next)
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err := p.walk.Run(ctx, func(ctx context.Context, task tree.Task) tree.Effects {
		w := p.evaluate(ctx, task)
		// Each further Kustomization with the same remote base would wait as long again.
		if p.works[task] = w; errors.Is(w.Err, build.ErrTooSlow) {
			stop(fmt.Errorf("%s: %w", task.Unit, w.Err))
		}
		return w.Effects
	})
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return nil, err
	}
	works := map[tree.Task]*work{}
	for _, task := range p.walk.Tasks() {
		w := p.works[task]
		works[task] = w
		if p.bringers[w.Cluster] == nil {
			p.bringers[w.Cluster] = map[input.ID][]input.ID{}
		}
		for _, id := range w.brings {
			p.bringers[w.Cluster][id] = append(p.bringers[w.Cluster][id], task.Unit)
		}
		p.noteWorkloads(w)
	}
	p.works = works
	return p, nil
}

func (p *pass) evaluate(ctx context.Context, task tree.Task) *work {
	switch {
	case task.Removal:
		return p.removal(ctx, task)
	case task.Unit.Kind == input.Releases:
		return p.release(ctx, task.Unit)
	}
	return p.kustomization(ctx, task.Unit)
}

// concerns reports whether the commit reaches one of a unit's writers.
func (p *pass) concerns(unit input.ID) bool {
	return slices.ContainsFunc(p.walk.Writers(unit), func(writer input.ID) bool {
		w := p.works[tree.Task{Unit: writer}]
		return w != nil && w.concerned
	})
}

// arrivalsFor says what the commit brings in time for a unit. A patient unit tries again until it is there.
func (p *pass) arrivalsFor(w *work, patient bool) apply.Arrivals {
	comes := func(id input.ID, patient bool) bool {
		return slices.ContainsFunc(p.bringers[w.Cluster][id], func(bringer input.ID) bool {
			if bringer == w.Unit || patient {
				return bringer == w.Unit || !p.walk.Awaited(bringer)[w.Unit]
			}
			awaited, own := p.walk.Awaited(w.Unit), p.walk.Writers(w.Unit)
			return awaited[bringer] || slices.ContainsFunc(p.walk.Writers(bringer), func(writer input.ID) bool { return awaited[writer] && !slices.Contains(own, writer) })
		})
	}
	return apply.Arrivals{
		Definition: func(kind schema.GroupKind) bool { return comes(input.ID{Kind: kind}, patient) },
		// A namespace is there long before a chart has been fetched.
		Namespace: func(name string) bool { return comes(input.Namespace(name), true) },
	}
}

// changedSettings returns what the commit changes of a unit itself, and of the Secrets and ConfigMaps that it reads.
func (p *pass) changedSettings(unit input.ID) []input.ID {
	all := append([]input.ID{unit}, input.SettingsOf(p.lastOf(unit))...)
	return slices.DeleteFunc(all, func(id input.ID) bool { return !p.next.Changes(id) })
}

// lastOf returns a unit as it will be after the commit or, if that removes it, as it is.
func (p *pass) lastOf(unit input.ID) *kube.Object {
	return cmp.Or(p.walk.Unit(unit), p.walk.Live(unit))
}

// reportOn returns a task's report, for adding a finding to it.
func reportOn(reports map[tree.Task]*Report, task tree.Task) *Report {
	if reports[task] == nil {
		reports[task] = &Report{Unit: task.Unit, Removed: task.Removal}
	}
	reports[task].Unchanged = false
	return reports[task]
}
