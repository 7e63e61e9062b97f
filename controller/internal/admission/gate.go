package admission

import (
	"context"
	"slices"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/internal/turn"
)

// Disrupt decides whether a running plan may disrupt its application. While it waits for its window, it leaves its slot to others.
func (a *Admission) Disrupt(ctx context.Context, status *v1alpha1.RemediationStatus) (Decision, error) {
	if closed := a.window(); !closed.Admits() {
		status.Run.AwaitsWindow = true
		a.FreeSlot()
		return closed, nil
	}
	if status.Run.AwaitsWindow {
		if decision, err := a.takeSlot(ctx, &status.Plan); !decision.Admits() || err != nil {
			return decision, err
		}
	}
	status.Run.AwaitsWindow = false
	if policy.MovesData(&status.Plan) {
		a.Stops.Begin(a.Pass.Key, a.Pass.Clock.Now())
	}
	return Decision{}, nil
}

// YieldSlotAtLock has a plan do without its slot while it waits for another plan's locks, since that plan may need a slot to end.
func (a *Admission) YieldSlotAtLock(steps []step.Step) {
	i := slices.IndexFunc(steps, func(s step.Step) bool { return s.ID == turn.LockStep })
	if i < 0 {
		return
	}
	lock := steps[i].Do
	steps[i].Do = func(ctx context.Context, env *step.Env) (step.Result, error) {
		result, err := lock(ctx, env)
		if !result.Done {
			a.FreeSlot()
			return result, err
		}
		if decision, err := a.takeSlot(ctx, &env.Status.Plan); !decision.Admits() || err != nil {
			return step.Result{Message: "waiting: " + decision.Message, Again: slotRecheck}, err
		}
		return result, nil
	}
}
