package step

import (
	"cmp"
	"fmt"
	"time"
)

// Deadline returns when a step that keeps the application down has to stop waiting, or nil if it may wait.
// It is not asked once the step's unit has passed its point of no return.
type Deadline func(*Env) *Due

// Due is a deadline as it stands now.
type Due struct {
	Left time.Duration
	// Missed says what has gone wrong if a step still waits by then.
	Missed string
}

// deadlineRecheck is how soon a deadline that has moved closer is noticed.
const deadlineRecheck = time.Second

func (r *Runner) due(i int) *Due {
	if s := r.steps[i]; s.Deadline != nil && !r.committed(s.Unit) {
		return s.Deadline(r.Env)
	}
	return nil
}

// patience returns how long a step may wait for one answer, or zero.
func (r *Runner) patience(i int) time.Duration {
	if due := r.due(i); due != nil {
		return max(due.Left, deadlineRecheck)
	}
	return 0
}

// inTime holds a step's wait to its deadline. A step that need not wait is never held up, since going on is then as quick as going back.
func (r *Runner) inTime(i int, result Result, err error) (Result, error) {
	if result.Done || result.Retreat != "" || IsFinal(err) {
		return result, err
	}
	due, waiting := r.due(i), result.Message
	switch {
	case due == nil:
		return result, err
	case due.Left > 0:
		result.Again = min(cmp.Or(result.Again, deadlineRecheck), due.Left)
		return result, err
	case err != nil:
		waiting = err.Error()
	}
	return r.steps[i].Overdue(fmt.Sprintf("%s (%s)", due.Missed, waiting))
}
