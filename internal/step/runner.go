package step

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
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
	Env *Env
	// Frozen says which steps run, and in which order. Steps are those that this program knows for the plan.
	Frozen []v1alpha1.Step
	Steps  []Step
	Limits Limits
	// Gate, if set, is asked before the plan begins to disrupt anything.
	Gate Gate
	// Hurried has Follow take one last look, because something more urgent waits for the plan's end.
	Hurried bool

	*schedule
}

// Pause tells the caller when to call the runner again.
type Pause struct {
	Watch []kube.Ref
	After time.Duration
	// For says what Follow waits for.
	For string
	// Stuck is set once the plan can go neither on nor back. Status.Message says why, and StuckAt says at which step.
	Stuck   v1alpha1.StuckReason
	StuckAt string
}

const (
	// recheck is how often a waiting step runs even if no watch fires, so that its time limit is noticed.
	recheck    = 2 * time.Second
	afterError = 500 * time.Millisecond
	afterLag   = 10 * time.Millisecond
	// maxRetreats bounds how often a plan goes back to try again, since each try may stop the application in vain.
	maxRetreats = 5
)

// Run runs steps until one has to wait, and returns nil once no step is left. The caller saves the status.
func (r *Runner) Run(ctx context.Context) (*Pause, error) {
	if err := r.Env.Notes.Err(); err != nil {
		return r.halt(v1alpha1.StuckPlanUnreadable, err), nil
	}
	defer r.Env.Notes.Store(r.Env.Status.Run)
	var err error
	if r.schedule, err = newSchedule(r.Frozen, r.Steps, r.Env.Status); err != nil {
		return r.halt(v1alpha1.StuckUnknownStep, err), nil
	}
	if i := slices.Index(r.known, false); i >= 0 {
		unknown := fmt.Errorf("this version of the controller does not know the step %q", r.record(i).Name)
		if r.committed("") {
			return r.halt(v1alpha1.StuckUnknownStep, unknown), nil
		}
		if err := r.stop(ctx, &v1alpha1.Stop{Phase: v1alpha1.PhaseFailed, Cause: unknown.Error()}); err != nil {
			return nil, err
		}
	}
	for {
		if err := r.stopIfInterrupted(ctx); err != nil {
			return nil, err
		}
		i, back := r.next()
		if i < 0 {
			return nil, nil
		}
		if pause, err := r.advance(ctx, i, back); err != nil {
			return nil, err
		} else if pause != nil {
			r.follow(ctx, false)
			return pause, nil
		}
	}
}

// halt reports the plan as stuck without running any step.
func (r *Runner) halt(reason v1alpha1.StuckReason, why error) *Pause {
	r.Env.Status.Message = "Cannot go on: " + why.Error()
	return &Pause{After: recheck, Stuck: reason}
}

// stopIfInterrupted stops the plan if it has been interrupted and can still go back.
func (r *Runner) stopIfInterrupted(ctx context.Context) error {
	if r.status.Run.Stop != nil {
		return nil
	}
	stop, err := r.Env.Interrupted(ctx)
	switch {
	case stop == nil || err != nil:
		return err
	case r.committed("") && !r.isAtDispensableStep():
		r.Env.Emit(ctx, event.Warning(v1alpha1.ReasonGoingForward,
			"Going on although %s: the plan is past its point of no return", stop.Cause).For("forward"))
		return nil
	}
	return r.stop(ctx, stop)
}

func (r *Runner) isAtDispensableStep() bool {
	i, _ := r.next()
	return i >= 0 && r.steps[i].Dispensable && (r.steps[i].Effect != Commit || r.record(i).State != v1alpha1.StepRunning)
}

func (r *Runner) stop(ctx context.Context, stop *v1alpha1.Stop) error {
	if r.status.Run.Stop == nil && stop.SetsAside() {
		r.setAside()
		stop.DisruptedAt = r.disruptedAt()
	}
	r.status.Run.Stop, r.status.Progress = cmp.Or(r.status.Run.Stop, stop), nil
	return r.Env.Save(ctx)
}

// advance runs one step once. It returns no pause if the plan can go on at once.
func (r *Runner) advance(ctx context.Context, i int, back bool) (*Pause, error) {
	s := r.steps[i]
	run, during, after := s.Do, v1alpha1.StepRunning, v1alpha1.StepDone
	if back {
		run, during, after = s.Undo, v1alpha1.StepUndoing, v1alpha1.StepUndone
		r.reportGoingBack(ctx)
	}
	if run == nil {
		r.record(i).State, r.record(i).Kept = after, false
		return nil, nil
	}
	if !back && (r.record(i).State != during || s.Window.Role == BeginsStop && s.Window.NothingStopped != nil && s.Window.NothingStopped()) {
		if open, pause, err := r.passGate(ctx, i); !open {
			return pause, err
		}
	}
	if r.record(i).State != during {
		if !back && s.Effect != Harmless && r.mayBeLeftOut(s.Unit) {
			if wanted, pause, err := r.stillWanted(ctx, i); !wanted {
				return pause, err
			}
		}
		r.reset(i, during)
		r.record(i).StartedAt, r.record(i).UpdatedAt, r.status.Message = r.now(), r.now(), r.record(i).Name
		// The intent is stored before the change is made. This save also stores the end of the previous step.
		if err := r.Env.Save(ctx); err != nil {
			return nil, err
		}
	}

	if r.Env.Late, r.Env.Patience = r.late(i), 0; !back {
		r.Env.Patience = r.patience(i)
	}
	result, err := run(ctx, r.Env)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if !back {
		result, err = r.inTime(i, result, err)
	}
	if err != nil {
		result = afterFailure(err)
	}
	record := r.record(i)
	record.Message = result.Message
	switch {
	case result.Done || result.Progressed:
		record.UpdatedAt = r.now()
	case result.Grace.After(record.UpdatedAt.Time):
		record.UpdatedAt = new(metav1.NewMicroTime(result.Grace))
	case err == nil && result.Grace.IsZero() && record.UpdatedAt.After(r.Env.Now()):
		// The pod has gone before its grace period ended, so the time limit counts from now.
		record.UpdatedAt = r.now()
	}
	switch {
	case result.Retreat != "" && !back && !r.committed(s.Unit):
		return nil, r.retreat(ctx, result)
	case !result.Done:
		return r.wait(ctx, i, back, result, IsFinal(err))
	}
	record.State, record.Left = after, result.Left
	r.report(ctx, i, back)
	return nil, nil
}

