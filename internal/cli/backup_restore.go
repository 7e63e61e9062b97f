package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/backup"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

func newRestoreCommand(dial dialer) *cobra.Command {
	b := backupCommand{settings: settingsFlags{settings: defaultSettings()}}
	a := approveCommand{planFlags: planFlags{commonFlags: &b.commonFlags}, restores: true}
	cmd := &cobra.Command{
		Use: "restore BACKUP", Short: "Give a claim the data of one of its backups", Args: oneBackup,
		Long: `Restore shows a plan to put a backup claim's data back, and asks you. It changes nothing before you say yes.
The backup is copied to a new volume and verified while the application runs. The application then restarts on that volume.
The backup is not changed, and the claim's present data is kept in a new backup claim.

The controller runs only the plan that you were shown. If it would do something else, you are shown its plan instead.

The exit codes are those of approve.`,
		Example: "  helm-remediator backup restore data-backup-c41f09e2b7d3 -n flux-system --wait",
		RunE: b.connected(&b.settings.settings, func(cmd *cobra.Command, c *cluster, args []string) error {
			planID, err := a.plan.one()
			if err != nil {
				return err
			}
			found, of, err := c.backups.Find(cmd.Context(), c.namespace, args[0])
			if err != nil {
				return err
			}
			restore := &backup.Restore{Subject: of, Plans: c.plans, Backup: found.Key().String()}
			if restore.IsRequested() {
				// The request is somebody else's, so it stays whatever the user answers.
				return a.approve(cmd, c, of, planID)
			}
			return restoreDialog{restore, &a.planFlags, cmd, b.output.screen(cmd), planID}.run(c)
		}),
	}
	b.bind(cmd, dial)
	b.bindYes(cmd)
	a.bind(cmd, "restore only if the plan has this ID")
	return cmd
}

// restoreDialog shows the plans for one restore, and asks about them.
type restoreDialog struct {
	*backup.Restore
	flags *planFlags
	cmd   *cobra.Command
	s     *screen
	// planID is empty unless the user has named a plan.
	planID string
}

func (r restoreDialog) run(c *cluster) error {
	if err := backup.WhyNotRestore(r.Subject); err != nil {
		return err
	}
	plan, err := r.firstPlan()
	if err != nil {
		return err
	}
	for {
		if err := r.review(plan); err != nil {
			return err
		}
		rem, err := r.Request(r.cmd.Context(), plan)
		if err != nil {
			return err
		}
		if !backup.IsProposal(rem) {
			writeApproved(r.s, r.Subject, rem)
			for _, warning := range rem.Status.Warnings {
				if !slices.Contains(plan.Warnings, warning) {
					r.s.item(yellow, "! ", warning)
				}
			}
			return r.flags.conclude(r.cmd, c, r.s, rem, plans.OutcomeOf)
		}
		r.s.heading("Nothing has started, because the controller's plan is not the one that was shown. Its settings or rights differ, or the cluster has changed.\n")
		plan = &rem.Status.Plan
		if r.flags.yes && !plan.Blocked() {
			writeReview(r.s, r.Subject, plan, r.flags.allSteps)
			r.s.line(bold, "To restore by this plan")
			r.s.line(plain, "  %s", c.command(r.Key.Namespace, "backup", "restore", r.Backup, "--plan", plan.PlanID, "--wait"))
			return r.flags.finish(r.cmd, rem, plans.Superseded)
		}
	}
}

// firstPlan plans with the user's own rights. If that gives no plan that could run, it offers to ask the controller.
func (r restoreDialog) firstPlan() (*v1alpha1.Plan, error) {
	own, err := r.Plan(r.cmd.Context(), r.planID)
	switch {
	case err != nil:
		r.s.item(yellow, "", "This command cannot plan the restore: "+plans.Clarify(err).Error())
	case !own.Blocked():
		return own, nil
	default:
		writeReview(r.s, r.Subject, own, r.flags.allSteps)
	}
	r.s.item(plain, "", "The controller may have rights and settings that this command lacks. Asking it for its plan starts nothing.")
	if declined := r.flags.confirm(r.cmd, r.s, "Ask the controller for its plan?", "restore"); declined != nil {
		if err == nil && !errors.Is(declined, exitInterrupted) {
			r.s.line(plain, "To ask the controller, and to approve its plan if that can run, pass --yes.")
			return nil, r.blocked(own)
		}
		return nil, declined
	}
	r.s.write("\n")
	rem, err := r.Request(r.cmd.Context(), nil)
	if err != nil {
		return nil, err
	}
	return &rem.Status.Plan, nil
}

// review shows a plan, and returns nil once the user has agreed to it.
func (r restoreDialog) review(plan *v1alpha1.Plan) error {
	if r.planID != "" && plan.PlanID != r.planID {
		return fmt.Errorf("not approved: the plan to restore %s is now %s, not %s. To see it, leave out --plan", r.Backup, plan.PlanID, r.planID)
	}
	if rem := r.WithPlan(plan.PlanID); rem != nil && policy.EndedBadly(rem) {
		return plans.WhyNotApprove(plans.Approval{Subject: r.About(rem)})
	}
	writeReview(r.s, r.Subject, plan, r.flags.allSteps)
	if plan.Blocked() {
		r.s.line(red, "A blocked plan cannot be approved. Deal with what blocks it, and run the command again.")
		return r.blocked(plan)
	}
	if rem := r.Current(); r.IsOpen(rem) && rem.Status.Phase == v1alpha1.PhaseAwaitingApproval && policy.Approves(r.Release, rem.Status.PlanID) {
		r.s.item(yellow, "! ", "Plan "+rem.Status.PlanID+" is approved and waits. If you approve the restore, that plan will need its approval again.")
	}
	return r.flags.confirm(r.cmd, r.s, "Approve plan "+plan.PlanID+"?", "approve")
}

// blocked gives a script the plan in the form of a Remediation, although none is stored.
func (r restoreDialog) blocked(plan *v1alpha1.Plan) error {
	return r.flags.finish(r.cmd, &v1alpha1.Remediation{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.Key.Namespace}, Spec: v1alpha1.RemediationSpec{Release: r.Key.Name},
		Status: v1alpha1.RemediationStatus{Phase: v1alpha1.PhaseBlocked, Plan: *plan},
	}, plans.Blocked)
}
