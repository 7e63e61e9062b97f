package step

import (
	"context"
	"slices"
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
)

// Follow runs each step's After once no step is left, and returns nil when they have all ended. Together they get the time limit of one step.
func (r *Runner) Follow(ctx context.Context) *Pause {
	var err error
	if r.schedule, err = newSchedule(r.Frozen, r.Steps, r.Env.Status); err != nil || r.Env.Notes.Err() != nil {
		return nil
	}
	defer r.Env.Notes.Store(r.status.Run)
	return r.follow(ctx, r.Hurried || IsIdle(r.status, r.Env.Now().Add(-r.Limits.Step)))
}

// IsIdle reports whether no step has made progress since a time.
func IsIdle(status *v1alpha1.RemediationStatus, since time.Time) bool {
	return !slices.ContainsFunc(status.Steps, func(s v1alpha1.Step) bool { return s.UpdatedAt != nil && s.UpdatedAt.After(since) })
}

func (r *Runner) follow(ctx context.Context, late bool) (pause *Pause) {
	r.Env.Late = late
	for i, s := range r.steps {
		if s.After == nil {
			continue
		}
		result, err := s.After(ctx, r.Env)
		switch {
		case result.Left:
			// An undone step has put everything back, so a slow start does not mark it as Left.
			r.record(i).Left, r.record(i).Message = r.record(i).Left || r.record(i).State != v1alpha1.StepUndone, result.Message
			r.Env.Emit(ctx, event.Warning(v1alpha1.ReasonLeftAlone, "%s", result.Message).For("after/"+s.ID))
			if result.Missed && !r.Hurried {
				r.status.Run.Shortfall = s.Title
			}
		case !result.Done && !late && !IsFinal(err):
			pause = &Pause{Watch: s.Watch, After: recheck, For: result.Message}
		}
	}
	return pause
}