func afterFailure(err error) Result {
	result := Result{Message: kube.Shorten(err.Error(), 700), Again: afterError, Stuck: StuckReason(err)}
	if apierrors.IsConflict(err) || errors.As(err, &lag{}) {
		result.Again = afterLag
	}
	return result
}

// stillWanted keeps a step from beginning if Flux would no longer attempt the upgrade.
// Its record stays Pending, since a Commit step that has begun would count as having taken effect.
func (r *Runner) stillWanted(ctx context.Context, i int) (bool, *Pause, error) {
	stop, err := r.Env.Outdated(ctx, r.committed(""))
	if stop == nil && err == nil {
		return true, nil, nil
	}
	if ctx.Err() != nil {
		return false, nil, ctx.Err()
	}
	if err != nil {
		r.status.Message = r.record(i).Name + ": cannot tell whether the change is still wanted: " + kube.Shorten(err.Error(), 500)
		switch result, err := r.inTime(i, Result{Message: r.status.Message, Again: afterError}, nil); {
		case result.Retreat != "":
			return false, nil, r.retreat(ctx, result)
		case err != nil:
			r.status.Message = err.Error()
		case !r.late(i):
			return false, &Pause{After: result.Again}, nil
		}
		stop = &v1alpha1.Stop{Phase: v1alpha1.PhaseFailed, Cause: r.status.Message}
	}
	return false, nil, r.stop(ctx, stop)
}

func (r *Runner) retreat(ctx context.Context, result Result) error {
	run := r.status.Run
	if run.Retreats >= maxRetreats || r.index(result.Retreat) < 0 {
		return r.stop(ctx, &v1alpha1.Stop{
			Phase: v1alpha1.PhaseFailed, Cause: fmt.Sprintf("%s, and the plan has already gone back to try again %d times", result.Message, run.Retreats),
		})
	}
	run.Retreat, r.status.Progress = &v1alpha1.Retreat{To: result.Retreat, Cause: result.Message}, nil
	run.Retreats++
	return r.Env.Save(ctx)
}

// wait handles a step that has not finished. The plan pauses, or it stops if the step has failed and can be undone.
func (r *Runner) wait(ctx context.Context, i int, back bool, result Result, failed bool) (*Pause, error) {
	s, record := r.steps[i], r.record(i)
	late := r.late(i)
	r.status.Message = record.Name + ": " + result.Message

	if !back && (failed || late) {
		cause := r.status.Message
		// A Commit step that has failed has taken no effect, but one that is only late may have.
		if failed {
			record.State = v1alpha1.StepUndoing
		} else {
			cause = fmt.Sprintf("%s: no progress in %s: %s", record.Name, r.limit(i), result.Message)
		}
		if !r.committed(s.Unit) {
			record.UpdatedAt = r.now()
			return nil, r.stop(ctx, &v1alpha1.Stop{Phase: v1alpha1.PhaseFailed, Cause: cause})
		}
		record.State = v1alpha1.StepRunning
	}

	otherwise := v1alpha1.StuckCannotFinish
	if back {
		r.status.Message, otherwise = "Undo: "+r.status.Message, v1alpha1.StuckCannotPutBack
	}
	if failed || late {
		return &Pause{Watch: s.Watch, After: recheck, Stuck: cmp.Or(result.Stuck, otherwise), StuckAt: r.key(i)}, nil
	}
	return &Pause{Watch: s.Watch, After: cmp.Or(result.Again, recheck)}, nil
}

func (r *Runner) limit(i int) time.Duration {
	if r.steps[i].Limit == JobLimit && r.record(i).State != v1alpha1.StepUndoing {
		return r.Limits.Job
	}
	return r.Limits.Step
}

func (r *Runner) late(i int) bool {
	record := r.record(i)
	record.UpdatedAt = cmp.Or(record.UpdatedAt, r.now())
	unlimited := r.steps[i].Limit == NoLimit && record.State != v1alpha1.StepUndoing
	return !unlimited && r.Env.Since(record.UpdatedAt.Time) > r.limit(i)
}

// now returns the time with the precision that the status stores.
func (r *Runner) now() *metav1.MicroTime {
	return new(metav1.NewMicroTime(r.Env.Now().Truncate(time.Microsecond)))
}
