package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/cluster"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate"
)

var errNotIdle = errors.New("helm-controller did not observe the suspension")

// holdStage suspends the release, waits until helm-controller has seen that, and then confirms and freezes the plan.
type holdStage struct {
	pass      *pass.Pass
	planner   planner
	session   *cluster.Session
	stepLimit time.Duration
}

func (s holdStage) run(ctx context.Context, r *record.Record) error {
	p, status := s.pass, &r.Status
	if !policy.Holds(&status.Plan) {
		return s.runWithoutHold(ctx, r)
	}
	suspended := flux.Holder(p.Release) == r.Name || p.Release.Generation >= status.Run.HoldGeneration && policy.MayLift(p.Release, r.Remediation)
	if !suspended {
		if p.Release.Generation+1 != status.Run.HoldGeneration || p.MayStart(r.Remediation, p.Clock.Now()).Reason != policy.None {
			// The release or its consent changed before we suspended anything, so the plan has not run.
			waitAgain(status)
			return nil
		}
		if shielded, err := s.shield(ctx, r); !shielded {
			return err
		}
		if err := p.PatchRelease(ctx, func(hr *helmv2.HelmRelease) { flux.Suspend(hr, r.Name) }); err != nil {
			return err
		}
	}
	approval := reportApproval(ctx, r)
	var hidden string
	if shield := status.Run.Shield; shield != nil {
		hidden = ", and hid it from Kustomization " + shield.Kustomization + ", which sets spec.suspend"
	}
	r.Emit(ctx, event.Normal(v1alpha1.ReasonSuspended, "Suspended the release for plan %s%s", status.PlanID, hidden))
	if why := policy.Interruption(p.Release, r.Remediation, &remediate.Plan{Summary: status.Plan}); why != nil {
		stop(status, why)
		return nil
	}

	// An upgrade that is under way and its rollback may each take the release's timeout.
	limit := s.stepLimit + 2*p.Release.GetUpgrade().GetTimeout(p.Release.GetTimeout()).Duration
	left := limit - p.Clock.Since(approval.Time.Time)
	why := errNotIdle
	// An upgrade that waits for a stuck pod would only run into its timeout.
	if flux.IsIdle(p.Release) || policy.Uses(&status.Plan, v1alpha1.DeleteStuckPod) && flux.IsAttempting(flux.Unheld(p.Release)) {
		if why = s.confirm(ctx, r); why == nil || left > 0 && !errors.Is(why, errNotIdle) {
			return why
		}
	}
	if left <= 0 {
		stop(status, &v1alpha1.Stop{Phase: v1alpha1.PhaseFailed, Cause: fmt.Sprintf("the plan could not be confirmed within %s: %v", limit, why)})
	}
	status.Message = "Waiting for helm-controller to observe the suspension"
	p.RequeueAfter(left)
	return nil
}

// runWithoutHold confirms a plan that Flux cannot get in the way of.
func (s holdStage) runWithoutHold(ctx context.Context, r *record.Record) error {
	p, status := s.pass, &r.Status
	if p.MayStart(r.Remediation, p.Clock.Now()).Reason != policy.None {
		waitAgain(status)
		return nil
	}
	approval := reportApproval(ctx, r)
	err := s.confirm(ctx, r)
	if err != nil && p.Clock.Since(approval.Time.Time) > s.stepLimit {
		stop(status, &v1alpha1.Stop{Phase: v1alpha1.PhaseFailed, Cause: fmt.Sprintf("the plan could not be confirmed within %s: %v", s.stepLimit, err)})
		return nil
	}
	return err
}

// waitAgain takes back the start of a round that has done nothing. What earlier rounds have kept stays.
func waitAgain(status *v1alpha1.RemediationStatus) {
	status.Phase, status.Run.SetAside = v1alpha1.PhaseAwaitingApproval, true
	if status.Run.Round <= 1 {
		status.Run, status.Approval = nil, nil
	}
}

