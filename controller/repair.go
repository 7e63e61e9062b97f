package controller

import (
	"context"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/admission"
	"github.com/helm-remediator/helm-remediator/controller/internal/cluster"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// repairStage runs the frozen plan's steps, or puts them back.
type repairStage struct {
	pass    *pass.Pass
	session *cluster.Session
	steps   stepRunner
}

func (s repairStage) run(ctx context.Context, r *record.Record) error {
	status := &r.Status
	if !policy.Holds(&status.Plan) && policy.ConsentTo(s.pass.Release, &status.Plan) == "" {
		// Without a hold, only consent bears the plan out, so no further step may run. None of its steps needs an undo.
		stop(status, &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted, Cause: "consent was withdrawn"})
		return nil
	}
	check := finalCheck{s.pass, s.session, r.Remediation}
	if done, err := s.steps.run(ctx, r, func(ctx context.Context, runner *step.Runner) (*step.Pause, error) {
		return runSteps(ctx, runner, check)
	}); !done {
		return err
	}
	switch {
	case status.Run.Stop != nil:
		status.Run.Stage = v1alpha1.StageReleasing
	case !policy.Holds(&status.Plan):
		status.Run.Stage = v1alpha1.StageVerifying
	default:
		status.Run.Stage, status.Message = v1alpha1.StageRetrying, "Asking Flux to retry"
	}
	return nil
}

// runSteps keeps the hold of a plan that has stopped too late to put the stall back, for as long as the upgrade
// would delete data. Flux attempts the upgrade after any hold.
func runSteps(ctx context.Context, runner *step.Runner, check finalCheck) (*step.Pause, error) {
	pause, err := runner.Run(ctx)
	status := runner.Env.Status
	if pause != nil || err != nil || status.Run.Stop == nil || !policy.HasChangedSomething(status) {
		return pause, err
	}
	why, err := check.dataAtStake(ctx, runner.Env.Cluster)
	if why == "" || err != nil {
		return nil, err
	}
	status.Message = keptForData + why
	return &step.Pause{After: admission.InputsRecheck, Stuck: v1alpha1.StuckDataAtStake}, nil
}
