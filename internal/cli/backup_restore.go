package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// planPatience is how long the controller may take over a restore's plan.
var planPatience = time.Minute

func newRestoreCommand(dial dialer) *cobra.Command {
	b := backupCommand{settings: settingsFlags{settings: defaultSettings()}}
	a := approveCommand{restores: true}
	cmd := &cobra.Command{
		Use: "restore BACKUP", Short: "Give a claim the data of one of its backups", Args: oneBackup,
		Long: `Restore plans a migration whose data comes from a backup claim, shows the plan, and asks. It writes nothing before a yes.
The backup is copied to a new volume and verified while the application runs, which then restarts on it.
The backup is not changed, and the claim's present data stays in a new backup claim.

The controller runs the plan that was shown, or none. If its own plan is another, that is shown in turn.

Its exit codes are those of approve.`,
		Example: "  helm-remediator backup restore data-backup-c41f09e2b7d3 -n flux-system --wait",
		RunE: func(cmd *cobra.Command, args []string) error {
			planID, err := a.plan.one()
			if err != nil {
				return err
			}
			c, found, of, err := b.find(cmd, args[0])
			if err != nil {
				return err
			}
			if of.Release == nil {
				return fmt.Errorf("no HelmRelease has claim %s any more. To copy the files by hand, see docs/backups.md", found.Claim)
			}
			a.output = b.output
			r := &restoration{cluster: c, flags: &a, s: newScreen(a.output.textStream(cmd)), of: of, backup: found.key().String(), planID: planID}
			return r.run(cmd)
		},
	}
	b.bind(cmd, dial)
	bindYes(cmd, &a.yes)
	a.plan.bind(cmd, "restore by this plan or not at all")
	a.wait.bind(cmd)
	return cmd
}

// restoration is one run of backup restore.
type restoration struct {
	*cluster
	flags *approveCommand
	s     *screen
	of    *subject
	// backup is the backup claim's namespace/name.
	backup string
	// planID is empty unless the user has named a plan.
	planID string
}

func (r *restoration) run(cmd *cobra.Command) error {
	if rem := r.of.Current(); policy.RestoreRequest(r.of.Release) == r.backup && r.of.IsOpen(rem) && rem.Status.Restore == r.backup && r.of.Running() == nil {
		// The request is somebody else's, and stays theirs whatever the answer.
		return r.flags.approveOne(cmd, r.cluster, r.of, r.planID)
	}
	if err := r.checkFree(); err != nil {
		return err
	}
	plan, err := r.firstPlan(cmd)
	if err != nil {
		return err
	}
	for {
		if err := r.review(cmd, plan); err != nil {
			return err
		}
		rem, err := r.request(cmd.Context(), plan)
		if err != nil {
			return err
		}
		if !isAnswer(rem) {
			writeApproved(r.s, r.of, rem)
			for _, warning := range rem.Status.Warnings {
				if !slices.Contains(plan.Warnings, warning) {
					r.s.item(yellow, "! ", warning)
				}
			}
			return r.flags.conclude(cmd, r.cluster, r.s, rem)
		}
		r.s.heading("Nothing has started, because the controller's plan is not the one that was shown. Its settings or rights differ, or the cluster has changed.")
		r.s.write("\n")
		if plan = &rem.Status.Plan; r.flags.yes && !plan.Blocked() {
			r.show(plan)
			r.s.line(bold, "To restore by this plan")
			r.s.line(plain, "  %s", r.command(r.of.key.Namespace, "backup", "restore", r.backup, "--plan", plan.PlanID, "--wait"))
			return errors.Join(exitSuperseded, r.flags.output.encode(cmd.OutOrStdout(), withKind(rem)))
		}
	}
}

// isAnswer reports whether the controller has only recorded its plan, and dropped the request.
func isAnswer(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase == v1alpha1.PhaseSuperseded && rem.Status.Run == nil
}

// checkFree refuses while the release has a plan that runs, or another request.
func (r *restoration) checkFree() error {
	of := r.of
	switch {
	case of.Release == nil:
		return fmt.Errorf("HelmRelease %s is gone", of.key)
	case of.Running() != nil:
		return fmt.Errorf("plan %s of HelmRelease %s is running: wait for its end, or abort it", of.Running().Status.PlanID, of.key)
	case policy.RestoreRequest(of.Release) != "":
		return fmt.Errorf("somebody has asked for a restore of %s, which is left as it is. To see its plan, or to drop it:\n  %s",
			policy.RestoreRequest(of.Release), r.command(of.key.Namespace, "status", of.key.Name))
	}
	return nil
}

func (r *restoration) checkID(plan *v1alpha1.Plan) error {
	if r.planID != "" && plan.PlanID != r.planID {
		return fmt.Errorf("not approved: the plan to restore %s is now %s, not %s. To see it, leave out --plan", r.backup, plan.PlanID, r.planID)
	}
	return nil
}

// firstPlan plans with the user's own rights. Where those give no plan that could run, it offers to ask the controller.
func (r *restoration) firstPlan(cmd *cobra.Command) (*v1alpha1.Plan, error) {
	if rem := r.of.withPlan(r.planID); rem != nil && rem.Status.Restore == r.backup && isAnswer(rem) && !rem.Status.Blocked() {
		return &rem.Status.Plan, nil
	}
	own, err := makePlan(cmd.Context(), r.Inspector, r.of.Release, r.backup)
	switch {
	case err != nil:
		r.s.item(yellow, "", "The restore cannot be planned from here: "+clarify(err).Error())
	case !own.Summary.Blocked():
		return &own.Summary, nil
	default:
		r.show(&own.Summary)
	}
	r.s.item(plain, "", "The controller may have rights and settings that this command lacks. It can be asked for its plan, which starts nothing.")
	if declined := confirm(cmd, r.s, r.flags.yes, "Ask the controller for its plan?", "restore"); declined != nil {
		if err == nil && !errors.Is(declined, exitInterrupted) {
			r.s.line(plain, "To ask it, and to approve its plan if that can run, pass --yes.")
			return nil, r.blocked(cmd, &own.Summary)
		}
		return nil, declined
	}
	r.s.write("\n")
	rem, err := r.request(cmd.Context(), nil)
	if err != nil {
		return nil, err
	}
	return &rem.Status.Plan, nil
}

