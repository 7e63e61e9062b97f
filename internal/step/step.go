// Package step defines the steps that remedies are made of, and runs them.
package step

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Step looks at the cluster and makes one change. Both directions can be run again at any time.
type Step struct {
	// ID is unique in its plan, and is how a stored plan finds the step. It never changes once released.
	ID    string
	Title string
	// Reason is the reason of the event that reports the step.
	Reason string
	Do     Func
	// Undo is nil where there is nothing to put back. It must cope with a Do that got anywhere, or nowhere.
	Undo Func
	// After measures what comes of the step, and changes nothing. It holds up neither other steps nor Flux,
	// only the plan's end, and gives up once it is late.
	After Func
	Stage Stage
	// Unit names the steps that pass their point of no return together.
	// Steps without one pass it with the plan's first unit.
	Unit string
	// Commit marks that point. Such a step may fail only where it has not taken effect.
	Commit bool
	// Disrupts marks a step that users would notice. Like a commit, it begins only while the change is still wanted.
	Disrupts bool
	// Routine marks a check or a piece of housekeeping.
	Routine bool
	// Detail keeps the step's event out of the release's story. A Tally may stand for it there.
	Detail bool
	Tally  Tally
	// LeadsToStop marks the first step towards a stop of the application, at which a plan waits for its window.
	// BeginsStop is the ID of that step, on the one that makes the stop.
	LeadsToStop bool
	BeginsStop  string
	// Untouched reports that a step which has begun has stopped nothing yet, and so can still wait for the window.
	Untouched func() bool
	Limit     Limit
	// Watch lists what may end the step's waiting.
	Watch []kube.Ref
}

// Withdraws reports whether the step takes something away that only Helm's retry would replace.
func (s Step) Withdraws() bool { return s.Stage == Withdraw && s.Undo != nil }

// Tally is one event for all the steps of a plan that have the same Format, into which their Names go.
type Tally struct{ Format, Name string }

// Stage places a step in its plan. All that can be taken back comes before the first step that cannot.
type Stage int

// The stages, in order.
const (
	// Await comes before anything is changed.
	Await Stage = iota
	// Prepare is for work that the application does not notice.
	Prepare
	Replace
	CutOver
	// Withdraw is for what stays absent until Helm's retry, and is put back if that does not succeed.
	Withdraw
	// Delete is for what cannot be created again.
	Delete
	// Settle is for looking at the result.
	Settle
)

// Limit chooses how long a step may go without progress.
type Limit int

// The limits.
const (
	StepLimit Limit = iota
	// JobLimit is for steps that wait for a user's Job to end. Their undo has the usual limit.
	JobLimit
	// NoLimit is for waiting while nothing has been changed.
	NoLimit
)

// Func is one direction of a step. It never blocks: it returns Wait instead.
type Func func(context.Context, *Env) (Result, error)

// Result is how far a step has got.
type Result struct {
	Done bool
	// Message of a finished step becomes an event, so it states what is now true, whichever run made it so.
	Message string
	// Left marks a finished step that has left something as it found it.
	Left bool
	// Progressed restarts the time limit.
	Progressed bool
	// Grace is a time before which nothing can be expected. The limit counts from there.
	Grace time.Time
	// Again asks for another run after this long, for what no watch shows.
	Again time.Duration
	// Stuck is the reason to give, should the wait become a person's business.
	Stuck v1alpha1.StuckReason
	// Retreat is the ID of an earlier step of the unit. The unit is undone as far as that, and tried again.
	Retreat string
}

// Done ends a step with an event.
func Done(format string, args ...any) (Result, error) {
	return Result{Done: true, Message: fmt.Sprintf(format, args...)}, nil
}

// Skip ends a step that has nothing to tell.
func Skip() (Result, error) { return Result{Done: true}, nil }

// SkipUnless ends a step that has nothing to tell, unless there is an error.
func SkipUnless(err error) (Result, error) { return Result{Done: err == nil}, err }

// Leave ends a step that must not touch something, with a warning that the plan's outcome repeats.
func Leave(format string, args ...any) (Result, error) {
	return Result{Done: true, Left: true, Message: fmt.Sprintf(format, args...)}, nil
}

// Wait says what a step is waiting for.
func Wait(format string, args ...any) (Result, error) { return Waiting(format, args...), nil }

// Waiting is Wait for a result that has more to say.
func Waiting(format string, args ...any) Result {
	return Result{Message: "waiting for " + fmt.Sprintf(format, args...)}
}

// WaitForPod is Wait with a time limit that allows for the pod's grace period, if it is shutting down.
func WaitForPod(pod *corev1.Pod, format string, args ...any) (Result, error) {
	result := Waiting(format, args...)
	if pod != nil && pod.DeletionTimestamp != nil {
		result.Grace, result.Stuck = pod.DeletionTimestamp.Time, v1alpha1.StuckPodNotStopping
	}
	return result, nil
}

// Retreat gives way to something that would keep the application down.
func Retreat(to, format string, args ...any) (Result, error) {
	return Result{Retreat: to, Message: fmt.Sprintf(format, args...)}, nil
}

// Records returns the status of steps that have not begun.
func Records(steps ...Step) []v1alpha1.Step {
	records := make([]v1alpha1.Step, len(steps))
	for i, s := range steps {
		records[i] = v1alpha1.Step{ID: s.ID, Name: s.Title, Routine: s.Routine, State: v1alpha1.StepPending}
	}
	return records
}
