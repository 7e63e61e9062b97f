package controller

import (
	"context"
	"errors"
	"fmt"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// holds reports whether the release bears this plan's mark.
func (j *journal) holds() bool { return flux.Holder(j.Release) == j.rem.Name }

// mayLift reports whether what is left of a hold is this plan's, even if somebody has removed its mark.
func (j *journal) mayLift() bool {
	return j.holds() || flux.Holder(j.Release) == "" &&
		(flux.IsMarked(j.Release) || flux.SuspendedByUsAlone(j.Release) && policy.ConsentTo(j.Release, &j.rem.Status.Plan) != "")
}

// changeRelease patches the HelmRelease as it was read. It does nothing if change leaves it as it is, or under --diagnose-only.
func (p *pass) changeRelease(ctx context.Context, change func(*helmv2.HelmRelease)) error {
	if p.DiagnoseOnly {
		return nil
	}
	hr := p.Release.DeepCopy()
	if err := kube.Patch(ctx, p.client, hr, func() { change(hr) }); err != nil {
		return err
	}
	p.Release = hr
	return nil
}

// hold suspends the release, waits until helm-controller has seen that, and confirms the plan.
func (j *journal) hold(ctx context.Context) error {
	status := &j.rem.Status
	if suspended := j.Release.Generation >= status.Run.HoldGeneration && j.mayLift(); !j.holds() && !suspended {
		if j.Release.Generation+1 != status.Run.HoldGeneration || j.MayStart(j.rem, j.Clock.Now()).Reason != policy.None {
			// Things moved before we suspended anything, so the plan has not run.
			status.Phase, status.Run, status.Approval = v1alpha1.PhaseAwaitingApproval, nil, nil
			return nil
		}
		if hidden, err := j.hide(ctx); !hidden {
			return err
		}
		if err := j.changeRelease(ctx, func(hr *helmv2.HelmRelease) { flux.Suspend(hr, j.rem.Name) }); err != nil {
			return err
		}
	}
	approval := ptr.Deref(status.Approval, v1alpha1.Approval{})
	j.tell(ctx, v1alpha1.ReasonApproved, "Plan %s is allowed by %s: %q, %s",
		status.PlanID, approval.Annotation, approval.Value, policy.Author(approval))
	var hidden string
	if shield := status.Run.Shield; shield != nil {
		hidden = ", and hid it from Kustomization " + shield.Kustomization + ", which sets spec.suspend"
	}
	j.tell(ctx, v1alpha1.ReasonSuspended, "Suspended the release for plan %s%s", status.PlanID, hidden)
	if stop := policy.Interruption(j.Release, j.rem, &remediate.Plan{Summary: status.Plan}); stop != nil {
		j.stop(stop.Phase, stop.Cause)
		return nil
	}

	// An upgrade that is under way and its rollback may each take the release's timeout.
	limit := j.Limits.Step + 2*j.Release.GetUpgrade().GetTimeout(j.Release.GetTimeout()).Duration
	left := limit - j.Clock.Since(approval.Time.Time)
	why := errors.New("helm-controller did not observe the suspension")
	if flux.IsAtRest(j.Release) {
		if why = j.confirm(ctx); why == nil || left > 0 {
			return why
		}
	}
	if left <= 0 {
		j.stop(v1alpha1.PhaseFailed, fmt.Sprintf("the plan could not be confirmed within %s: %v", limit, why))
	}
	status.Message = "Waiting for helm-controller to observe the suspension"
	j.lookAgain(left)
	return nil
}

// confirm plans again now that Helm is at rest, and freezes the plan if it is the one that was allowed.
func (j *journal) confirm(ctx context.Context) error {
	status := &j.rem.Status
	var plan *remediate.Plan
	if flux.IsRefused(j.Release) || status.Restore != "" {
		var err error
		if plan, err = j.diagnose(ctx); err != nil {
			return err
		}
	}
	if plan != nil {
		if plan.Unsure != nil {
			return plan.Unsure
		}
		plan.Summary.PlanID, _ = j.Identify(plan)
	}
	j.memo.failure = ""
	if plan == nil || plan.Summary.PlanID != status.PlanID || policy.ConsentTo(j.Release, &plan.Summary) == "" {
		j.stop(v1alpha1.PhaseSuperseded, "with the release suspended, a second look did not give the same plan")
		return nil
	}
	if err := j.put(ctx, planKey, plan); step.IsFinal(err) {
		j.stop(v1alpha1.PhaseFailed, "the plan cannot be stored: "+err.Error())
		return nil
	} else if err != nil {
		return err
	}
	j.Detail(ctx, "confirmed", v1alpha1.ReasonConfirmed, "helm-controller is idle, and a second look confirms plan "+status.PlanID)
	status.Run.Flags = j.followed.values
	status.Plan, status.Run.Revision, status.Run.Stage = *plan.Summary.DeepCopy(), plan.Revision, v1alpha1.StageRepairing
	return nil
}
