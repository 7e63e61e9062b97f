package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/rollout"
)

type approveCommand struct {
	planFlags
	fleet    rollout.Request
	selector string
	// restores is set if the command itself is there to restore a backup.
	restores bool
}

func newApproveCommand(dial dialer) *cobra.Command {
	a := approveCommand{planFlags: planFlags{commonFlags: &commonFlags{}}}
	cmd := &cobra.Command{
		Use:   "approve [RELEASE]",
		Short: "Allow a release's plan to run, or many releases' plans in waves",
		Long: `Approve shows the controller's plan for a HelmRelease, and asks you. If you say yes, it writes the plan's ID
into the annotation ` + v1alpha1.ApproveAnnotation + `, and the controller starts the plan.
If Git sets that annotation, it writes ` + v1alpha1.ApproveByHandAnnotation + ` instead.

With --selector, --group or -A, it shows the plans of all the selected releases, and asks once. It approves
one plan first, and then the rest in waves. It waits for each wave, and stops at the first plan that does not succeed.

Exit codes:
  0    the plan was approved; with --wait, it has succeeded
  1    error, or you said no
  4    the plan is blocked
  5    the plan failed
  6    the plan was aborted
  7    another plan has replaced it
  8    --timeout has passed
  130  interrupted`,
		Example: `  helm-remediator approve harbor -n flux-system --wait
  helm-remediator approve harbor --plan c41f09e2b7d3 -n flux-system --yes --wait --timeout 1h
  helm-remediator approve -A -l unit=harbor --wave-size 10`,
		Args: a.checkArgs,
		RunE: a.connected(new(defaultSettings()), func(cmd *cobra.Command, c *cluster, args []string) error {
			if a.isFleet() {
				return a.approveFleet(cmd, c)
			}
			of, planID, err := a.lookUp(cmd.Context(), c, args[0])
			if err != nil {
				return err
			}
			return a.approve(cmd, c, of, planID)
		}),
	}
	a.commonFlags.bind(cmd, dial)
	a.bind(cmd, "approve the plan only if it has this ID; for many releases, separate the IDs with commas")
	a.bindYes(cmd)
	a.bindFleet(cmd)
	cmd.ValidArgsFunction = a.completeWithPlan(v1alpha1.PhaseAwaitingApproval)
	return cmd
}

// approve shows the release's plan, asks, and approves it. Given an ID, it approves that plan or none.
func (a *approveCommand) approve(cmd *cobra.Command, c *cluster, of *plans.Subject, planID string) error {
	approval, err := c.plans.Prepare(cmd.Context(), of, planID)
	if err != nil {
		return err
	}
	s, rem := a.output.screen(cmd), of.Chosen()
	if of.RunsAlready() {
		s.line(plain, "Plan %s is already running.", rem.Status.PlanID)
		return a.conclude(cmd, c, s, rem, plans.OutcomeOf)
	}
	approval.Unseen = a.yes && planID == "" && !a.restores
	refusal := plans.WhyNotApprove(approval)
	reason := plans.ReasonOf(refusal)
	// These three refusals make sense only once the user has seen the plan.
	if refusal != nil && reason != plans.PlanBlocked && reason != plans.Replaced && reason != plans.UnexpectedRestore {
		return refusal
	}
	plan := approval.Plan()
	writeReview(s, of, plan, a.allSteps)
	if approval.Successor != nil {
		s.item(yellow, "! ", fmt.Sprintf("The cluster has changed since the controller made plan %s. This plan does more, and replaces it.", rem.Status.PlanID))
	}
	switch reason {
	case plans.PlanBlocked:
		s.line(red, "A blocked plan cannot be approved. Deal with what blocks it, and the controller will plan again by itself.")
		return a.finish(cmd, rem, plans.Blocked)
	case plans.Replaced:
		s.line(plain, "Nothing is approved. To approve plan %s:\n  %s", plan.PlanID, c.onPlan("approve", of.Key, plan.PlanID, "--wait"))
		return a.finish(cmd, rem, plans.Superseded)
	case plans.UnexpectedRestore:
		return fmt.Errorf("%w. To approve the restore:\n  %s\nTo drop the request:\n  %s",
			refusal, c.onPlan("approve", of.Key, plan.PlanID, "--wait"), c.onPlan("abort", of.Key, rem.Status.PlanID))
	}
	if err := a.confirm(cmd, s, "Approve plan "+plan.PlanID+"?", "approve"); err != nil {
		return err
	}
	if rem, err = c.plans.Approve(cmd.Context(), approval); err != nil {
		return err
	}
	writeApproved(s, of, rem)
	return a.conclude(cmd, c, s, rem, plans.OutcomeOf)
}

func writeReview(s *screen, of *plans.Subject, plan *v1alpha1.Plan, allSteps bool) {
	writeHeadline(s, of, plan)
	writePlan(s, plan, allSteps)
	s.write("\n")
}

func writeApproved(s *screen, of *plans.Subject, rem *v1alpha1.Remediation) {
	s.item(green, "✔ ", "Approved plan "+rem.Status.PlanID)
	if policy.ApprovalKey(of.Release) != v1alpha1.ApproveAnnotation {
		s.item(plain, "  ", fmt.Sprintf("Git sets %s, so the approval is in %s.", v1alpha1.ApproveAnnotation, v1alpha1.ApproveByHandAnnotation))
	}
	if closed := policy.ClosedAt(of.Release, time.Now()); closed.Why != "" {
		s.item(yellow, "! ", "Nothing is disrupted yet: "+closed.Why)
	}
}
