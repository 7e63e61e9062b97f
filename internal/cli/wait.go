package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// pollEvery is how often a command looks for a Remediation that the controller is about to write.
const pollEvery = 200 * time.Millisecond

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
		s.line(yellow, "\nNo longer following, but the plan goes on. To stop it: %s", c.onPlan("abort", releaseOf(rem), rem.Status.PlanID))
		err = exitInterrupted
	case errors.Is(err, errDeleted):
		s.item(red, "✗ ", "Remediation "+rem.Name+" was deleted, which ends its plan")
		err = exitAborted
	case err != nil:
		return nil, err
	default:
		n.conclude(c.hints)
		if rem.Status.Phase == v1alpha1.PhaseSuperseded {
			c.tellSuccessor(ctx, s, rem)
		}
	}
	if encodeErr := output.encode(cmd.OutOrStdout(), withKind(rem)); encodeErr != nil {
		return nil, encodeErr
	}
	return rem, err
}

func releaseOf(rem *v1alpha1.Remediation) client.ObjectKey {
	return client.ObjectKey{Namespace: rem.Namespace, Name: rem.Spec.Release}
}

// successorPatience is how long the controller may take over the plan that replaces another.
var successorPatience = 15 * time.Second

// tellSuccessor names the plan that has taken the place of a Superseded one, if there is any.
func (c *cluster) tellSuccessor(ctx context.Context, s *screen, old *v1alpha1.Remediation) {
	_ = wait.PollUntilContextTimeout(ctx, pollEvery, successorPatience, true, func(ctx context.Context) (bool, error) {
		of, err := c.reread(ctx, releaseOf(old))
		if err != nil {
			return false, err
		}
		next := of.Current()
		if !of.IsOpen(next) || next.UID == old.UID || next.Status.Phase == "" || next.Status.Phase.Finished() {
			return of.Release == nil || !of.IsFailing() && policy.RestoreRequest(of.Release) == "", nil
		}
		s.heading("Plan %s has taken the place of plan %s, and is %s.", next.Status.PlanID, old.Status.PlanID, phaseOf(next))
		if of.needsApproval(next) {
			s.line(plain, "It needs an approval of its own. To see it and approve it:\n  %s", c.onPlan("approve", of.key, next.Status.PlanID, "--wait"))
		}
		return true, nil
	})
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
