package record

import (
	"context"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/metrics"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// endings holds the event for each way in which a plan ends.
var endings = map[v1alpha1.Phase]struct {
	reason, words string
	bad           bool
}{
	v1alpha1.PhaseSucceeded:  {v1alpha1.ReasonSucceeded, "succeeded", false},
	v1alpha1.PhaseSuperseded: {v1alpha1.ReasonSuperseded, "is superseded", false},
	v1alpha1.PhaseAborted:    {v1alpha1.ReasonAborted, "was aborted", true},
	v1alpha1.PhaseFailed:     {v1alpha1.ReasonFailed, "failed", true},
}

// Ending says how the plan has ended, as in "was aborted".
func (r *Record) Ending() string { return endings[r.Status.Phase].words }

// Finish ends the plan. A phase that is no ending counts as Failed, since others can write the status that it comes from.
func (r *Record) Finish(ctx context.Context, phase v1alpha1.Phase, message string) error {
	if !phase.Finished() {
		phase = v1alpha1.PhaseFailed
	}
	// A request that outlived its plan would get another one, so it goes first.
	if err := r.CloseRequest(ctx, phase); err != nil {
		return err
	}
	status, ending, advice := &r.Status, endings[phase], ""
	// A request that the storage has not met still stands, so another attempt would add nothing.
	if ending.bad && !policy.GoalOf(&status.Plan).IsRequested() && (status.Run == nil || status.Run.Shortfall == "") {
		advice = ". For another attempt: " + policy.RetryCommand(r.Remediation)
	}
	r.Emit(ctx, event.Normal(ending.reason, "Plan %s %s: %s%s", status.PlanID, ending.words, message, advice).WarnIf(ending.bad).For("end"))
	status.Phase, status.Message, status.FinishedAt, status.Progress = phase, message, new(metav1.NewTime(r.pass.Clock.Now())), nil
	if status.Run != nil {
		status.Run.Stuck, status.Run.AwaitsWindow, status.Run.SetAside = "", false, false
	}
	status.ReleaseRecovered = phase == v1alpha1.PhaseSucceeded || policy.HasLapsed(r.Remediation)
	if err := r.Save(ctx); err != nil {
		return err
	}
	metrics.CountOutcome(status)
	return nil
}

// SetAside ends a round of the plan in the phase of its stop. The plan keeps its consent and its request.
func (r *Record) SetAside(ctx context.Context, message string) error {
	status, run := &r.Status, r.Status.Run
	if run.Stop.Overtaken {
		r.Emit(ctx, event.Normal(v1alpha1.ReasonSuperseded, "Plan %s is superseded: %s", status.PlanID, message).For("end"))
		status.Phase = v1alpha1.PhaseSuperseded
	} else {
		status.Phase, status.WaitReason = v1alpha1.PhaseAwaitingApproval, v1alpha1.WaitWindowClosed
	}
	status.Message, status.Progress = message, nil
	policy.BackOff(run, r.pass.Clock.Now())
	run.SetAside, run.AwaitsWindow = true, !run.Stop.Overtaken
	run.Stop, run.Retreat, run.Stuck, run.AwaitsUser = nil, nil, "", false
	return r.Save(ctx)
}

// CloseRequest takes whatever has asked for the plan off the release.
func (r *Record) CloseRequest(ctx context.Context, phase v1alpha1.Phase) error {
	if r.pass.Release == nil {
		return nil
	}
	return client.IgnoreNotFound(r.pass.PatchRelease(ctx, func(hr *helmv2.HelmRelease) {
		policy.GoalOf(&r.Status.Plan).CloseRequest(hr, r.Status.PlanID, phase)
	}))
}

// GiveUp ends a plan as it stands, and leaves a copy of its status beside its snapshots.
func (r *Record) GiveUp(ctx context.Context, why string) error {
	// A namespace that is being deleted refuses the copy, and the plan must end all the same.
	if err := step.IgnoreFinal(r.put(ctx, recordKey, r.Status)); err != nil {
		return err
	}
	return r.Finish(ctx, v1alpha1.PhaseFailed, WithRunbook(why+". Its snapshots are kept", v1alpha1.StuckAbandonedHold))
}
