// Package step defines the steps that remedies are made of, and runs them.
package step

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Step looks at the cluster and makes one change. Both directions can be run again at any time.
type Step struct {
	// Name is unique in its plan, and is how a stored plan finds its progress.
	Name string
	// Reason is the reason of the event that reports the step.
	Reason string
	Do     Func
	// Undo is nil where there is nothing to put back. It must cope with a Do that got anywhere, or nowhere.
	Undo Func
	// Unit names the steps that pass their point of no return together.
	// Steps without one pass it with the plan's first unit.
	Unit string
	// Commit marks that point. Such a step may fail only where it has not taken effect.
	Commit bool
	// WaitsForJob gives the step the time limit for users' Jobs.
	WaitsForJob bool
	// Watch lists what may end the step's waiting.
	Watch []Watch
}

// Func is one direction of a step. It never blocks: it returns Wait instead.
type Func func(context.Context, *Env) (Result, error)

// Watch selects objects of one resource: all in a namespace, or one by name.
type Watch struct {
	Resource        schema.GroupVersionResource
	Namespace, Name string
}

// Result is how far a step has got.
type Result struct {
	Done bool
	// Message of a finished step becomes an event, so it states what is now true, whichever run made it so.
	Message string
	// Progressed restarts the time limit.
	Progressed bool
	// Again asks for another run after this long, for what no watch shows.
	Again time.Duration
}

// Done ends a step with an event.
func Done(format string, args ...any) (Result, error) {
	return Result{Done: true, Message: fmt.Sprintf(format, args...)}, nil
}

// Skip ends a step that has nothing to tell.
func Skip() (Result, error) { return Result{Done: true}, nil }

// Wait says what a step is waiting for.
func Wait(format string, args ...any) (Result, error) {
	return Result{Message: "waiting for " + fmt.Sprintf(format, args...)}, nil
}

type failure struct{ error }

// Failf returns an error that trying again would not cure.
func Failf(format string, args ...any) error { return failure{fmt.Errorf(format, args...)} }

// Unsure makes an error one to try again, whatever it was. A commit step that cannot look does not know
// whether it has taken effect, and so must not fail.
func Unsure(err error) error { return errors.New(err.Error()) }

// IsFinal reports whether trying again would not cure err.
func IsFinal(err error) bool {
	return errors.As(err, &failure{}) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) ||
		apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err) || IsDenial(err)
}

// IsDenial reports whether an admission webhook or policy refused the request. They choose their own status codes.
func IsDenial(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return false
	}
	text := status.Status().Message
	return strings.HasPrefix(text, "admission webhook ") || strings.Contains(text, "ValidatingAdmissionPolicy '")
}

// Redact hides the server's words about a Secret, which may quote its values, and shortens them for other kinds.
func Redact(kind string, err error) error {
	var known apierrors.APIStatus
	if !errors.As(err, &known) {
		return err
	}
	status := known.Status()
	denial := IsDenial(err)
	switch {
	case kind != "Secret":
		status.Message = Shorten(status.Message, 400)
	case denial:
		status.Message = "admission webhook or policy denied the request"
	case apierrors.IsForbidden(err) && strings.Contains(status.Message, " cannot "):
		// RBAC's answer names only the user, the verb and the object.
	default:
		status.Message = fmt.Sprintf("the API server answered %d %s", status.Code, status.Reason)
		if status.Details != nil {
			for _, cause := range status.Details.Causes {
				status.Message += fmt.Sprintf("; %s: %s", cause.Field, cause.Type)
			}
		}
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// Shorten puts text on one line of at most limit bytes, by leaving out its middle.
func Shorten(text string, limit int) string {
	text = strings.Join(strings.Fields(text), " ")
	if len(text) <= limit {
		return text
	}
	const gap = " ... "
	head := (limit - len(gap)) * 2 / 3
	tail := limit - len(gap) - head
	return strings.ToValidUTF8(text[:head]+gap+text[len(text)-tail:], "")
}
