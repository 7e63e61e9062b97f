package controller

import (
	"context"
	"slices"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// A release that writes this one, and has stalled while it waited for it, stays Stalled whatever becomes of the child.
// Once a plan has succeeded, each such ancestor is retried once, from the nearest up. status.parent is the next.

// parentPatience ends the wait for a parent's other units. What takes longer is a failure of its own, which the plan's consent does not cover.
const parentPatience = 24 * time.Hour

// nextParent names the first HelmRelease among the ancestors, or "".
func nextParent(ancestors []flux.Unit) string {
	if i := slices.IndexFunc(ancestors, func(u flux.Unit) bool { return u.Kind == helmv2.HelmReleaseKind }); i >= 0 {
		return ancestors[i].Key().String()
	}
	return ""
}

func (j *journal) attendParents(ctx context.Context) error {
	status := &j.rem.Status
	if status.Parent == "" || j.DiagnoseOnly {
		return nil
	}
	var line []flux.Unit
	if j.Release != nil && j.Release.UID == status.ReleaseUID {
		ancestors, err := flux.UnitOf(j.Release).Ancestors(ctx, j.client)
		if err != nil {
			return err
		}
		line = append([]flux.Unit{flux.UnitOf(j.Release)}, ancestors...)
	}
	for status.Parent != "" {
		i := slices.IndexFunc(line, func(u flux.Unit) bool { return u.Kind == helmv2.HelmReleaseKind && u.Key().String() == status.Parent })
		age := j.Clock.Since(ptr.Deref(status.FinishedAt, j.rem.CreationTimestamp).Time)
		if i < 1 || age > parentPatience {
			status.Parent = ""
			break
		}
		if done, err := j.attend(ctx, line[i].Object.(*helmv2.HelmRelease), line[:i]); err != nil {
			return err
		} else if !done {
			j.lookAgain(min(max(age/10, time.Second), lastRecheck))
			break
		}
		status.Parent = nextParent(line[i+1:])
	}
	return j.Save(ctx)
}

// attend retries a parent if only the line of its descendants has kept it back. It reports whether that is settled.
func (j *journal) attend(ctx context.Context, parent *helmv2.HelmRelease, line []flux.Unit) (bool, error) {
	token, awaited := string(j.rem.UID), flux.WaitedFor(parent)
	if !flux.RetryRequested(parent, token) {
		switch {
		case parent.Spec.Suspend || parent.Spec.KubeConfig != nil || parent.DeletionTimestamp != nil:
			return true, nil
		case flux.IsAttempting(parent) || flux.RetryPending(parent):
			return false, j.hurry(ctx, line)
		// If the retry failed, an armed uninstall would take all the children along.
		case !conditions.IsStalled(parent) || j.mayUninstall(ctx, parent):
			return true, nil
		}
		related, ready, err := j.survey(ctx, awaited, line)
		if !related || err != nil {
			return err == nil, err
		}
		if !ready {
			return false, j.hurry(ctx, line)
		}
		if err := kube.Patch(ctx, j.client, parent, func() { flux.RequestRetry(parent, token) }); err != nil {
			return step.IsFinal(err), ignoreFinal(err)
		}
	}
	j.tell(ctx, v1alpha1.ReasonParentRetried, "Plan %s has had Flux retry HelmRelease %s/%s, which had stalled while it waited for this release",
		j.rem.Status.PlanID, parent.Namespace, parent.Name)
	return true, j.send(ctx, setting{release: parent}, j.newEvent(parent.UID, token, corev1.EventTypeNormal, v1alpha1.ReasonRetryRequested,
		"Asked Flux to retry: this release had stalled while it waited for HelmRelease "+j.key.String()+", which is repaired"))
}

// survey reports whether a parent has waited for units alone, of which one is in the line or depends on it, and whether
// they are all Ready by now.
func (j *journal) survey(ctx context.Context, awaited []flux.UnitRef, line []flux.Unit) (related, ready bool, _ error) {
	ready = true
	for i, queue := 0, slices.Clone(awaited); i < len(queue) && (i < len(awaited) || !related); i++ {
		unit, err := queue[i].Get(ctx, j.client)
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

// hurry has a Kustomization whose health check has failed look again, which it might not do for hours.
func (j *journal) hurry(ctx context.Context, line []flux.Unit) error {
	for i, u := range line {
		if u.Kind == kustomizev1.KustomizationKind && line[i-1].IsReady() && conditions.IsFalse(u.Object, meta.ReadyCondition) {
			if err := j.requestReconcile(ctx, u, string(j.rem.UID)); err != nil {
				return err
			}
		}
	}
	return nil
}

// requestReconcile is only a courtesy, and so does without the right to it.
func (p *pass) requestReconcile(ctx context.Context, u flux.Unit, token string) error {
	return ignoreFinal(kube.Patch(ctx, p.client, u.Object, func() {
		u.Object.SetAnnotations(labels.Merge(u.Object.GetAnnotations(), labels.Set{meta.ReconcileRequestAnnotation: token}))
	}))
}

func ignoreFinal(err error) error {
	if step.IsFinal(err) {
		return nil
	}
	return err
}