func (r *restoration) show(plan *v1alpha1.Plan) {
	writeHeadline(r.s, r.of, plan)
	writeWhole(r.s, plan, r.flags.wait.allSteps)
	r.s.write("\n")
}

// review shows a plan, and returns nil once the user has agreed to it.
func (r *restoration) review(cmd *cobra.Command, plan *v1alpha1.Plan) error {
	if err := r.checkID(plan); err != nil {
		return err
	}
	if rem := r.of.withPlan(plan.PlanID); rem != nil && policy.EndedBadly(rem) {
		return r.whyNotApprove(r.of, rem)
	}
	if r.show(plan); plan.Blocked() {
		r.s.line(red, "A blocked plan cannot be approved. Run the command again once you have changed that.")
		return r.blocked(cmd, plan)
	}
	if rem := r.of.Current(); r.of.IsOpen(rem) && rem.Status.Phase == v1alpha1.PhaseAwaitingApproval && policy.Approves(r.of.Release, rem.Status.PlanID) {
		r.s.item(yellow, "! ", "Plan "+rem.Status.PlanID+" is approved and waits. After a yes, it will need its approval again.")
	}
	return confirm(cmd, r.s, r.flags.yes, "Approve plan "+plan.PlanID+"?", "approve")
}

// blocked gives a script the plan in the form of a Remediation, though none is stored.
func (r *restoration) blocked(cmd *cobra.Command, plan *v1alpha1.Plan) error {
	return errors.Join(exitBlocked, r.flags.output.encode(cmd.OutOrStdout(), withKind(&v1alpha1.Remediation{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.of.key.Namespace}, Spec: v1alpha1.RemediationSpec{Release: r.of.key.Name},
		Status: v1alpha1.RemediationStatus{Phase: v1alpha1.PhaseBlocked, Plan: *plan},
	})))
}

// request asks for a plan and approves it in one write, so that nothing is left half done whenever this program ends.
// Without a plan, it asks only what the controller's would be. It returns the controller's Remediation.
func (r *restoration) request(ctx context.Context, plan *v1alpha1.Plan) (*v1alpha1.Remediation, error) {
	request := policy.RestoreOnly(r.backup, plan)
	if err := retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		// The user may have read for long.
		if r.of, err = r.reread(ctx, r.of.key); err != nil {
			return err
		}
		if err := r.checkFree(); err != nil {
			return err
		}
		hr, annotations := r.of.Release, map[string]any{}
		if plan != nil {
			if annotations, err = r.approval(ctx, hr, plan.PlanID); err != nil {
				return err
			}
		}
		annotations[v1alpha1.RestoreAnnotation] = request
		return r.annotate(ctx, hr, annotations, hr.ResourceVersion)
	}); err != nil {
		return nil, err
	}
	rem, err := r.awaitPlan(ctx, request)
	if err == nil && controller.DiagnosesOnly(rem) {
		err = r.whyNotApprove(r.of, rem)
	}
	if err != nil || plan == nil || isAnswer(rem) {
		return rem, errors.Join(err, r.takeBack(ctx, request))
	}
	return rem, nil
}

func (r *restoration) awaitPlan(ctx context.Context, request string) (rem *v1alpha1.Remediation, err error) {
	before := r.of.Remediations
	isNew := func(rem *v1alpha1.Remediation) bool {
		return rem.Status.Restore == r.backup && rem.Status.Phase != "" && !slices.ContainsFunc(before, func(old *v1alpha1.Remediation) bool {
			return old.UID == rem.UID && (old.Status.Phase.Finished() || old.ResourceVersion == rem.ResourceVersion)
		})
	}
	err = wait.PollUntilContextTimeout(ctx, pollEvery, planPatience, true, func(ctx context.Context) (bool, error) {
		// The controller writes its plan before it drops a request, and the release is read first.
		of, err := r.reread(ctx, r.of.key)
		if err != nil {
			return false, err
		}
		if i := slices.IndexFunc(of.Remediations, isNew); i >= 0 {
			rem = of.Remediations[i]
			return true, nil
		}
		if of.Release == nil || of.Release.Annotations[v1alpha1.RestoreAnnotation] != request {
			return false, fmt.Errorf("the request was dropped, and nothing has started. For the reason, see:\n  %s", r.command(of.key.Namespace, "status", of.key.Name))
		}
		return false, nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the controller has made no plan in %s. Is it running, and as new as this program?", planPatience)
	}
	return rem, err
}

// takeBack removes this command's request, unless it has been replaced or its plan has started.
func (r *restoration) takeBack(ctx context.Context, request string) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		of, err := r.reread(ctx, r.of.key)
		switch {
		case err != nil:
			return fmt.Errorf("the request may still stand: %w", err)
		case of.Release == nil || of.Release.Annotations[v1alpha1.RestoreAnnotation] != request:
			return nil
		case of.Running() != nil && of.Running().Status.Restore == r.backup:
			return fmt.Errorf("plan %s has started after all, and goes on", of.Running().Status.PlanID)
		}
		return kube.Patch(ctx, r.Client, of.Release, func() { policy.DropRestore(of.Release) })
	})
}
