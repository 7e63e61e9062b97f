package controller

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// hold suspends the release, waits until helm-controller has seen that, and confirms the plan.
func (j *journal) hold(ctx context.Context) error {
	status := &j.rem.Status
	if !j.holds() {
		if j.release.Generation != status.Run.HoldGeneration-1 || j.release.DeletionTimestamp != nil || !isFailed(j.release) ||
			notCurrent(j.release) != "" || consentTo(j.release, &status.Plan) == "" || j.rem.Spec.Abort || j.rem.DeletionTimestamp != nil {
			// Things moved before we suspended anything, so the plan has not run.
			status.Phase, status.Run, status.Approval = v1alpha1.PhaseAwaitingApproval, nil, nil
			return nil
		}
		if err := j.suspend(ctx); err != nil {
			return err
		}
	}
	approval := ptr.Deref(status.Approval, v1alpha1.Approval{})
	if err := j.tell(ctx, v1alpha1.ReasonApproved, "Plan %s is allowed by %s: %q, written by %s",
		status.PlanID, approval.Annotation, approval.Value, cmp.Or(approval.Manager, "an unknown manager")); err != nil {
		return err
	}
	if err := j.tell(ctx, v1alpha1.ReasonSuspended, "Suspended the release for plan %s", status.PlanID); err != nil {
		return err
	}
	if stop := j.interruption(&status.Plan); stop != nil {
		j.stop(stop.Phase, stop.Cause)
		return nil
	}
	// An upgrade that is under way and its rollback may each take the release's timeout.
	limit := j.Limits.Step + 2*j.release.GetUpgrade().GetTimeout(j.release.GetTimeout()).Duration
	left := limit - time.Since(approval.Time.Time)
	if j.release.Status.ObservedGeneration >= j.release.Generation {
		if err := j.confirm(ctx); err == nil || left > 0 {
			return err
		}
	}
	if left <= 0 {
		j.stop(v1alpha1.PhaseFailed, fmt.Sprintf("within %s, helm-controller did not observe the suspension, or the plan could not be confirmed", limit))
	}
	status.Message = "Waiting for helm-controller to observe the suspension"
	j.lookAgain(left)
	return nil
}

// confirm plans again now that Helm is at rest, and freezes the plan if it is the one that was allowed.
func (j *journal) confirm(ctx context.Context) error {
	status := &j.rem.Status
	var plan *remediate.Plan
	if isFailed(j.release) {
		var err error
		if plan, err = j.diagnose(ctx); err != nil {
			return err
		}
	}
	if plan != nil {
		plan.Summary.PlanID = freshID(plan.Summary.PlanID, j.remediations)
	}
	j.memo.failure = ""
	if plan == nil || plan.Summary.PlanID != status.PlanID || consentTo(j.release, &plan.Summary) == "" {
		j.stop(v1alpha1.PhaseSuperseded, "with the release suspended, a second look did not give the same plan")
		return nil
	}
	if err := j.put(ctx, planKey, plan); step.IsFinal(err) {
		j.stop(v1alpha1.PhaseFailed, "the plan cannot be stored: "+err.Error())
		return nil
	} else if err != nil {
		return err
	}
	status.Plan, status.Run.Revision, status.Run.Stage = *plan.Summary.DeepCopy(), plan.Revision, v1alpha1.StageRepairing
	return j.tell(ctx, v1alpha1.ReasonConfirmed, "helm-controller is idle, and a second look confirms plan %s", status.PlanID)
}
