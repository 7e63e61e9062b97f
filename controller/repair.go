package controller

import (
	"context"
	"errors"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// repair runs the frozen plan's steps.
func (j *journal) repair(ctx context.Context) error {
	status := &j.rem.Status
	plan, err := j.frozenPlan(ctx)
	if err == nil && !j.holds() && consentTo(j.release, &plan.Summary) == "" {
		err = step.Failf("the HelmRelease bears neither our hold nor consent. To let the plan finish or go back: %s",
			ApproveCommand(j.rem.Namespace, j.rem.Spec.Release, status.PlanID))
	}
	var connection *clients
	if err == nil {
		connection, err = j.connect(ctx)
	}
	if errors.Is(err, errConnecting) && j.memo.connection.downFor() > j.Limits.Step {
		err = step.Failf("the release's cluster has not answered for over %s", j.Limits.Step)
	}
	if step.IsFinal(err) || errors.As(err, &unusableKubeConfig{}) {
		return j.cannotGoOn(ctx, err)
	}
	if err != nil {
		return err
	}

	steps := append(plan.Steps(j.Mover), step.Step{
		Name: "Confirm that no blocker is left", Reason: v1alpha1.ReasonConfirmed, Unit: "confirm", Do: j.noBlockerLeft,
	})
	read := true
	runner := step.Runner{
		Env:   &step.Env{Cluster: connection.Cluster, Journal: j, Owner: ownerOf(j.release), Status: status},
		Steps: steps, Limits: j.Limits,
		Interrupted: func(ctx context.Context) (*v1alpha1.Stop, error) {
			if !read {
				hr := &helmv2.HelmRelease{}
				if err := j.client.Get(ctx, j.key, hr); err != nil {
					return nil, err
				}
				j.release = hr
			}
			read = false
			if plan.MigratesTemplateClaims() && !migratesClaims(j.release) {
				return &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted, Cause: "consent to migrate the StatefulSet's claims was withdrawn"}, nil
			}
			return j.interruption(&plan.Summary), nil
		},
	}
	pause, err := runner.Run(ctx)
	switch {
	case err != nil:
		return err
	case pause != nil:
		j.stuck = pause.Stuck
		j.watch(connection, pause.Watch)
		j.lookAgain(pause.After)
	case status.Run.Stop != nil:
		status.Run.Stage = v1alpha1.StageReleasing
	default:
		status.Run.Stage, status.Message = v1alpha1.StageRetrying, "Asking Flux to retry"
	}
	return nil
}

// cannotGoOn keeps the hold, since Flux could do harm to a repair that is half done.
// Deleting the Remediation then gives the plan up as it stands.
func (j *journal) cannotGoOn(ctx context.Context, why error) error {
	if j.rem.DeletionTimestamp != nil {
		return j.finish(ctx, v1alpha1.PhaseFailed, "it was deleted while it could go neither on nor back: "+why.Error())
	}
	j.stuck, j.rem.Status.Message = true, "Cannot go on: "+why.Error()
	j.lookAgain(10 * time.Second)
	return j.alarm(ctx, v1alpha1.ReasonStuck, "Plan %s cannot go on: %v", j.rem.Status.PlanID, why)
}

func (j *journal) noBlockerLeft(ctx context.Context, env *step.Env) (step.Result, error) {
	if j.holdLost() != "" {
		// Flux is at work again, so the failed revision is no longer the target.
		return step.Skip()
	}
	left, err := remediate.Diagnose(ctx, j.requestFor(j.release, env.Cluster), failureOf(j.release))
	switch {
	case err != nil:
		return step.Result{}, err
	case left == nil:
		return step.Done("The API server now accepts the upgrade's objects")
	case len(left.Summary.Blockers) > 0:
		b := left.Summary.Blockers[0]
		return step.Result{}, step.Failf("%s is still refused over %s", b, strings.Join(b.Fields, ", "))
	}
	return step.Wait("a clean dry run: %s", firstObstacle(&left.Summary))
}
