package check

import (
	"context"
	"errors"
	"fmt"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/chartutil"
	"github.com/fluxcd/pkg/runtime/conditions"
	apimeta "k8s.io/apimachinery/pkg/api/meta"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/check/source"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// release works out what the commit does to a HelmRelease that it does not delete.
func (p *pass) release(ctx context.Context, id input.ID) *work {
	w := &work{Report: Report{Unit: id}}
	unit := p.walk.Unit(id)
	if unit == nil {
		return w
	}
	var written helmv2.HelmRelease
	if err := p.now.Typed(unit, &written); err != nil {
		w.secrets = p.secretsOf(ctx, id)
		return w.failIf(fmt.Errorf("the HelmRelease is malformed: %w", err))
	}
	settings := p.changedSettings(id)
	moves, err := p.charts.ChartMoves(ctx, &written)
	asked := (p.RenderAll || p.Override(id.ObjectKey).Path != "") && p.concerns(id)
	if err == nil && !moves && len(settings) == 0 && !asked {
		return w
	}
	w.secrets = p.secretsOf(ctx, id)
	proposed, changes := p.next.Change(id)
	if !changes {
		proposed = input.Object{Object: unit, Origin: "the cluster"}
	}
	in := releaseInputs{values: p.next, charts: p.charts, inCommit: true}
	if err == nil {
		in.next, in.live, err = p.afterMerge(ctx, w.secrets, proposed)
	}
	if err != nil {
		return w.failIf(err)
	}
	w.Cluster = clusterOf(id, in.next.Spec.KubeConfig)
	if in.live != nil && len(settings) > 0 {
		p.raceRelease(ctx, &in, settings, moves)
	}
	if w = p.prepareRelease(ctx, w, in); w.Err != nil && len(settings) == 0 && p.failsAlready(ctx, in, w.Err) {
		return &work{Report: Report{Unit: id, Unchanged: true, Plan: remediate.Plan{Notes: []string{notReadyNote}}}, concerned: true}
	}
	return w
}

// failsAlready reports whether Flux has the same trouble with a release's values or chart before the commit.
func (p *pass) failsAlready(ctx context.Context, in releaseInputs, failure error) bool {
	if errors.Is(failure, chartutil.ErrResourceNotFound) || errors.Is(failure, chartutil.ErrKeyNotFound) {
		return in.live.Spec.Suspend || !flux.IsReady(in.live)
	}
	if !conditions.HasAnyReason(in.live, meta.ReadyCondition, "SourceNotReady", helmv2.ArtifactFailedReason) {
		return false
	}
	chart, err := p.charts.With(p.now).AsDeployed().Find(ctx, in.live, source.Override{})
	if err == nil {
		_, err = chart.Fetch()
	}
	return err != nil && err.Error() == failure.Error()
}

// clusterOf names the cluster that a unit applies to. Two names may stand for the same one.
func clusterOf(unit input.ID, config *meta.KubeConfigReference) string {
	if config == nil {
		return ""
	}
	return unit.Namespace + kube.JSON(config)
}

// traceUpgrade records what an upgrade writes and deletes.
func (c *Checker) traceUpgrade(ctx context.Context, w *work, u *upgrade) error {
	hr, history := u.job.Release, u.proposal.History
	if former := u.proposal.Uninstalls; former != nil {
		removed, err := uninstalled(ctx, u.site.Client, *former)
		if err != nil {
			return err
		}
		w.Drops, history = idsOf(slices.DeleteFunc(removed, func(obj *kube.Object) bool { return release.IsKept(obj) })), &release.History{}
	}
	target, err := history.Proposed(u.rendered.Objects, flux.Owner(hr).Labels())
	if err != nil {
		return err
	}
	for _, obj := range target.Objects {
		w.objects, w.Applies = append(w.objects, obj.Want), append(w.Applies, input.IDOf(obj.Want))
		if obj.New {
			w.added = append(w.added, obj.Want)
		}
		if changes, err := c.changes(ctx, w, obj); err != nil {
			return err
		} else if changes {
			w.write(input.Object{Object: obj.Want})
		}
	}
	for _, old := range target.Dropped {
		// An upgrade goes by the policy of the live object. Only these kinds' deletion concerns other units.
		if id := input.IDOf(old); w.Cluster == "" && (input.IsRead(id.Kind) || id == input.Namespace(id.Name)) {
			if old, err = c.Cluster.Find(ctx, id); err != nil && !apimeta.IsNoMatchError(err) {
				return err
			}
		}
		if old != nil && !release.IsKeptInUpgrade(old) {
			w.Drops = append(w.Drops, input.IDOf(old))
		}
	}
	if hr.GetInstall().CreateNamespace && u.job.Past.Latest == 0 {
		w.brings = append(w.brings, input.Namespace(hr.GetReleaseNamespace()))
	}
	for _, definition := range u.rendered.Definitions {
		live, _ := kube.RefTo(definition).Get(ctx, u.site.Client)
		if live == nil || u.proposal.Replace && !kube.Contains(kube.Value(live, "spec"), kube.Value(definition, "spec")) {
			w.write(input.Object{Object: definition})
			w.Applies = append(w.Applies, input.IDOf(definition))
		}
	}
	return nil
}

// changes reports whether an upgrade may change one of its objects.
func (c *Checker) changes(ctx context.Context, w *work, obj release.Object) (bool, error) {
	id := input.IDOf(obj.Want)
	switch {
	case obj.New || !kube.Same(obj.Want, obj.Base, "spec", "metadata.annotations"):
		return true, nil
	case w.Cluster != "" || !input.IsFlux(id.Kind):
		// Whoever reads a Secret or a ConfigMap finds out whether it has changed.
		return input.IsRead(id.Kind) && !input.IsFlux(id.Kind), nil
	}
	live, err := c.Cluster.Find(ctx, id)
	return live == nil || !kube.Contains(kube.Value(live, "spec"), kube.Value(obj.Want, "spec")), err
}

// write records an object that the unit changes.
func (w *work) write(obj input.Object) {
	obj.Origin = w.Unit.String()
	w.Writes = append(w.Writes, obj)
	if id := input.IDOf(obj.Object); id == input.Namespace(id.Name) {
		w.brings = append(w.brings, id)
	} else if id.Kind == kube.Definitions.GroupKind() {
		w.brings = append(w.brings, definedBy(obj.Object))
	}
}

func definedBy(definition *kube.Object) (kind input.ID) {
	kind.Kind.Group, kind.Kind.Kind = kube.Text(definition, "spec.group"), kube.Text(definition, "spec.names.kind")
	return kind
}

func idsOf(objects []*kube.Object) []input.ID {
	ids := make([]input.ID, len(objects))
	for i, obj := range objects {
		ids[i] = input.IDOf(obj)
	}
	return ids
}
