package check

import (
	"context"
	"errors"
	"fmt"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/check/tree"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// order is one way in which Flux may see the parts of a commit. A unit's files come from its source, and its settings
// from the unit that writes it, so it may be reconciled when it has only one of the two. What it deletes then stays deleted.
type order int

const (
	// settled is the state in which Flux ends.
	settled order = iota
	filesFirst
	chartsFirst
	settingsFirst
)

// risks start the message about a loss that only one order has.
var risks = map[order]string{
	filesFirst: "A Kustomization may get this commit's files before its own new spec or variables. Then this happens: %s " +
		"Merge the change of the Kustomization first, in a commit of its own.",
	chartsFirst: "A release may get its new chart before its new values. Then this happens: %s " +
		"First merge values that suit both charts, in a commit of their own.",
	settingsFirst: "Flux may use the new values or spec while it still has the old chart or files. Then this happens: %s " +
		"Keep the old settings beside the new ones, and remove them in a later commit.",
}

// deployedError says that the files which the cluster has now cannot be had.
type deployedError struct{ error }

// raceKustomization is for a Kustomization whose files and settings may both change. It notes the orders that are
// possible, and changes the inputs to those of the pass's order.
func (p *pass) raceKustomization(ctx context.Context, in *buildInputs, settings []input.ID) {
	follows := p.follows(ctx, in.live)
	var mayLead, mayLag bool
	for _, id := range settings {
		writer := p.changerOf(id)
		mayLead = mayLead || !slices.Contains(follows, writer)
		// Settings that come from the same source cannot arrive before its files.
		k, _ := kustomizationIn(ctx, p.next, writer)
		mayLag = mayLag || k == nil || sourceOf(k) != sourceOf(in.live)
	}
	mayLag = mayLag && in.next != nil && sourceOf(in.next) == sourceOf(in.live)
	p.races[filesFirst], p.races[settingsFirst] = p.races[filesFirst] || mayLead, p.races[settingsFirst] || mayLag
	if in.deployed = p.order == settingsFirst && mayLag; p.order == filesFirst && mayLead {
		earlier := in.live.DeepCopy()
		if in.next != nil {
			earlier.Annotations = in.next.Annotations
		}
		in.next, in.variables = earlier, p.now
	}
}

// raceRelease is raceKustomization for a release. Its chart comes from a source that moves, or else with its spec.
func (p *pass) raceRelease(ctx context.Context, in *releaseInputs, settings []input.ID, moves bool) {
	var mayLead, mayLag bool
	if moves {
		mayLead, mayLag = true, equality.Semantic.DeepEqual(chartOf(in.next), chartOf(in.live))
	} else if settings[0].Kind == input.Releases {
		spec := p.changerOf(settings[0])
		for _, id := range settings[1:] {
			if values := p.changerOf(id); values != spec {
				mayLead, mayLag = mayLead || !p.comesAfter(ctx, spec, values), mayLag || !p.comesAfter(ctx, values, spec)
			}
		}
	}
	p.races[chartsFirst], p.races[settingsFirst] = p.races[chartsFirst] || mayLead, p.races[settingsFirst] || mayLag
	leads, lags := p.order == chartsFirst && mayLead, p.order == settingsFirst && mayLag
	if leads {
		in.values = p.now
	}
	if leads && moves || lags && !moves {
		in.next.Spec = in.live.Spec
	}
	if lags && moves {
		in.charts, in.deployed = p.charts.With(p.now).AsDeployed(), true
	}
}

// changerOf returns the unit that changes or deletes an object.
func (p *pass) changerOf(id input.ID) input.ID {
	if writer, written := p.walk.Writer(id); written {
		return writer.Unit
	}
	deleter, _ := p.walk.Deleter("", id)
	return deleter.Unit
}

// comesAfter reports whether one unit is sure to apply the commit after another.
func (p *pass) comesAfter(ctx context.Context, later, earlier input.ID) bool {
	k, _ := kustomizationIn(ctx, p.now, later)
	return k != nil && slices.Contains(p.follows(ctx, k), earlier)
}

func chartOf(hr *helmv2.HelmRelease) []any {
	if hr.Spec.Chart == nil {
		return []any{hr.Spec.ChartRef}
	}
	return []any{hr.Spec.Chart.Spec.Chart, hr.Spec.Chart.Spec.SourceRef}
}

// reportRaces adds the deletions that only another order would bring. It returns what kept it from looking.
func (p *pass) reportRaces(ctx context.Context, reports map[tree.Task]*Report) (notFollowed []string) {
	known := map[kube.Ref]bool{}
	for _, r := range reports {
		for _, erasure := range r.Plan.Erasures {
			known[erasure.Ref] = true
		}
	}
	for _, in := range []order{filesFirst, chartsFirst, settingsFirst} {
		if !p.races[in] || p.RenderAll {
			continue
		}
		other, err := p.Checker.walk(ctx, in)
		if err != nil {
			notFollowed = append(notFollowed, fmt.Sprintf("Flux may see a part of this commit before the rest, and then %v.", err))
			continue
		}
		for _, task := range other.walk.Tasks() {
			w := other.works[task]
			if errors.As(w.Err, new(deployedError)) {
				notFollowed = append(notFollowed, fmt.Sprintf("%s may get its new settings before its new files, and the old files cannot be had: %v", task.Unit, w.Err))
			}
			// Another error would stop Flux too. An upgrade's losses do not depend on the other units.
			if w.judge == nil || w == p.works[task] && task.Unit.Kind == input.Releases && !task.Removal {
				continue
			}
			found := w.report(ctx, other)
			for _, erasure := range found.Plan.Erasures {
				if !known[erasure.Ref] && len(found.Plan.Summary.Blockers)+len(found.Plan.Summary.Problems) == 0 {
					known[erasure.Ref] = true
					r := reportOn(reports, task)
					r.Plan.Summary.Deletions = append(r.Plan.Summary.Deletions, fmt.Sprintf(risks[in], w.secrets.Text(erasure.Text)))
				}
			}
		}
	}
	return notFollowed
}
