package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fluxcd/pkg/apis/meta"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// repair runs the frozen plan's steps.
func (j *journal) repair(ctx context.Context) error {
	status := &j.rem.Status
	if done, err := j.runSteps(ctx, func(runner *step.Runner) (*step.Pause, error) {
		pause, err := runner.Run(ctx)
		if pause != nil || err != nil {
			return pause, err
		}
		return j.protectData(ctx, runner.Env)
	}); !done {
		return err
	}
	if status.Run.Stop != nil {
		status.Run.Stage = v1alpha1.StageReleasing
	} else {
		status.Run.Stage, status.Message = v1alpha1.StageRetrying, "Asking Flux to retry"
	}
	return nil
}

// runSteps reports whether run has come to its end. If not, it has arranged for the next pass.
func (j *journal) runSteps(ctx context.Context, run func(*step.Runner) (*step.Pause, error)) (bool, error) {
	status := &j.rem.Status
	runner, connection, err := j.runner(ctx)
	if errors.Is(err, errConnecting) && j.memo.connection.downFor() > j.Limits.Step {
		err = step.Stuckf(v1alpha1.StuckClusterUnreachable, "the release's cluster has not answered for over %s", j.Limits.Step)
	}
	if reason := step.StuckReason(err); reason != "" {
		status.Message = "Cannot go on: " + err.Error()
		j.lookAgain(10 * time.Second)
		return false, j.stuck(ctx, reason, "")
	}
	if err != nil {
		return false, err
	}
	pause, err := run(runner)
	if err != nil {
		return false, err
	}
	status.Run.Stuck, status.Run.AwaitsWindow = "", status.Run.AwaitsWindow && status.Run.Stop == nil
	if pause == nil {
		return true, nil
	}
	j.watch(connection, pause.Watch)
	if j.lookAgain(pause.After); pause.Stuck != "" {
		return false, j.stuck(ctx, pause.Stuck, pause.StuckAt)
	}
	return false, nil
}

// dataAtStake says what the failed upgrade would delete if Flux attempted it now, or "". The hold may have lasted for days.
func (j *journal) dataAtStake(ctx context.Context, env *step.Env) (string, error) {
	// A newer spec or chart may well delete the same, and we cannot render it. Only a resume says that a person has seen to it.
	if hold := flux.HoldOf(j.Release, j.rem); hold != flux.HoldKept && hold != flux.HoldSpecChanged {
		return "", nil
	}
	request := j.requestFor(j.Release, env.Cluster)
	if j.rem.Status.Restore != "" {
		return remediate.Restore{Backup: j.rem.Status.Restore}.DataAtStake(ctx, request)
	}
	if !flux.IsRefused(j.Release) {
		return "", nil
	}
	return remediate.Upgrade{Failure: flux.Failure(j.Release)}.DataAtStake(ctx, request)
}

// protectData keeps the hold of a plan that has stopped too late to put the stall back, while the upgrade would delete data.
// Flux attempts the upgrade after any hold.
func (j *journal) protectData(ctx context.Context, env *step.Env) (*step.Pause, error) {
	status := &j.rem.Status
	if status.Run.Stop == nil || !slices.ContainsFunc(status.Steps, func(s v1alpha1.Step) bool { return s.State == v1alpha1.StepDone || s.Left }) {
		return nil, nil
	}
	why, err := j.dataAtStake(ctx, env)
	if why == "" || err != nil {
		return nil, err
	}
	status.Message = "The release stays suspended, because its upgrade would now go through. " + why
	return &step.Pause{After: inputsRecheck, Stuck: v1alpha1.StuckDataAtStake}, nil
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
	steps, err := plan.Steps(notes, j.Mover)
	if err != nil {
		return nil, nil, step.Stuckf(v1alpha1.StuckPlanUnreadable, "%w", err)
	}
	j.yieldSlotAtLock(steps)
	// The retry is a point of no return too.
	confirm := step.Step{
		ID: "confirm", Title: "Confirm that no blocker is left", Report: step.Report{Reason: v1alpha1.ReasonConfirmed}, Unit: "confirm", Effect: step.Disruptive, Do: j.noBlockerLeft,
	}
	if j.memo.timers == nil {
		j.memo.timers = map[string]time.Time{}
	}
	return &step.Runner{
		Env: &step.Env{
			Cluster: j.guarded(connection.Cluster), Journal: j, World: &world{journal: j, plan: plan, cluster: connection.Cluster, fresh: true},
			PassiveClock: j.Clock, Owner: flux.Owner(j.Release), Remediation: client.ObjectKeyFromObject(j.rem).String(),
			Status: status, Notes: notes, Timers: j.memo.timers,
		},
		Frozen: slices.Concat(plan.Summary.Steps, step.Records(confirm)), Steps: append(steps, confirm), Limits: j.Limits, Gate: j.gate,
	}, connection, nil
}

// stuck keeps the hold, since Flux could do harm to a repair that is half done. So does giving the plan up.
func (j *journal) stuck(ctx context.Context, reason v1alpha1.StuckReason, where string) error {
	status := &j.rem.Status
	if j.isGivenUp(reason) {
		return j.giveUp(ctx, "it was deleted while it could go neither on nor back. "+status.Message)
	}
	status.Run.Stuck, status.Message = reason, withRunbook(status.Message, reason)
	j.Event(ctx, "stuck/"+string(reason)+"/"+where, corev1.EventTypeWarning, v1alpha1.ReasonStuck,
		fmt.Sprintf("Plan %s needs a person, and keeps trying. %s", status.PlanID, status.Message))
	return nil
}

// isGivenUp reports whether somebody has deleted the Remediation while it was known to be stuck. Deleting any other aborts it.
func (j *journal) isGivenUp(reason v1alpha1.StuckReason) bool {
	if j.rem.DeletionTimestamp == nil || j.stored.Run == nil || j.stored.Run.Stuck == "" {
		return false
	}
	if reason != v1alpha1.StuckClusterUnreachable {
		return j.touched
	}
	// A kubeconfig may be missing for a moment. If it has gone with the release, nobody is left to ask again.
	stalled := apimeta.FindStatusCondition(j.stored.Conditions, meta.StalledCondition)
	lasting := stalled != nil && j.Clock.Since(stalled.LastTransitionTime.Time) > j.Limits.Step ||
		j.memo.connection != nil && j.memo.connection.downFor() > j.Limits.Step
	return lasting && (j.touched || j.Release.DeletionTimestamp != nil)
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
	if why, err := j.dataAtStake(ctx, env); err != nil {
		return step.Result{}, err
	} else if why != "" {
		return step.Result{}, step.Failf("%s", why)
	}
	if flux.HoldOf(j.Release, j.rem) != flux.HoldKept || j.rem.Status.Restore != "" {
		// Flux is at work again, so the failed revision is no longer the target. A restore has none.
		return step.Skip()
	}
	left, err := remediate.Upgrade{Failure: flux.Failure(j.Release)}.Plan(ctx, j.requestFor(j.Release, env.Cluster))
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
