package step

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// Limits bound how long a step may go without progress.
type Limits struct {
	Step time.Duration
	// Job is for steps that wait for a user's Job to end.
	Job time.Duration
}

// Runner takes a plan's steps as far as they will go: forward, or back once Status.Run.Stop is set.
// All of its state is in Env.Status.
type Runner struct {
	Env    *Env
	Steps  []Step
	Limits Limits
	// Interrupted returns a reason to stop, or nil. It is asked before each run of a step.
	Interrupted func(context.Context) (*v1alpha1.Stop, error)
}

// Pause says when to run again.
type Pause struct {
	Watch []Watch
	After time.Duration
	// Stuck is set once a step that cannot be given up is past its time limit.
	Stuck bool
}

const (
	// look is how often a waiting step runs without news from a watch, for its time limit's sake.
	look          = 2 * time.Second
	afterError    = 500 * time.Millisecond
	afterConflict = 10 * time.Millisecond
)

// Run returns nil once no step is left. The caller saves the status.
func (r *Runner) Run(ctx context.Context) (*Pause, error) {
	r.align()
	for {
		if err := r.heed(ctx); err != nil {
			return nil, err
		}
		i, back := r.next()
		if i < 0 {
			return nil, nil
		}
		if pause, err := r.advance(ctx, i, back); pause != nil || err != nil {
			return pause, err
		}
	}
}

// align gives each step its record, by name.
func (r *Runner) align() {
	stored := r.Env.Status.Steps
	records := Records(r.Steps)
	for i := range records {
		if j := slices.IndexFunc(stored, func(s v1alpha1.Step) bool { return s.Name == records[i].Name }); j >= 0 {
			records[i] = stored[j]
		}
	}
	r.Env.Status.Steps = records
}

// Records returns the status of steps that have not begun.
func Records(steps []Step) []v1alpha1.Step {
	records := make([]v1alpha1.Step, len(steps))
	for i, s := range steps {
		records[i] = v1alpha1.Step{Name: s.Name, State: v1alpha1.StepPending}
	}
	return records
}

// record must be called again after each save, which replaces the status.
func (r *Runner) record(i int) *v1alpha1.Step { return &r.Env.Status.Steps[i] }

// committed reports whether a unit has reached its point of no return. "" stands for any unit.
func (r *Runner) committed(unit string) bool {
	for i, s := range r.Steps {
		state := r.record(i).State
		if s.Commit && (unit == "" || s.Unit == unit) && (state == v1alpha1.StepRunning || state == v1alpha1.StepDone) {
			return true
		}
	}
	return false
}

// heed stops the plan if it has been interrupted and can still go back.
func (r *Runner) heed(ctx context.Context) error {
	if r.Env.Status.Run.Stop != nil {
		return nil
	}
	stop, err := r.Interrupted(ctx)
	switch {
	case stop == nil || err != nil:
		return err
	case r.committed(""):
		return r.Env.Event(ctx, "forward", corev1.EventTypeWarning, v1alpha1.ReasonGoingForward,
			fmt.Sprintf("Going on although %s: the plan is past its point of no return", stop.Cause))
	}
	return r.stop(ctx, stop)
}

func (r *Runner) stop(ctx context.Context, stop *v1alpha1.Stop) error {
	r.Env.Status.Run.Stop = stop
	r.Env.Status.Progress = nil
	return r.Env.Save(ctx)
}

// next chooses the step to run, or -1. A stopped plan first puts back what it can, as something may be down,
// and then finishes the units that are past their point of no return.
func (r *Runner) next() (index int, back bool) {
	stopped := r.Env.Status.Run.Stop != nil
	if stopped {
		for i, s := range slices.Backward(r.Steps) {
			if state := r.record(i).State; state != v1alpha1.StepPending && state != v1alpha1.StepUndone && !r.committed(s.Unit) {
				return i, true
			}
		}
	}
	for i, s := range r.Steps {
		if r.record(i).State != v1alpha1.StepDone && (!stopped || r.committed(s.Unit)) {
			return i, false
		}
	}
	return -1, false
}

// advance runs one step once. It returns no pause if the plan can go on at once.
func (r *Runner) advance(ctx context.Context, i int, back bool) (*Pause, error) {
	s := r.Steps[i]
	run, during, after, reason := s.Do, v1alpha1.StepRunning, v1alpha1.StepDone, s.Reason
	if back {
		run, during, after, reason = s.Undo, v1alpha1.StepUndoing, v1alpha1.StepUndone, v1alpha1.ReasonPutBack
		if err := r.Env.Event(ctx, "back", corev1.EventTypeWarning, v1alpha1.ReasonPuttingBack,
			"Putting things back: "+r.Env.Status.Run.Stop.Cause); err != nil {
			return nil, err
		}
	}
	if run == nil {
		r.record(i).State = after
		return nil, nil
	}
	if r.record(i).State != during {
		now := metav1.NowMicro()
		*r.record(i) = v1alpha1.Step{Name: s.Name, State: during, StartedAt: &now, UpdatedAt: &now}
		r.Env.Status.Message = s.Name
		// Intent comes before the change. This also stores the end of the step before.
		if err := r.Env.Save(ctx); err != nil {
			return nil, err
		}
	}

	result, err := run(ctx, r.Env)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		result = Result{Message: Shorten(err.Error(), 700), Again: afterError}
		if apierrors.IsConflict(err) {
			result.Again = afterConflict
		}
	}
	record := r.record(i)
	record.Message = result.Message
	if result.Done || result.Progressed || record.UpdatedAt == nil {
		record.UpdatedAt = new(metav1.NowMicro())
	}
	if !result.Done {
		return r.wait(ctx, i, back, result, IsFinal(err))
	}
	if result.Message != "" {
		if err := r.Env.Event(ctx, string(after)+"/"+s.Name, corev1.EventTypeNormal, reason, result.Message); err != nil {
			return nil, err
		}
	}
	record.State = after
	return nil, nil
}

// wait handles a step that has not finished: the plan pauses, or stops if the step has failed and may be given up.
func (r *Runner) wait(ctx context.Context, i int, back bool, result Result, failed bool) (*Pause, error) {
	s, record := r.Steps[i], r.record(i)
	limit := r.Limits.Step
	if s.WaitsForJob {
		limit = r.Limits.Job
	}
	late := time.Since(record.UpdatedAt.Time) > limit
	cause := s.Name + ": " + result.Message
	if late && !failed {
		cause = fmt.Sprintf("%s: no progress in %s: %s", s.Name, limit, result.Message)
	}

	if !back && (failed || late) {
		// A commit step that has failed took no effect. One that is only late may have.
		if failed {
			record.State = v1alpha1.StepUndoing
		}
		if !r.committed(s.Unit) {
			record.UpdatedAt = new(metav1.NowMicro())
			return nil, r.stop(ctx, &v1alpha1.Stop{Phase: v1alpha1.PhaseFailed, Cause: cause})
		}
		record.State = v1alpha1.StepRunning
	}

	pause := &Pause{Watch: s.Watch, After: look, Stuck: failed || late}
	r.Env.Status.Message = s.Name + ": " + result.Message
	if back {
		r.Env.Status.Message = "Undo: " + r.Env.Status.Message
	}
	if !pause.Stuck {
		if result.Again > 0 {
			pause.After = result.Again
		}
		return pause, nil
	}
	return pause, r.Env.Event(ctx, fmt.Sprintf("stuck/%s/%s", record.State, s.Name), corev1.EventTypeWarning,
		v1alpha1.ReasonStuck, "Needs a person, and keeps trying: "+r.Env.Status.Message)
}
