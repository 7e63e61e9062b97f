package controller

import (
	"context"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// resumeStage lifts the hold of a plan that has ended early.
type resumeStage struct {
	pass  *pass.Pass
	steps stepRunner
}

func (s resumeStage) run(ctx context.Context, r *record.Record) error {
	p, stop := s.pass, ptr.Deref(r.Status.Run.Stop, v1alpha1.Stop{})
	deleting, held := p.Release.DeletionTimestamp != nil, policy.Holds(&r.Status.Plan)
	if deleting && held {
		// This comes first, because the release goes as soon as our finalizer does.
		r.Emit(ctx, event.Normal(v1alpha1.ReasonAborted, "The HelmRelease is being deleted while suspended, so Flux leaves its objects in place"))
	}
	if policy.MayLift(p.Release, r.Remediation) || !held && policy.ConsentTo(p.Release, &r.Status.Plan) != "" {
		if err := p.PatchRelease(ctx, func(hr *helmv2.HelmRelease) {
			if stop.Phase == v1alpha1.PhaseSuperseded {
				// The plan has not run, so its approval still holds.
				flux.Lift(hr)
				return
			}
			policy.Lift(hr, r.Remediation)
			if r.DeletionTimestamp != nil {
				// No record will be left, so standing consent would otherwise start the plan again at once.
				metav1.SetMetaDataAnnotation(&hr.ObjectMeta, v1alpha1.AbortedAnnotation, policy.AbortMarkFor(&r.Status.Plan))
			}
		}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if err := unshield(ctx, p, r); err != nil {
		return err
	}
	if !deleting && held {
		r.Emit(ctx, event.Normal(v1alpha1.ReasonResumed, "%s", describeRelease(p.Release)))
	}
	if !s.steps.measure(ctx, r) {
		return nil
	}
	return r.Finish(ctx, stop.Phase, stopMessage(&r.Status))
}

// describeRelease says whether Flux is at work again.
func describeRelease(hr *helmv2.HelmRelease) string {
	switch {
	case flux.SuspendedByUsAlone(hr):
		return "The release stays suspended, because it bears neither this plan's hold nor consent. Resume it by hand"
	case hr.Spec.Suspend:
		return "Lifted our hold on the release. It stays suspended, because somebody else has suspended it too"
	}
	return "Lifted our hold on the release"
}
