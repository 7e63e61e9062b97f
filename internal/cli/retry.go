package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

type retryCommand struct{ approveCommand }

func newRetryCommand(dial dialer) *cobra.Command {
	a := retryCommand{approveCommand{planFlags: planFlags{commonFlags: &commonFlags{}}}}
	cmd := &cobra.Command{
		Use:   "retry RELEASE",
		Short: "Make another attempt after a plan has failed or was aborted",
		Long: `Retry shows how a HelmRelease's last plan has ended, and asks you. If you say yes, the controller makes a new plan.
The new plan starts if it does no more than the one that you were shown, or if standing consent covers it.
Any other plan needs an approval of its own. The failed plan's Remediation and its snapshots stay.

For a Blocked plan, retry has the controller look again at once. Run it when you have removed the cause.

Exit codes:
  0    the new plan is allowed; with --wait, it has succeeded
  1    error, you said no, or no object blocks the release any more
  4    the new plan is blocked
  5    the new plan failed
  6    the new plan was aborted
  7    the new plan is a different one, and needs an approval
  8    --timeout has passed
  130  interrupted`,
		Example: `  helm-remediator retry harbor -n flux-system --wait
  helm-remediator retry harbor --plan c41f09e2b7d3 -n flux-system --yes`,
		Args: oneRelease,
		RunE: a.connected(new(defaultSettings()), func(cmd *cobra.Command, c *cluster, args []string) error {
			of, planID, err := a.lookUp(cmd.Context(), c, args[0])
			if err != nil {
				return err
			}
			return a.retry(cmd, c, of, planID)
		}),
	}
	a.commonFlags.bind(cmd, dial)
	a.bind(cmd, "retry only if the plan that has failed, was aborted or is blocked has this ID")
	a.bindYes(cmd)
	cmd.ValidArgsFunction = a.completeWithPlan(v1alpha1.PhaseFailed, v1alpha1.PhaseAborted, v1alpha1.PhaseBlocked)
	return cmd
}

func (a *retryCommand) retry(cmd *cobra.Command, c *cluster, of *plans.Subject, planID string) error {
	pinned := planID != "" || of.Named != nil
	if err := of.ChooseForRetry(planID); err != nil {
		return err
	}
	s, old := a.output.screen(cmd), of.Chosen()
	// A look at a Blocked plan permits nothing that the controller would not do by itself.
	blocked := old.Status.Phase == v1alpha1.PhaseBlocked && !policy.HasAbortMarkFor(of.Release, &old.Status.Plan)
	if !blocked {
		writeReview(s, of, &old.Status.Plan, a.allSteps)
		s.item(phaseStyle(old.Status.Phase), "! ", fmt.Sprintf("%s: %s", old.Status.Phase, old.Status.Message))
		if err := a.confirm(cmd, s, "Make another attempt after plan "+old.Status.PlanID+"?", "continue"); err != nil {
			return err
		}
	}
	now, err := c.plans.Retry(cmd.Context(), of)
	if err != nil {
		return err
	}
	next := now.AttemptAfter(of)
	switch {
	case old.Status.Goal() == v1alpha1.GoalRestore && !blocked:
		s.item(green, "✔ ", "Another attempt is permitted. To ask for the restore again:")
		s.line(plain, "  %s", c.command(of.Key.Namespace, "backup", "restore", old.Status.Restore))
		return a.finish(cmd, old, s.err)
	case next == nil:
		return now.Refuse(plans.FailsWithoutPlan, "the controller has looked again, and has found no object that blocks HelmRelease %s", of.Key)
	case next.Status.Phase == v1alpha1.PhaseBlocked:
		writeReview(s, now, &next.Status.Plan, a.allSteps)
		s.line(red, "The controller has looked again, and plan %s is blocked.", next.Status.PlanID)
		return a.finish(cmd, next, plans.Blocked)
	case !now.NeedsApproval(next):
		s.item(green, "✔ ", fmt.Sprintf("The next attempt is plan %s, which is allowed", next.Status.PlanID))
		return a.conclude(cmd, c, s, next, plans.OutcomeOf)
	case !blocked && now.Repeats(next, old):
		if next, err = c.plans.ApproveShown(cmd.Context(), now, next, ""); err != nil {
			return err
		}
		writeApproved(s, now, next)
		return a.conclude(cmd, c, s, next, plans.OutcomeOf)
	case !a.yes && !pinned && isTerminal(cmd.InOrStdin()):
		s.line(yellow, "The new plan is a different one.")
		return a.approve(cmd, c, now, "")
	}
	writeReview(s, now, &next.Status.Plan, a.allSteps)
	s.line(plain, "The new plan is a different one, and is not approved. To approve it:\n  %s", c.onPlan("approve", of.Key, next.Status.PlanID, "--wait"))
	return a.finish(cmd, next, plans.Superseded)
}

// anotherAttempt says what to do after a Failed or Aborted plan.
func (h hints) anotherAttempt(of *plans.Subject, rem *v1alpha1.Remediation) string {
	lead := "A plan runs only once. For another attempt, deal with the cause, and run"
	if policy.GoalOf(&rem.Status.Plan).IsRequested() {
		return fmt.Sprintf("%s this before you ask for the %s again:\n  %s", lead, rem.Status.Goal(), h.onPlan("retry", of.Key, rem.Status.PlanID))
	}
	return lead + ":\n  " + h.onPlan("retry", of.Key, rem.Status.PlanID, "--wait")
}
