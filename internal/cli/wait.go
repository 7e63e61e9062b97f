package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"time"

	"github.com/spf13/cobra"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

type waitFlags struct {
	wait, allSteps bool
	timeout        time.Duration
}

func (f *waitFlags) bind(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.wait, "wait", "w", false, "follow the plan until it ends; the exit code says how it ended")
	cmd.Flags().DurationVar(&f.timeout, "timeout", 0, "stop waiting after this long, which does not stop the plan (default: no limit)")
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

// follow reports on a plan until it ends, and returns the outcome that the last argument gives for that end.
func (f *waitFlags) follow(cmd *cobra.Command, c *cluster, output *format, rem *v1alpha1.Remediation, outcome func(*v1alpha1.Remediation) error) error {
	ctx, cancel := f.limit(cmd.Context())
	defer cancel()
	s, updates := output.screen(cmd), make(chan plans.Update)
	n := newNarrator(s, rem, f.allSteps, time.Now())
	go c.plans.Watch(ctx, rem, updates)
	err := n.listen(ctx, updates)
	n.erase()

	switch last := n.rem; {
	case errors.Is(err, context.DeadlineExceeded):
		s.item(yellow, "✗ ", "Timed out. The plan is still "+string(last.Status.Phase)+": "+last.Status.Message)
		err = exitTimedOut
	case errors.Is(err, context.Canceled):
		s.line(yellow, "\nThis command has stopped following the plan, but the plan goes on. To stop it: %s", c.onPlan("abort", plans.ReleaseOf(rem), rem.Status.PlanID))
		err = exitInterrupted
	case errors.Is(err, plans.ErrDeleted):
		s.item(red, "✗ ", "Remediation "+rem.Name+" was deleted, which ends its plan")
		err = plans.Aborted
	case err != nil:
		return err
	default:
		c.writeEnd(ctx, s, last, policy.HasEnded(rem))
		err = outcome(last)
	}
	return cmp.Or(output.encode(cmd.OutOrStdout(), withKind(n.rem)), err)
}

// writeEnd says how a plan has ended. If it had ended before this command began, its message may no longer be true.
func (c *cluster) writeEnd(ctx context.Context, s *screen, rem *v1alpha1.Remediation, endedEarlier bool) {
	status, key := &rem.Status, plans.ReleaseOf(rem)
	mark, st, text := "✗ ", red, status.Message
	if status.Phase == v1alpha1.PhaseSucceeded || status.Phase == v1alpha1.PhaseAborted && rem.Spec.Abort {
		mark, st = "✔ ", phaseStyle(status.Phase)
	}
	if endedEarlier && status.Phase == v1alpha1.PhaseSucceeded {
		text = describeSuccess(rem)
	}
	s.item(st, mark, fmt.Sprintf("%s: %s", status.Phase, text))
	if endedEarlier {
		s.line(plain, "The plan had already ended. To see the release as it is now: %s", c.status(key))
	} else if status.Phase != v1alpha1.PhaseSucceeded {
		s.line(plain, "For what to do next: %s", c.status(key))
	}
	if status.Phase != v1alpha1.PhaseSuperseded {
		return
	}
	if of := c.plans.AwaitSuccessor(ctx, rem); of != nil {
		next := of.Current()
		s.heading("Plan %s has taken the place of plan %s, and is %s.", next.Status.PlanID, status.PlanID, phaseOf(next))
		if of.NeedsApproval(next) {
			s.line(plain, "It needs an approval of its own. To see it and approve it:\n  %s", c.onPlan("approve", key, next.Status.PlanID, "--wait"))
		}
	}
}
