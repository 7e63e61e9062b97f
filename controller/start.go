package controller

import (
	"context"
	"errors"
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/admission"
	"github.com/helm-remediator/helm-remediator/controller/internal/cluster"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// startStage starts a plan that is admitted, or records what it waits for.
type startStage struct {
	pass      *pass.Pass
	roster    *roster
	session   *cluster.Session
	planner   planner
	admission *admission.Admission
	consent   admission.ConsentKeeper
	advance   advanceStage
}

func (s startStage) run(ctx context.Context, r *record.Record) error {
	p, status := s.pass, &r.Status
	status.Phase = v1alpha1.PhaseAwaitingApproval
	if err := s.consent.Secure(ctx, &status.Plan); err != nil {
		return err
	}
	decision, err := s.admission.Start(ctx, r.Remediation)
	if err != nil {
		return err
	}
	if !decision.Admits() {
		return s.wait(ctx, r, decision)
	}
	if policy.IsForStandstill(&status.Plan) && !s.planner.made.fresh {
		// Flux retries after any hold, so the second look would be too late to call that off.
		s.planner.insist()
		return s.wait(ctx, r, admission.Decision{Reason: v1alpha1.WaitRecheck, Message: "the cause is looked at again", Again: time.Millisecond})
	}
	var shield *v1alpha1.Shield
	doing := "Confirming the plan"
	if policy.Holds(&status.Plan) {
		doing = "Suspending the release"
		shield, err = flux.ShieldFor(ctx, p.Client, p.Release)
	}
	if errors.Is(err, flux.ErrApplying) {
		return s.wait(ctx, r, admission.Decision{Reason: v1alpha1.WaitRecheck, Message: err.Error(), Again: time.Second})
	} else if err != nil {
		return err
	}
	if changed, err := s.session.FlagsHaveChanged(ctx); changed || err != nil {
		// The next pass plans under the new flags.
		return errors.Join(err, s.wait(ctx, r, admission.Decision{
			Reason: v1alpha1.WaitRecheck, Message: "helm-controller's flags are read again", Again: time.Millisecond,
		}))
	}
	if complete, err := s.roster.isComplete(ctx, p.Client, p.Key); !complete {
		// Another plan may be running, or may have failed and so bar this one.
		return errors.Join(err, s.wait(ctx, r, admission.Decision{
			Reason: v1alpha1.WaitRecheck, Message: "the release's other plans are read again", Again: time.Millisecond,
		}))
	}

	approval := policy.ApprovalBy(p.Release, policy.ConsentTo(p.Release, &status.Plan), p.Clock.Now())
	if approval.User, err = inspect.Approver(ctx, p.Client, p.Release, status.PlanID); err != nil {
		return err
	}
	if err := r.AddFinalizer(ctx); err != nil {
		return err
	}
	status.Phase, status.Message, status.Approval = v1alpha1.PhaseRunning, doing, approval
	run := nextRound(status.Run)
	run.Stage, run.HoldGeneration, run.HoldDigest, run.Shield = v1alpha1.StageHolding, p.Release.Generation+1, flux.Digest(p.Release), shield
	status.Run, status.Downtime = run, nil
	if err := r.Save(ctx); err != nil {
		return err
	}
	return s.advance.run(ctx, r.Remediation)
}

// wait records why the plan does not start.
func (s startStage) wait(ctx context.Context, r *record.Record, decision admission.Decision) error {
	hr, status := s.pass.Release, &r.Status
	switch decision.Reason {
	case v1alpha1.WaitDiagnoseOnly:
		status.Message = decision.Message
	case v1alpha1.WaitNoConsent:
		if status.WaitReason.IsAllowed() {
			r.Emit(ctx, event.Warning(v1alpha1.ReasonPlanWaiting, "Plan %s waits for an approval again: its consent was withdrawn", status.PlanID).
				For("withdrawn/"+hr.ResourceVersion))
		} else if hr.Annotations[v1alpha1.AllowAnnotation] != "" && !policy.GoalOf(&status.Plan).IsRequested() {
			r.Emit(ctx, event.Warning(v1alpha1.ReasonPlanWaiting, "Plan %s waits, and nothing is touched: %s", status.PlanID, decision.Message))
		}
		status.Message = "Approve with: " + policy.ApproveCommand(hr, status.PlanID)
	default:
		// A plan that was set aside for its window has said so.
		told := policy.IsSetAside(r.Remediation) && status.Message == admission.AllowedBut+decision.Message
		if decision.Reason != v1alpha1.WaitRecheck && !told {
			r.Emit(ctx, event.Normal(v1alpha1.ReasonPlanWaiting, "Plan %s is allowed, but waits: %s", status.PlanID, decision.Message).WarnIf(decision.NeedsPerson))
		}
		status.Message = admission.AllowedBut + decision.Message
	}
	status.WaitReason = decision.Reason
	if decision.Again > 0 {
		s.pass.RequeueAfter(decision.Again)
	}
	return r.Save(ctx)
}
