package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"time"

	"github.com/spf13/cobra"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

type waitFlags struct {
	wait, allSteps bool
	timeout        time.Duration
}

func (f *waitFlags) bind(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.wait, "wait", "w", false, "follow the plan to its end, and exit with its outcome")
	cmd.Flags().DurationVar(&f.timeout, "timeout", 0, "stop waiting after this long; the plan goes on (default: no limit)")
	bindAllSteps(cmd, &f.allSteps)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if f.timeout < 0 || cmd.Flags().Changed("timeout") && !f.wait {
			return errors.New("--timeout needs --wait, and cannot be negative")
		}
		return nil
	}
}

// limit returns a context that ends with the time-out or with Ctrl-C.
func (f *waitFlags) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	if f.timeout == 0 {
		return ctx, stop
	}
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	return ctx, func() {
		cancel()
		stop()
	}
}

// follow tells of a plan until it ends, and returns it as it ended.
func (f *waitFlags) follow(cmd *cobra.Command, c *cluster, output *format, rem *v1alpha1.Remediation) (*v1alpha1.Remediation, error) {
	ctx, cancel := f.limit(cmd.Context())
	defer cancel()
	s := newScreen(output.textStream(cmd))
	n := newNarrator(s, rem, f.allSteps, time.Now())
	err := n.listen(ctx, c.watch(ctx, rem))
	n.erase()

	rem = n.rem
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		s.item(yellow, "✗ ", "Timed out. The plan is still "+string(rem.Status.Phase)+": "+rem.Status.Message)
		err = exitTimedOut
	case errors.Is(err, context.Canceled):
		s.line(yellow, "\nNo longer following, but the plan goes on. To stop it: %s", c.command(rem.Namespace, "abort", rem.Spec.Release))
		err = exitInterrupted
	case errors.Is(err, errDeleted):
		s.item(red, "✗ ", "Remediation "+rem.Name+" was deleted, which ends its plan")
		err = exitAborted
	case err != nil:
		return nil, err
	default:
		n.conclude(c.hints)
	}
	if encodeErr := output.encode(cmd.OutOrStdout(), withKind(rem)); encodeErr != nil {
		return nil, encodeErr
	}
	return rem, err
}

// hasEnded counts a Blocked plan too, which may wait for ever, unless it is about to be aborted.
func hasEnded(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase.Finished() || rem.Status.Phase == v1alpha1.PhaseBlocked && !rem.Spec.Abort
}

func outcome(rem *v1alpha1.Remediation) error {
	switch rem.Status.Phase {
	case v1alpha1.PhaseSucceeded:
		return nil
	case v1alpha1.PhaseBlocked:
		return exitBlocked
	case v1alpha1.PhaseAborted:
		return exitAborted
	case v1alpha1.PhaseSuperseded:
		return exitSuperseded
	}
	return exitFailed
}
