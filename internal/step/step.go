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

// Step looks at the cluster and makes one change. Do and Undo can each be run again at any time.
type Step struct {
	// ID is unique in its plan, and a stored plan finds the step by it. It never changes once it is released.
	ID    string
	Title string

	Do Func
	// Undo is nil if there is nothing to put back. It must cope with a Do that got part of the way, or nowhere.
	Undo Func
	// After measures the step's outcome, such as downtime, and makes no lasting change. It delays the plan's end, but
	// neither other steps nor Flux, and it gives up at the time limit.
	After Func

	Stage Stage
	// Unit names the steps that pass their point of no return together.
	// Steps without a unit pass it with the plan's first unit.
	Unit   string
	Effect Effect
	// Dispensable is set if no earlier step leaves anything half done without this one. The plan can then still be stopped here.
	Dispensable bool
	Window      Window
	Report      Report
	Keep        Keep

	Limit Limit
	// Deadline may be nil. It also bounds the wait that comes before a step that is not Harmless.
	Deadline Deadline
	// Overdue gives the result of a step that has missed its Deadline.
	Overdue func(cause string) (Result, error)
	// Watch lists the objects whose changes may end the step's waiting.
	Watch []kube.Ref
}

// Withdraws reports whether the step takes something away that only Helm's retry would replace.
func (s Step) Withdraws() bool { return s.Stage == Withdraw && s.Undo != nil }

// Effect says how serious a step's change is. A step that is not Harmless begins only while the upgrade is still wanted.
type Effect int

const (
	// Harmless is for a step that users do not notice, or that follows a disruption and must not wait.
	Harmless Effect = iota
	// Disruptive is for a step that users would notice, and that can be undone.
	Disruptive
	// Commit is for the point of no return of the step's unit. Such a step may fail only if it has not taken effect.
	Commit
)

// Window says how a step relates to the release's maintenance window.
type Window struct {
	Role WindowRole
	// NothingStopped reports that a BeginsStop step has begun but has stopped nothing yet, so it can still wait.
	NothingStopped func() bool
}

// WindowRole is a step's part in a stop of the application.
type WindowRole int

const (
	// Anytime is for a step that waits for the window only if it is the plan's first after the stage Prepare.
	Anytime WindowRole = iota
	// PreparesStop is for the first step towards a stop. The plan waits there for the window to open.
	PreparesStop
	// BeginsStop is for the step that stops the application. If the window has closed by then,
	// the unit goes back to its PreparesStop step.
	BeginsStop
)

// Report says how users hear of a step.
type Report struct {
	// Reason is the reason of the step's event.
	Reason     string
	Visibility Visibility
	// Summary stands in for the event of a step that is Listed or Hidden.
	Summary Summary
}

// Visibility says whether users see a step by default: in the plan's list of steps, and in the HelmRelease's events.
type Visibility int

const (
	// Prominent is for a step that shows in both.
	Prominent Visibility = iota
	// Listed is for a step that shows only in the list.
	Listed
	// Routine is for a check or a piece of housekeeping that shows only in the events, if it has one.
	Routine
	// Hidden is for housekeeping that shows in neither.
	Hidden
)

func (v Visibility) inList() bool   { return v == Prominent || v == Listed }
func (v Visibility) inEvents() bool { return v == Prominent || v == Routine }

// Summary is one event for all the steps of a plan that have the same Format. Their Names are put into that format.
type Summary struct{ Format, Name string }

// Stage places a step in its plan. All that can be taken back comes before the first step that cannot.
type Stage int

// The stages run in this order.
const (
	// Await comes before anything is changed.
	Await Stage = iota
	// Prepare is for work that the application does not notice.
	Prepare
	Replace
	CutOver
	// Withdraw is for deleting an object that stays absent until Helm's retry, and is put back if the retry fails.
	Withdraw
	// Delete is for deleting an object that we cannot create again.
	Delete
	// Settle is for checking the result.
	Settle
)

// Limit chooses how long a step may go without progress.
type Limit int

// A step has StepLimit unless it asks for another limit.
const (
	StepLimit Limit = iota
	// JobLimit is for steps that wait for a user's Job to end. Their undo has the usual limit.
	JobLimit
	// NoLimit is for waiting while nothing has been changed.
	NoLimit
)

// Func is a step's Do, Undo or After. It never blocks, and returns Wait instead.
type Func func(context.Context, *Env) (Result, error)

// Result is how far a step has got.
type Result struct {
	Done bool
	// Message becomes an event when the step finishes. It states what is now true, since an earlier run may have made the change.
	Message string
	// Left marks a finished step that had to leave something as it found it.
	Left bool
	// Missed goes with Left in a result of After. It says that the step's change has not taken effect, which fails the plan.
	Missed bool
	// Progressed restarts the time limit.
	Progressed bool
	// Grace is a time before which no progress can be expected. The time limit counts from there.
	Grace time.Time
	// Again asks for another run after this long. It is for changes that no watch would show.
	Again time.Duration
	// Stuck is the reason to show if the wait lasts so long that a person must step in.
	Stuck v1alpha1.StuckReason
	// Retreat is the ID of an earlier step of the unit. The unit is undone as far as that, and tried again.
	Retreat string
}

// Done ends a step with an event.
func Done(format string, args ...any) (Result, error) {
	return Result{Done: true, Message: fmt.Sprintf(format, args...)}, nil
}

// Skip ends a step without an event.
func Skip() (Result, error) { return Result{Done: true}, nil }

// SkipUnless ends a step without an event, unless there is an error.
func SkipUnless(err error) (Result, error) { return Result{Done: err == nil}, err }

// Leave ends a step that must not touch something. It writes a warning, which the plan's last message repeats.
func Leave(format string, args ...any) (Result, error) {
	return Result{Done: true, Left: true, Message: fmt.Sprintf(format, args...)}, nil
}

// Wait says what a step is waiting for.
func Wait(format string, args ...any) (Result, error) { return Waiting(format, args...), nil }

// Waiting is Wait for a caller that sets further fields of the result.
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

// Retreat sends the unit back to an earlier step, when something else would otherwise keep the application down.
func Retreat(to, format string, args ...any) (Result, error) {
	return Result{Retreat: to, Message: fmt.Sprintf(format, args...)}, nil
}

// Records returns the status of steps that have not begun.
func Records(steps ...Step) []v1alpha1.Step {
	records := make([]v1alpha1.Step, len(steps))
	for i, s := range steps {
		records[i] = v1alpha1.Step{ID: s.ID, Name: s.Title, Routine: !s.Report.Visibility.inList(), State: v1alpha1.StepPending}
	}
	return records
}
