// Package parents has Flux retry the releases that have stalled while they waited for a repaired one.
package parents

import (
	"context"
	"slices"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/cluster"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Retrier retries the ancestors of a release whose plan has succeeded, once each and from the nearest up.
// A release that writes another, and has stalled while it waited for it, stays Stalled whatever becomes of the child.
type Retrier struct {
	Pass    *pass.Pass
	Record  *record.Record
	Events  *record.Events
	Session *cluster.Session
}

// maxRecheck is the longest pause between two looks at a parent.
const maxRecheck = 5 * time.Minute

// parentPatience ends the wait for a parent's other units. What takes longer is a failure of its own, which the plan's consent does not cover.
const parentPatience = 24 * time.Hour

// Next names the first HelmRelease among the ancestors, or "".
func Next(ancestors []flux.Unit) string {
	if i := slices.IndexFunc(ancestors, func(u flux.Unit) bool { return u.Kind == helmv2.HelmReleaseKind }); i >= 0 {
		return ancestors[i].Key().String()
	}
	return ""
}

// Run goes on from status.parent, which names the next ancestor.
func (r Retrier) Run(ctx context.Context) error {
	status := &r.Record.Status
	if status.Parent == "" || r.Pass.DiagnoseOnly {
		return nil
	}
	var line []flux.Unit
	if r.Pass.Release != nil && r.Pass.Release.UID == status.ReleaseUID {
		ancestors, err := flux.UnitOf(r.Pass.Release).Ancestors(ctx, r.Pass.Client)
		if err != nil {
			return err
		}
		line = append([]flux.Unit{flux.UnitOf(r.Pass.Release)}, ancestors...)
	}
	for status.Parent != "" {
		i := slices.IndexFunc(line, func(u flux.Unit) bool { return u.Kind == helmv2.HelmReleaseKind && u.Key().String() == status.Parent })
		age := r.Pass.Clock.Since(ptr.Deref(status.FinishedAt, r.Record.CreationTimestamp).Time)
		if i < 1 || age > parentPatience {
			status.Parent = ""
			break
		}
		if done, err := r.retry(ctx, line[i].Object.(*helmv2.HelmRelease), line[:i]); err != nil {
			return err
		} else if !done {
			r.Pass.RequeueAfter(min(max(age/10, time.Second), maxRecheck))
			break
		}
		status.Parent = Next(line[i+1:])
	}
	return r.Record.Save(ctx)
}

// retry retries a parent if only the line of its descendants has kept it back. It reports whether that is settled.
func (r Retrier) retry(ctx context.Context, parent *helmv2.HelmRelease, line []flux.Unit) (bool, error) {
	token, awaited := string(r.Record.UID), flux.UnreadyObjects(parent)
	if !flux.RetryRequested(parent, token) {
		switch {
		case parent.Spec.Suspend || parent.Spec.KubeConfig != nil || parent.DeletionTimestamp != nil:
			return true, nil
		case flux.IsAttempting(parent) || flux.RetryPending(parent):
			return false, r.recheckHealth(ctx, line)
		// If the retry failed, an armed uninstall would take all the children along.
		case !conditions.IsStalled(parent) || r.Session.MayUninstall(ctx, parent):
			return true, nil
		}
		related, ready, err := r.awaitedUnits(ctx, awaited, line)
		if !related || err != nil {
			return err == nil, err
		}
		if !ready {
			return false, r.recheckHealth(ctx, line)
		}
		if err := kube.Patch(ctx, r.Pass.Client, parent, func() { flux.RequestRetry(parent, token) }); err != nil {
			return step.IsFinal(err), step.IgnoreFinal(err)
		}
	}
	r.Record.Emit(ctx, event.Normal(v1alpha1.ReasonParentRetried, "Plan %s has had Flux retry HelmRelease %s/%s, which had stalled while it waited for this release",
		r.Record.Status.PlanID, parent.Namespace, parent.Name))
	return true, r.Events.Emit(ctx, parent, event.Normal(v1alpha1.ReasonRetryRequested,
		"Asked Flux to retry: this release had stalled while it waited for HelmRelease %s, which is repaired", r.Pass.Key).For(token))
}

// awaitedUnits looks at what a parent has waited for. Related is set if those are all Flux's own objects, and one of them
// is in the line of descendants or depends on it. Ready is set if they are all Ready by now.
func (r Retrier) awaitedUnits(ctx context.Context, awaited []flux.UnitRef, line []flux.Unit) (related, ready bool, _ error) {
	ready = true
	for i, queue := 0, slices.Clone(awaited); i < len(queue) && (i < len(awaited) || !related); i++ {
		unit, err := queue[i].Get(ctx, r.Pass.Client)
		if err != nil || i < len(awaited) && unit.Object == nil {
			return false, false, err
		}
		related = related || slices.ContainsFunc(line, func(u flux.Unit) bool { return u.UnitRef == unit.UnitRef })
		if ready = ready && (i >= len(awaited) || unit.IsReady()); related && !ready {
			break
		}
		for _, dependency := range unit.DependsOn() {
			if !slices.Contains(queue, dependency) {
				queue = append(queue, dependency)
			}
		}
	}
	return related, ready, nil
}

// recheckHealth has a Kustomization whose health check has failed look again, which it might not do for hours.
func (r Retrier) recheckHealth(ctx context.Context, line []flux.Unit) error {
	for i, u := range line {
		if u.Kind == kustomizev1.KustomizationKind && line[i-1].IsReady() && conditions.IsFalse(u.Object, meta.ReadyCondition) {
			// That only saves time, so a refusal is no error.
			if err := u.RequestReconcile(ctx, r.Pass.Client, string(r.Record.UID)); step.IgnoreFinal(err) != nil {
				return err
			}
		}
	}
	return nil
}
