package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// retry lifts the hold and asks for a fresh attempt, in one patch.
func (j *journal) retry(ctx context.Context) error {
	status := &j.rem.Status
	if j.Release.DeletionTimestamp != nil {
		j.stop(v1alpha1.PhaseAborted, "the HelmRelease was deleted")
		return nil
	}
	token, restores := string(j.rem.UID), status.Restore != ""
	if j.mayLift() || !restores && !flux.RetryRequested(j.Release, token) && policy.ConsentTo(j.Release, &status.Plan) != "" {
		if err := j.changeRelease(ctx, func(hr *helmv2.HelmRelease) {
			policy.SpendNow(hr, j.rem)
			if flux.Lift(hr); !restores {
				flux.RequestRetry(hr, token)
			}
		}); err != nil {
			return err
		}
	}
	if err := j.giveBack(ctx); err != nil {
		return err
	}
	j.freeSlot()
	if status.Run.Stage = v1alpha1.StageVerifying; restores {
		j.tell(ctx, v1alpha1.ReasonResumed, "Lifted our hold on the release")
	} else {
		j.tell(ctx, v1alpha1.ReasonRetryRequested, "Lifted our hold, and asked Flux to retry")
	}
	return nil
}

// summary follows the words of a success with the rest of the story: what has changed, what it has cost, and what is left to do.
func summary(status *v1alpha1.RemediationStatus) (text string) {
	var repaired, backups []string
	for _, b := range status.Blockers {
		repaired = append(repaired, b.Kind+" "+b.Name)
	}
	if status.Restore == "" {
		text += ". Repaired: " + kube.Shorten(strings.Join(repaired, ", "), 250)
	}
	if status.Downtime != nil {
		text += fmt.Sprintf(". Consumers were stopped for %s, start-up included", status.Downtime.Duration)
	}
	for _, backup := range status.Backups {
		backups = append(backups, backup.Namespace+"/"+backup.Name)
	}
	if len(backups) > 0 {
		text += ". Delete the backup claims once you no longer need them: " + strings.Join(backups, ", ")
	}
	if left := leftAlone(status); left != "" {
		text += ". Note: " + left
	}
	return text
}

// verify waits for the outcome of Flux's next attempt, however long that takes.
func (j *journal) verify(ctx context.Context) error {
	hr, status := j.Release, &j.rem.Status
	if !j.follow(ctx) {
		return nil
	}
	j.memo.stopWatching()
	if status.Restore != "" {
		return j.finish(ctx, v1alpha1.PhaseSucceeded, "the data of backup claim "+status.Restore+" is restored"+summary(status))
	}
	if deployed := flux.NewerDeployed(hr, status); deployed != nil && flux.IsReady(hr) {
		ancestors, err := flux.UnitOf(hr).Ancestors(ctx, j.client)
		if err != nil {
			return err
		}
		status.Parent = nextParent(ancestors)
		return j.finish(ctx, v1alpha1.PhaseSucceeded,
			fmt.Sprintf("the release is Ready on revision %d, chart %s", deployed.Version, deployed.VersionedChartName())+summary(status))
	}
	absent, err := j.hasWithdrawn(ctx)
	if err != nil {
		return err
	}
	switch why := flux.WaitingFor(hr); {
	case hr.DeletionTimestamp != nil:
		return j.finish(ctx, v1alpha1.PhaseAborted, "the HelmRelease was deleted after the repair")
	case status.Run.Stop != nil && absent:
		return j.reinstate(ctx, status.Run.Stop.Cause)
	case flux.RetryFailed(hr) && absent:
		return j.reinstate(ctx, "Flux's retry failed: "+flux.RetryError(hr))
	case flux.RetryFailed(hr):
		return j.finish(ctx, v1alpha1.PhaseFailed, "the objects were repaired, but Flux's retry failed: "+flux.RetryError(hr))
	case j.rem.DeletionTimestamp != nil && !absent:
		return j.finish(ctx, v1alpha1.PhaseAborted, "the Remediation was deleted after the repair, so nothing is put back")
	case why != "" && absent && step.IsIdle(status, j.Clock.Now().Add(-j.Limits.Step)):
		return j.reinstate(ctx, fmt.Sprintf("Flux has not retried within %s: %s", j.Limits.Step, why))
	case why != "":
		if status.Message = "Repaired, but " + why; absent {
			j.lookAgain(inputsRecheck)
		}
		j.tell(ctx, v1alpha1.ReasonWaitingForFlux, "The retry has to wait: %s", why)
		return nil
	}
	status.Message = "Waiting for Flux to upgrade the release"
	return nil
}

// hasWithdrawn reports whether the plan has deleted something that only Flux's retry would replace.
// The HelmRelease must bear the plan out, since a status alone grants nothing.
func (j *journal) hasWithdrawn(ctx context.Context) (bool, error) {
	if !flux.RetryRequested(j.Release, string(j.rem.UID)) && policy.ConsentTo(j.Release, &j.rem.Status.Plan) == "" {
		return false, nil
	}
	plan, err := j.frozenPlan(ctx)
	if err != nil {
		return false, ignoreFinal(err)
	}
	steps, _ := plan.Steps(step.NewNotes(nil), j.Mover)
	return slices.ContainsFunc(steps, step.Step.Withdraws), nil
}

// reinstate puts that back, and ends the plan as Failed. The other repairs stay.
func (j *journal) reinstate(ctx context.Context, cause string) error {
	j.rem.Status.Run.Stop = &v1alpha1.Stop{Phase: v1alpha1.PhaseFailed, Cause: cause}
	if done, err := j.runSteps(ctx, func(runner *step.Runner) (*step.Pause, error) { return runner.Reinstate(ctx) }); !done {
		return err
	}
	outcome := cmp.Or(leftAlone(&j.rem.Status), "What was deleted to make way is put back, and any other repair stays")
	return j.finish(ctx, v1alpha1.PhaseFailed, cause+". "+outcome)
}
