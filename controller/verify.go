package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/admission"
	"github.com/helm-remediator/helm-remediator/controller/internal/cluster"
	"github.com/helm-remediator/helm-remediator/controller/internal/parents"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// verifyStage waits for the goal's outcome, which for an upgrade is Flux's next attempt, however long that takes.
type verifyStage struct {
	pass      *pass.Pass
	session   *cluster.Session
	steps     stepRunner
	stepLimit time.Duration
}

func (s verifyStage) run(ctx context.Context, r *record.Record) error {
	hr, status := s.pass.Release, &r.Status
	if !s.steps.measure(ctx, r) {
		return nil
	}
	s.session.StopWatching()
	goal := policy.GoalOf(&status.Plan)
	if outcome := goal.Outcome(hr, status); outcome != "" {
		if goal.RetriesUpgrade() {
			ancestors, err := flux.UnitOf(hr).Ancestors(ctx, s.pass.Client)
			if err != nil {
				return err
			}
			status.Parent = parents.Next(ancestors)
		}
		if missed := status.Run.Shortfall; missed != "" {
			return r.Finish(ctx, v1alpha1.PhaseFailed, successMessage(fmt.Sprintf("the step %q has not taken effect. Apart from that, %s", missed, outcome), status))
		}
		return r.Finish(ctx, v1alpha1.PhaseSucceeded, successMessage(outcome, status))
	}
	absent, err := s.hasWithdrawn(ctx, r)
	if err != nil {
		return err
	}
	switch why := flux.WaitingFor(hr); {
	case hr.DeletionTimestamp != nil:
		return r.Finish(ctx, v1alpha1.PhaseAborted, "the HelmRelease was deleted after the repair")
	case status.Run.Stop != nil && absent:
		return s.reinstate(ctx, r, status.Run.Stop.Cause)
	case flux.RetryFailed(hr) && absent:
		return s.reinstate(ctx, r, "Flux's retry failed: "+flux.RetryError(hr))
	case flux.RetryFailed(hr) && policy.Uses(&status.Plan, v1alpha1.RetryRelease):
		return r.Finish(ctx, v1alpha1.PhaseFailed, "Flux's retry failed: "+flux.RetryError(hr))
	case flux.RetryFailed(hr) && policy.MayHaveBlocker(hr) && status.Run.Inputs != "" && status.Run.Inputs != flux.AttemptedInputs(hr):
		// That is no failure of this plan's, and must not keep standing consent from the next one.
		return r.Finish(ctx, v1alpha1.PhaseSuperseded, successMessage("the objects were repaired, but a newer chart or newer values have been refused since", status))
	case flux.RetryFailed(hr):
		return r.Finish(ctx, v1alpha1.PhaseFailed, "the objects were repaired, but Flux's retry failed: "+flux.RetryError(hr))
	case r.DeletionTimestamp != nil && !absent:
		return r.Finish(ctx, v1alpha1.PhaseAborted, "the Remediation was deleted after the repair, so nothing is put back")
	case why != "" && absent && s.steps.hasStoodStill(status):
		return s.reinstate(ctx, r, fmt.Sprintf("Flux has not retried within %s: %s", s.stepLimit, why))
	case why != "":
		status.Message = "Repaired, but " + why
		if absent {
			s.pass.RequeueAfter(admission.InputsRecheck)
		}
		r.Emit(ctx, event.Normal(v1alpha1.ReasonWaitingForFlux, "The retry has to wait: %s", why))
		return nil
	}
	status.Message = "Waiting for Flux to upgrade the release"
	return nil
}

// hasWithdrawn reports whether the plan has deleted something that only Flux's retry would replace.
// The HelmRelease must bear the plan out, since a status alone grants nothing.
func (s verifyStage) hasWithdrawn(ctx context.Context, r *record.Record) (bool, error) {
	if hr := s.pass.Release; !flux.RetryRequested(hr, string(r.UID)) && policy.ConsentTo(hr, &r.Status.Plan) == "" {
		return false, nil
	}
	plan, err := r.FrozenPlan(ctx)
	if err != nil {
		return false, step.IgnoreFinal(err)
	}
	steps, _ := plan.Steps(step.NewNotes(nil), s.session.Settings().Mover)
	return slices.ContainsFunc(steps, step.Step.Withdraws), nil
}

// reinstate puts such objects back, and ends the plan as Failed. The other repairs stay.
func (s verifyStage) reinstate(ctx context.Context, r *record.Record, cause string) error {
	r.Status.Run.Stop = &v1alpha1.Stop{Phase: v1alpha1.PhaseFailed, Cause: cause}
	if done, err := s.steps.run(ctx, r, func(ctx context.Context, runner *step.Runner) (*step.Pause, error) { return runner.Reinstate(ctx) }); !done {
		return err
	}
	outcome := cmp.Or(leftAlone(&r.Status), "What was deleted to make way is put back, and any other repair stays")
	return r.Finish(ctx, v1alpha1.PhaseFailed, cause+". "+outcome)
}
