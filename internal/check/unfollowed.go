package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/check/tree"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// operatorGroup is that of the Flux Operator, whose objects make and prune others.
const operatorGroup = "fluxcd.controlplane.io"

// notFollowed names the places where the commit leads on, and the walk could not.
func (p *pass) notFollowed(ctx context.Context) (all []string, _ error) {
	leaving, err := p.charts.LeavesCheckout(ctx)
	if err != nil {
		return nil, err
	}
	for _, ref := range leaving {
		all = append(all, fmt.Sprintf("%s gets another URL or ref, so the checkout does not show what Flux would apply next. Check a checkout of that one too.", ref))
	}
	// Only an object of a custom kind makes a Secret or a ConfigMap that no unit applies.
	custom, namespaces := map[input.ID]bool{}, map[string]bool{}
	for task, w := range p.works {
		touched := slices.Clone(w.Drops)
		for _, obj := range w.Writes {
			touched = append(touched, input.IDOf(obj.Object))
		}
		for _, id := range touched {
			say := func(format string, args ...any) { all = append(all, w.secrets.Text(fmt.Sprintf(format, args...))) }
			switch appliers := p.walk.Appliers(w.Cluster, id); {
			case id.Kind.Group == operatorGroup:
				say("%s changes or deletes %s, and what the Flux Operator makes of that is not followed.", task.Unit, id)
			case w.Cluster != "" && input.IsFlux(id.Kind):
				say("%s changes or deletes %s on another cluster, whose Flux is not followed.", task.Unit, id)
			case w.Cluster != "":
			case len(appliers) > 1 && p.walk.IsRead(id) && p.disagree(ctx, appliers, id):
				names := []string{appliers[0].Unit.String(), appliers[1].Unit.String()}
				say("%s is applied by both %s and %s, so it cannot be told which version counts.", id, slices.Min(names), slices.Max(names))
			case !kube.IsBuiltIn(id.Kind.Group) && !input.IsFlux(id.Kind):
				custom[id], namespaces[id.Namespace] = true, true
				if owned := p.walk.Owned(id); len(owned) > 0 && !p.goes("", id) {
					say("%s changes %s, which makes %s. What that will become is not known.", task.Unit, id, owned[0])
				}
			}
		}
	}
	for _, id := range p.walk.Read() {
		if id.Kind.Group != "" || !namespaces[id.Namespace] && !namespaces[""] || p.next.Changes(id) {
			continue
		}
		live, err := p.now.Find(ctx, id)
		if err != nil {
			return nil, err
		}
		for _, owner := range input.OwnersOf(live) {
			if custom[owner] {
				all = append(all, fmt.Sprintf("The commit changes or deletes %s, which makes %s. Flux reads that, and what it will hold is not known.", owner, id))
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

// disagree reports whether the units that apply an object have different versions of it.
func (p *pass) disagree(ctx context.Context, appliers []tree.Task, id input.ID) bool {
	live, err := p.now.Find(ctx, id)
	version := func(task tree.Task) *kube.Object { return cmp.Or(p.walk.Written(task, id), live, &kube.Object{}) }
	return err != nil || slices.ContainsFunc(appliers[1:], func(task tree.Task) bool { return !kube.Same(version(task), version(appliers[0]), "spec", "data") })
}
