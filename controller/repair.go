package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/flux"
	"github.com/helm-remediator/helm-remediator/controller/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// repair runs the frozen plan's steps.
func (j *journal) repair(ctx context.Context) error {
	status := &j.rem.Status
	// Deleting a Remediation aborts it. Only deleting one that is known to be stuck gives it up.
	givenUp := j.rem.DeletionTimestamp != nil && policy.IsStuck(j.rem) && status.ObservedGeneration < j.rem.Generation
	runner, connection, err := j.runner(ctx)
	if errors.Is(err, errConnecting) && j.memo.connection.downFor() > j.Limits.Step {
		err = step.Stuckf(v1alpha1.StuckClusterUnreachable, "the release's cluster has not answered for over %s", j.Limits.Step)
	}
	if reason := step.StuckReason(err); reason != "" {
		status.Message = "Cannot go on: " + err.Error()
		j.lookAgain(10 * time.Second)
		return j.stuck(ctx, reason, "", j.rem.DeletionTimestamp != nil)
	}
	if err != nil {
		return err
	}

	pause, err := runner.Run(ctx)
	if err != nil {
		return err
	}
	status.Run.Stuck, status.Run.AwaitsWindow = "", status.Run.AwaitsWindow && status.Run.Stop == nil
	switch {
	case pause != nil:
		j.watch(connection, pause.Watch)
		j.lookAgain(pause.After)
		if pause.Stuck != "" {
			return j.stuck(ctx, pause.Stuck, pause.StuckAt, givenUp)
		}
	case status.Run.Stop != nil:
		status.Run.Stage = v1alpha1.StageReleasing
	default:
		status.Run.Stage, status.Message = v1alpha1.StageRetrying, "Asking Flux to retry"
	}
	return nil
}

// runner returns what runs the frozen plan, or an error with the reason why that cannot run.
func (j *journal) runner(ctx context.Context) (*step.Runner, *clients, error) {
	status := &j.rem.Status
	plan, err := j.frozenPlan(ctx)
	if err != nil {
		return nil, nil, err
	}
	if status.Run.Stage == v1alpha1.StageRepairing && !j.holds() && policy.ConsentTo(j.Release, &plan.Summary) == "" {
		return nil, nil, step.Stuckf(v1alpha1.StuckNoConsent, "the HelmRelease bears neither our hold nor consent. To let the plan finish or go back: %s",
			policy.ApproveCommand(j.Release, status.PlanID))
	}
	connection, err := j.connect(ctx)
	if step.IsFinal(err) || errors.As(err, &unusableKubeConfig{}) {
		err = step.Stuckf(v1alpha1.StuckClusterUnreachable, "%w", err)
	}
	if err != nil {
		return nil, nil, err
	}

	plan.Resume(status)
	notes := step.NewNotes(status.Run.Notes)
	steps, err := plan.Steps(remedy.Setup{Notes: notes, Mover: j.Mover})
	if err != nil {
		return nil, nil, step.Stuckf(v1alpha1.StuckPlanUnreadable, "%w", err)
	}
	j.yieldSlotAtLock(steps)
	// The retry is a point of no return too.
	confirm := step.Step{
		ID: "confirm", Title: "Confirm that no blocker is left", Reason: v1alpha1.ReasonConfirmed, Unit: "confirm", Disrupts: true, Do: j.noBlockerLeft,
	}
	if j.memo.timers == nil {
		j.memo.timers = map[string]time.Time{}
	}
	return &step.Runner{
		Env: &step.Env{
			Cluster: connection.Cluster, Journal: j, World: &world{journal: j, plan: plan, cluster: connection.Cluster, fresh: true},
			PassiveClock: j.Clock, Owner: flux.Owner(j.Release), Remediation: client.ObjectKeyFromObject(j.rem).String(),
			Status: status, Notes: notes, Timers: j.memo.timers,
		},
		Frozen: slices.Concat(plan.Summary.Steps, step.Records(confirm)), Steps: append(steps, confirm), Limits: j.Limits, Gate: j.gate,
	}, connection, nil
}

// stuck keeps the hold, since Flux could do harm to a repair that is half done. So does giving the plan up.
func (j *journal) stuck(ctx context.Context, reason v1alpha1.StuckReason, where string, givenUp bool) error {
	status := &j.rem.Status
	if givenUp {
		return j.giveUp(ctx, "it was deleted while it could go neither on nor back. "+status.Message)
	}
	status.Run.Stuck, status.Message = reason, withRunbook(status.Message, reason)
	j.Event(ctx, "stuck/"+string(reason)+"/"+where, corev1.EventTypeWarning, v1alpha1.ReasonStuck,
		fmt.Sprintf("Plan %s needs a person, and keeps trying. %s", status.PlanID, status.Message))
	return nil
}

// giveUp ends a plan as it stands, and leaves its record beside its snapshots.
func (j *journal) giveUp(ctx context.Context, why string) error {
	// In a namespace that is being deleted, nothing can be left.
	if err := j.put(ctx, recordKey, j.rem.Status); err != nil && !step.IsFinal(err) {
		return err
	}
	return j.finish(ctx, v1alpha1.PhaseFailed, withRunbook(why+". Its snapshots are kept", v1alpha1.StuckAbandonedHold))
}

func (j *journal) noBlockerLeft(ctx context.Context, env *step.Env) (step.Result, error) {
	if flux.HoldOf(j.Release, j.rem) != flux.HoldKept || j.rem.Status.Restore != "" {
		// Flux is at work again, so the failed revision is no longer the target. A restore has none.
		return step.Skip()
	}
	left, err := remediate.Diagnose(ctx, j.requestFor(j.Release, env.Cluster), flux.Failure(j.Release))
	switch {
	case err != nil:
		return step.Result{}, err
	case left == nil:
		return step.Done("The API server now accepts the upgrade's objects")
	case len(left.Summary.Blockers) > 0:
		b := left.Summary.Blockers[0]
		return step.Result{}, step.Failf("%s is still refused over %s", b, kube.ListOr(b.Fields, "being there"))
	}
	return step.Wait("a clean dry run: %s", firstObstacle(&left.Summary))
}

// follow reports whether the plan may end, or has still to see what has come of its steps. That only measures,
// so a plan that cannot look ends all the same.
func (j *journal) follow(ctx context.Context) bool {
	status := &j.rem.Status
	// Only downtime is measured, and a run of format 1 has counted its own.
	if status.Downtime == nil && !status.Run.AwaitsUser || len(status.Steps) == 0 || status.Steps[0].ID == "" || j.rem.DeletionTimestamp != nil || j.Release.DeletionTimestamp != nil {
		return true
	}
	runner, connection, err := j.runner(ctx)
	if err != nil {
		j.lookAgain(time.Second)
		return step.IsFinal(err) || step.IsIdle(status, j.Clock.Now().Add(-j.Limits.Step))
	}
	pause := runner.Follow(ctx)
	if pause == nil {
		j.lull.end(j.key)
		return true
	}
	status.Message = "The hold is lifted: " + cmp.Or(pause.For, "waiting for the release's cluster")
	j.watch(connection, pause.Watch)
	j.lookAgain(pause.After)
	return false
}
