package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"
)

// exitCode is an error that has been explained already.
type exitCode int

// 2 is left out: a Go program that crashes exits with it, which a script must not take for a verdict.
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

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// report prints an error that has not been explained, and returns the exit code.
func report(w io.Writer, err error) int {
	if err == nil {
		return 0
	}
	code := exitError
	if !errors.As(err, &code) {
		_, _ = fmt.Fprintln(w, "error:", printable(strings.TrimSpace(clarify(err).Error())))
	}
	return int(code)
}