func reportApproval(ctx context.Context, r *record.Record) v1alpha1.Approval {
	approval := ptr.Deref(r.Status.Approval, v1alpha1.Approval{})
	r.Emit(ctx, event.Normal(v1alpha1.ReasonApproved, "Plan %s is allowed by %s: %q, %s", r.Status.PlanID, approval.Annotation, approval.Value, policy.Author(approval)))
	return approval
}

// confirm plans again now that Helm can begin nothing new, and freezes the plan if it is the one that was allowed.
func (s holdStage) confirm(ctx context.Context, r *record.Record) error {
	p, status := s.pass, &r.Status
	var plan *remediate.Plan
	if goal := policy.GoalOf(&status.Plan); goal.Unwanted(p.Release) == "" {
		// A request that has come since goes first, and so supersedes this plan.
		var err error
		if plan, err = s.planner.plan(ctx, cmp.Or(policy.WantedGoal(p.Release), goal)); err != nil {
			return err
		}
	}
	if plan = p.Choose(plan); plan != nil {
		if plan.Unsure != nil {
			return plan.Unsure
		}
		plan.Summary.PlanID, _ = p.Identify(plan)
	}
	idle := flux.IsIdle(p.Release) || !policy.Holds(&status.Plan)
	if !idle && (plan == nil || !plan.Summary.Underway) {
		return errNotIdle
	}
	s.planner.forget()
	if plan == nil || plan.Summary.PlanID != status.PlanID || policy.ConsentTo(p.Release, &plan.Summary) == "" ||
		policy.Holds(&plan.Summary) != policy.Holds(&status.Plan) {
		stop(status, policy.Unconfirmed(p.Release, &status.Plan))
		return nil
	}
	summary, notes := plan.Summary.DeepCopy(), map[string]string(nil)
	if status.Run.Round > 1 {
		var fits bool
		var err error
		if summary.Steps, notes, fits, err = s.carryOver(ctx, r, plan); err != nil {
			return err
		} else if !fits {
			stop(status, &v1alpha1.Stop{Phase: v1alpha1.PhaseSuperseded, Cause: "the copy that the plan has kept no longer fits its claim, so the plan begins again"})
			return nil
		}
	}
	if err := r.Freeze(ctx, plan); step.IsFinal(err) {
		stop(status, &v1alpha1.Stop{Phase: v1alpha1.PhaseFailed, Cause: "the plan cannot be stored: " + err.Error()})
		return nil
	} else if err != nil {
		return err
	}
	state := "helm-controller is idle"
	if summary.Underway {
		state = "Helm is still waiting"
	}
	r.Emit(ctx, event.Normal(v1alpha1.ReasonConfirmed, "%s, and a second look confirms plan %s", state, status.PlanID).For("confirmed").AsDetail())
	status.Run.Flags, status.Run.Notes, status.Run.Inputs = s.session.Identity.Flags, notes, flux.AttemptedInputs(p.Release)
	status.Plan, status.Run.Revision, status.Run.Stage = *summary, plan.Revision, v1alpha1.StageRepairing
	return nil
}

// carryOver is step.CarryOver from the plan that is still frozen. If the kept work fits, it drops the last round's snapshots.
func (s holdStage) carryOver(ctx context.Context, r *record.Record, plan *remediate.Plan) (_ []v1alpha1.Step, _ map[string]string, fits bool, _ error) {
	movers := s.session.Settings().Mover
	next, err := plan.Steps(step.NewNotes(nil), movers)
	if err != nil {
		return nil, nil, false, err
	}
	var before []step.Step
	if policy.HasKeptWork(&r.Status) {
		frozen, err := r.FrozenPlan(ctx)
		if err == nil {
			before, err = frozen.Steps(step.NewNotes(nil), movers)
		}
		if err != nil {
			return nil, nil, false, step.IgnoreFinal(err)
		}
	}
	records, notes, fits := step.CarryOver(&r.Status, before, next)
	if fits {
		err = r.ClearSnapshots(ctx)
	}
	return records, notes, fits, err
}
