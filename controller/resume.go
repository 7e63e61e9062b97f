package controller

import (
	"context"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/admission"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// resumeStage lifts the hold of a plan that has ended early, or that is set aside.
type resumeStage struct {
	pass  *pass.Pass
	steps stepRunner
}

func (s resumeStage) run(ctx context.Context, r *record.Record) error {
	p, status := s.pass, &r.Status
	why := ptr.Deref(status.Run.Stop, v1alpha1.Stop{})
	// A plan that was set aside ends without a hold.
	held, deleting := status.Run.HoldGeneration > 0 && policy.Holds(&status.Plan), p.Release.DeletionTimestamp != nil
	if deleting && why.SetsAside() {
		return s.abort(ctx, r, "the HelmRelease was deleted")
	}
	if deleting && held {
		// This comes first, because the release goes as soon as our finalizer does.
		r.Emit(ctx, event.Normal(v1alpha1.ReasonAborted, "The HelmRelease is being deleted while suspended, so Flux leaves its objects in place"))
	}
	if kept, err := s.keepHoldForData(ctx, r); kept || err != nil {
		return err
	}
	if err := p.PatchRelease(ctx, func(hr *helmv2.HelmRelease) { letGo(hr, r.Remediation, why, held) }); client.IgnoreNotFound(err) != nil {
		return err
	}
	asked, err := unshield(ctx, p, r)
	if err != nil {
		return err
	}
	if why.Overtaken && !asked {
		// A commit that has not reached the release may be one against the plan.
		return s.abort(ctx, r, why.Cause)
	}
	if held && !deleting {
		r.Emit(ctx, event.Normal(v1alpha1.ReasonResumed, "%s", describeRelease(p.Release)))
	}
	switch {
	case !s.steps.measure(ctx, r):
		return nil
	case why.SetsAside() && (len(policy.Leftovers(status)) > 0 || policy.HasChangedSomething(status) && policy.HasKeptWork(status)):
		// A person has to see to what is left.
		return s.abort(ctx, r, why.Cause)
	case !why.SetsAside() || policy.HasChangedSomething(status):
		return r.Finish(ctx, why.Phase, stopMessage(status))
	case why.Overtaken:
		return r.SetAside(ctx, stopMessage(status)+". If Flux now meets the same blockers, the plan goes on with the same consent")
	}
	return r.SetAside(ctx, admission.AllowedBut+why.Cause)
}

// keepHoldForData keeps the hold of a standstill's plan for as long as the upgrade would delete data.
// Flux attempts the upgrade after any hold, and no blocker would stop this one.
func (s resumeStage) keepHoldForData(ctx context.Context, r *record.Record) (bool, error) {
	check := finalCheck{s.pass, s.steps.session, r.Remediation}
	if !policy.IsForStandstill(&r.Status.Plan) || !policy.MayLift(s.pass.Release, r.Remediation) || !check.holdsUpgradeBack() {
		return false, nil
	}
	clients, err := s.steps.connect(ctx)
	if err != nil {
		return true, s.steps.stuckOn(ctx, r, err)
	}
	switch why, err := check.dataAtStake(ctx, clients.Cluster); {
	case step.IsFinal(err):
		r.Status.Message = "The release stays suspended, because whether its upgrade would delete data cannot be checked: " + err.Error()
	case err != nil:
		return true, err
	case why == "":
		return false, nil
	default:
		r.Status.Message = keptForData + why
	}
	s.pass.RequeueAfter(admission.InputsRecheck)
	return true, s.steps.stuck(ctx, r, v1alpha1.StuckDataAtStake, "")
}

// abort ends a plan that was to be set aside.
func (s resumeStage) abort(ctx context.Context, r *record.Record, cause string) error {
	stop(&r.Status, &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted, Cause: cause})
	if err := r.Save(ctx); err != nil || r.Status.Run.Stage != v1alpha1.StageReleasing {
		return err
	}
	return s.run(ctx, r)
}

// letGo lifts a plan's hold, and notes on the release what has to outlast it.
func letGo(hr *helmv2.HelmRelease, rem *v1alpha1.Remediation, why v1alpha1.Stop, held bool) {
	lifts := held && policy.MayLift(hr, rem)
	borneOut := !held && (flux.KeepsCopy(hr) || policy.ConsentTo(hr, &rem.Status.Plan) != "")
	if spends := why.Phase != v1alpha1.PhaseSuperseded && !why.SetsAside(); spends && (lifts || borneOut) {
		policy.SpendNow(hr, rem)
		if rem.DeletionTimestamp != nil {
			// No record will be left, so standing consent would otherwise start the plan again at once.
			metav1.SetMetaDataAnnotation(&hr.ObjectMeta, v1alpha1.AbortedAnnotation, policy.AbortMarkFor(&rem.Status.Plan))
		}
	}
	if lifts {
		flux.Lift(hr)
	}
	if why.SetsAside() && policy.HasKeptWork(&rem.Status) {
		controllerutil.AddFinalizer(hr, v1alpha1.StagingFinalizer)
	}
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
