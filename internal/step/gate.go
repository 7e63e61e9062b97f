package step

import (
	"context"
	"slices"
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// Gate says why the application may not be disrupted now, or returns "". It also says when to ask again.
type Gate func(context.Context) (why string, again time.Duration, err error)

// isGated reports whether a step must wait for the window. That is the plan's first step that users could notice, and each that prepares
// or begins a stop. Other steps do not wait, since an object may be missing until they have run.
func (c *schedule) isGated(i int) bool {
	s := c.steps[i]
	return c.status.Run.Stop == nil && (s.Window.Role != Anytime || i == slices.IndexFunc(c.steps, func(s Step) bool { return s.Stage > Prepare }))
}

// preparationOf returns the ID of the PreparesStop step that leads to a step, or "" if the plan has none.
func (c *schedule) preparationOf(i int) string {
	for _, s := range slices.Backward(c.steps[:i]) {
		if s.Unit == c.steps[i].Unit && s.Window.Role == PreparesStop {
			return s.ID
		}
	}
	return ""
}

// passGate keeps a step from beginning outside the window. Its record stays Pending, so no time limit runs.
func (r *Runner) passGate(ctx context.Context, i int) (bool, *Pause, error) {
	if r.Gate == nil || !r.isGated(i) {
		return true, nil, nil
	}
	why, again, err := r.Gate(ctx)
	if why == "" || err != nil {
		return err == nil, nil, err
	}
	if r.steps[i].Window.Role == BeginsStop {
		// What was made ready for the stop would be stale by the next window.
		return false, nil, r.retreat(ctx, Result{Retreat: r.preparationOf(i), Message: "the window has closed before the stop"})
	}
	if r.canWaitAside() {
		return false, nil, r.stop(ctx, &v1alpha1.Stop{Phase: v1alpha1.PhaseAwaitingApproval, Cause: why})
	}
	// The wait may last for days, so an interruption stops even a plan that is partly done.
	stop, err := r.Env.Interrupted(ctx)
	if err != nil {
		return false, nil, err
	}
	if stop == nil {
		// An error is ignored here, because stillWanted asks again before the step.
		stop, _ = r.Env.Outdated(ctx, r.committed(""))
	}
	if stop != nil {
		return false, nil, r.stop(ctx, stop)
	}
	r.status.Message = "Waiting: " + why
	return false, &Pause{After: again}, nil
}
