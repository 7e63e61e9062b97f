package cli

import (
	"github.com/spf13/cobra"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/plans"
)

func newAbortCommand(dial dialer) *cobra.Command {
	a := planFlags{commonFlags: &commonFlags{}}
	cmd := &cobra.Command{
		Use:   "abort RELEASE",
		Short: "Stop a release's plan, and undo its changes",
		Long: `Abort stops a HelmRelease's plan, whether it runs or waits. The controller then undoes the plan's changes.

A plan that has passed its point of no return runs to its end instead. It passes that point when it
switches a claim to its new volume, expands a StatefulSet's claim or deletes an unbound one,
deletes a Job, a Pod or a hook, or asks Flux to retry.

Exit codes:
  0    the abort was requested; with --wait, all changes were undone
  1    error
  5    the plan failed
  6    the Remediation was deleted
  7    another plan has replaced it
  8    --timeout has passed
  9    it was too late to undo all changes
  130  interrupted`,
		Example: `  helm-remediator abort harbor -n flux-system --wait`,
		Args:    oneRelease,
		RunE: a.connected(new(defaultSettings()), func(cmd *cobra.Command, c *cluster, args []string) error {
			of, planID, err := a.lookUp(cmd.Context(), c, args[0])
			if err != nil {
				return err
			}
			rem, err := c.plans.Abort(cmd.Context(), of, planID)
			if err != nil {
				return err
			}
			s := a.output.screen(cmd)
			s.item(green, "✔ ", "Asked the controller to abort plan "+rem.Status.PlanID)
			return a.conclude(cmd, c, s, rem, plans.OutcomeOfAbort)
		}),
	}
	a.commonFlags.bind(cmd, dial)
	a.bind(cmd, "abort the plan only if it has this ID")
	cmd.ValidArgsFunction = a.completeWithPlan(v1alpha1.PhaseRunning, v1alpha1.PhaseAwaitingApproval, v1alpha1.PhaseBlocked)
	return cmd
}
