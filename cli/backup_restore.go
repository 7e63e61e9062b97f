package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/controller/policy"
)

// planPatience is how long the controller may take over a restore's plan.
var planPatience = time.Minute

func newRestoreCommand(dial dialer) *cobra.Command {
	var b backupCommand
	var flags waitFlags
	cmd := &cobra.Command{
		Use: "restore BACKUP", Short: "Give a claim the data of one of its backups", Args: oneBackup,
		Long: `Restore has the controller plan a migration whose data comes from a backup claim, shows the plan, and asks.
The backup is copied to a new volume and verified while the application runs, which then restarts on it.
The backup is not changed, and the claim's present data stays in a new backup claim.

Its exit codes are those of approve.`,
		Example: "  helm-remediator backup restore data-backup-c41f09e2b7d3 -n flux-system --wait",
		RunE: func(cmd *cobra.Command, args []string) error {
			c, found, of, err := b.find(cmd, args[0])
			if err != nil {
				return err
			}
			return c.restore(cmd, &approveCommand{output: b.output, wait: flags, yes: b.yes}, found, of)
		},
	}
	b.bind(cmd, dial)
	bindYes(cmd, &b.yes)
	flags.bind(cmd)
	return cmd
}

func (c *cluster) restore(cmd *cobra.Command, a *approveCommand, b backup, of *subject) error {
	backup := b.key().String()
	switch {
	case of.Release == nil:
		return fmt.Errorf("no HelmRelease has claim %s any more. To copy the files by hand, see docs/backups.md", b.Claim)
	case of.Running() != nil:
		return fmt.Errorf("plan %s of HelmRelease %s is running: wait for its end, or abort it", of.Running().Status.PlanID, of.key)
	case cmp.Or(policy.RestoreRequest(of.Release), backup) != backup:
		return fmt.Errorf("a restore of %s has been asked for. To drop that: %s", policy.RestoreRequest(of.Release), c.command(of.key.Namespace, "abort", of.key.Name))
	}
	// A request that was left behind would stand in front of the release's other plans.
	parent := cmd.Context()
	ctx, stop := signal.NotifyContext(parent, os.Interrupt)
	cmd.SetContext(ctx)
	s := newScreen(a.output.textStream(cmd))
	rem, err := c.askForRestore(ctx, of, backup)
	if err == nil {
		of.named = rem
		rem, err = a.review(cmd, c, s, of)
	}
	stop()
	if cmd.SetContext(parent); err != nil {
		return errors.Join(err, c.annotate(parent, of.Release, map[string]any{v1alpha1.RestoreAnnotation: nil}))
	}
	return a.conclude(cmd, c, s, rem)
}

func (c *cluster) askForRestore(ctx context.Context, of *subject, backup string) (rem *v1alpha1.Remediation, err error) {
	request := map[string]any{v1alpha1.RestoreAnnotation: backup}
	// An earlier restore of this backup had the same ID, and its approval would start this one before it is shown.
	for _, key := range policy.ApprovalsByHand(of.Release) {
		if !slices.ContainsFunc(of.Remediations, func(rem *v1alpha1.Remediation) bool {
			return rem.Status.Restore == "" && rem.Status.PlanID == of.Release.Annotations[key]
		}) {
			request[key] = nil
		}
	}
	if err := c.annotate(ctx, of.Release, request); err != nil {
		return nil, err
	}
	err = wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, planPatience, true, func(ctx context.Context) (_ bool, err error) {
		of.Remediations, err = controller.Remediations(ctx, c.Client, of.key)
		for _, one := range slices.Backward(of.Remediations) {
			if one.Status.Restore == backup && of.IsOpen(one) {
				rem = one
				return true, nil
			}
		}
		return false, err
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the controller has made no plan in %s. Is it running, and as new as this program?", planPatience)
	}
	return rem, err
}
