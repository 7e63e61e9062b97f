package step

import (
	"context"
	"slices"
	"time"
)

// Gate says why the application may not be disrupted now, or "", and when to ask again.
type Gate func(context.Context) (why string, again time.Duration, err error)

// isGated reports whether a step is the plan's first that users could notice, or leads to or begins a stop.
// Those between do not wait: an object may be missing until a later one has run.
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
	// The wait may last for days, so even a plan that is partly done gives way.
	stop, err := r.Env.Interrupted(ctx)
	if err != nil {
		return false, nil, err
	}
	if stop == nil {
		// If that cannot be told now, it is asked again before the step.
		stop, _ = r.Env.Outdated(ctx, r.committed(""))
	}
	if stop != nil {
		return false, nil, r.stop(ctx, stop)
	}
	r.status.Message = "Waiting: " + why
	return false, &Pause{After: again}, nil
}
