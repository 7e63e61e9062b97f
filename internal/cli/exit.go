package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/helm-remediator/helm-remediator/internal/plans"
)

// exitCode is an error that has been explained already.
type exitCode int

// The code 2 is not used, because a Go program that crashes exits with it, and a script must not take that for a verdict.
const (
	exitError       exitCode = 1
	exitRepairable  exitCode = 3
	exitBlocked     exitCode = 4
	exitFailed      exitCode = 5
	exitAborted     exitCode = 6
	exitSuperseded  exitCode = 7
	exitTimedOut    exitCode = 8
	exitTooLate     exitCode = 9
	exitInterrupted exitCode = 130
)

var outcomeCodes = map[plans.Outcome]exitCode{
	plans.Blocked: exitBlocked, plans.Failed: exitFailed, plans.Aborted: exitAborted, plans.Superseded: exitSuperseded, plans.TooLate: exitTooLate,
}

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// report prints an error that has not been explained, and returns the exit code.
func report(w io.Writer, err error) int {
	if err == nil {
		return 0
	}
	code := exitError
	if outcome, is := errors.AsType[plans.Outcome](err); is {
		code = outcomeCodes[outcome]
	} else if !errors.As(err, &code) {
		_, _ = fmt.Fprintln(w, "error:", printable(strings.TrimSpace(plans.Clarify(err).Error())))
	}
	return int(code)
}
