package step

import (
	"context"
	"slices"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// Reinstate undoes the steps of the stage Withdraw, for a plan whose retry has not succeeded. Status.Run.Stop must be set.
// It returns nil once no such step is left. The caller saves the status.
func (r *Runner) Reinstate(ctx context.Context) (*Pause, error) {
	var err error
	if r.schedule, err = newSchedule(r.Frozen, r.Steps, r.Env.Status); err != nil {
		return r.halt(v1alpha1.StuckUnknownStep, err), nil
	}
	for i, s := range slices.Backward(r.steps) {
		if s.Stage == Withdraw && begun(*r.record(i)) {
			if pause, err := r.advance(ctx, i, true); pause != nil || err != nil {
				return pause, err
			}
		}
	}
	return nil, nil
}
