package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/spf13/cobra"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
)

type approveCommand struct {
	cluster *clusterFlags
	output  *format
	wait    waitFlags
	fleet   fleetFlags
	plan    planIDs
	yes     bool
	// restores is set where the command itself asks for a restore.
	restores bool
}

func newApproveCommand(dial dialer) *cobra.Command {
	var a approveCommand
	cmd := &cobra.Command{
		Use:   "approve [RELEASE]",
		Short: "Allow a release's plan to run, or a fleet's in waves",
		Long: `Approve shows the controller's plan for a HelmRelease, asks, and writes the plan's ID into the
annotation ` + v1alpha1.ApproveAnnotation + `. With --plan, it approves that plan or none.
If Git sets that annotation, it writes ` + v1alpha1.ApproveByHandAnnotation + ` instead.

With --selector, --group or -A it shows all the plans that are picked, and asks once. It then approves one,
and the rest in waves, waits for each wave, and stops at the first plan that does not succeed.

Exit codes: 0 approved, or with --wait succeeded; 1 error or declined; 4 blocked;
5 failed; 6 aborted; 7 superseded; 8 timed out; 130 interrupted.`,
		Example: `  helm-remediator approve harbor -n flux-system --wait
  helm-remediator approve harbor --plan c41f09e2b7d3 -n flux-system --yes --wait --timeout 1h
  helm-remediator approve -A -l unit=harbor --wave-size 10`,
		Args: func(cmd *cobra.Command, args []string) error {
			a.wait.wait = a.wait.wait || a.fleet.isUsed()
			return a.fleet.checkArgs(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if a.fleet.isUsed() {
				return a.runFleet(cmd, args)
			}
			return a.run(cmd, args[0])
		},
	}
	a.cluster, a.output = bindClusterFlags(cmd, dial), bindFormat(cmd)
	cmd.ValidArgsFunction = a.cluster.completeWithPlan(v1alpha1.PhaseAwaitingApproval)
	bindYes(cmd, &a.yes)
	a.plan.bind(cmd, "approve this plan or none; for a fleet, only these, separated by commas")
	a.fleet.bind(cmd)
	a.wait.bind(cmd)
	return cmd
}

func (a *approveCommand) run(cmd *cobra.Command, arg string) error {
	planID, err := a.plan.one()
	if err != nil {
		return err
	}
	c, of, err := a.cluster.lookUp(cmd, arg)
	if err != nil {
		return err
	}
	return a.approveOne(cmd, c, of, planID)
}

// approveOne approves the release's plan. Given an ID, it approves that plan or none.
func (a *approveCommand) approveOne(cmd *cobra.Command, c *cluster, of *subject, planID string) (err error) {
	successor := c.successorOf(cmd.Context(), of)
	// That look takes a moment, in which the controller may have brought its plan up to date.
	if successor == nil {
		if of.Remediations, err = controller.Remediations(cmd.Context(), c.Client, of.key); err != nil {
			return err
		}
	}
	if successor == nil || successor.PlanID != planID || of.named != nil {
		if err := c.narrow(of, planID); err != nil {
			return err
		}
	}
	s, rem := newScreen(a.output.textStream(cmd)), of.current()
	if needsNoApproval(of, rem) {
		s.line(plain, "Plan %s is already running.", rem.Status.PlanID)
	} else if rem, err = a.review(cmd, c, s, of, successor); err != nil {
		return err
	}
	return a.conclude(cmd, c, s, rem)
}

func (a *approveCommand) conclude(cmd *cobra.Command, c *cluster, s *screen, rem *v1alpha1.Remediation) (err error) {
	if !a.wait.wait {
		s.line(plain, "Follow it with: %s", c.command(rem.Namespace, "status", rem.Spec.Release, "--wait"))
		return errors.Join(s.err, a.output.encode(cmd.OutOrStdout(), withKind(rem)))
	}
	if rem, err = a.wait.follow(cmd, c, a.output, rem); err != nil {
		return err
	}
	return outcome(rem)
}

// needsNoApproval excepts a stuck plan, which may be waiting for consent that somebody has removed.
func needsNoApproval(of *subject, rem *v1alpha1.Remediation) bool {
	return rem != nil && rem.Status.Phase == v1alpha1.PhaseRunning && (!policy.IsStuck(rem) || policy.Approves(of.Release, rem.Status.PlanID))
}

// review shows the plan, asks, and approves it. A successor takes the place of the plan that is stored.
func (a *approveCommand) review(cmd *cobra.Command, c *cluster, s *screen, of *subject, successor *v1alpha1.Plan) (rem *v1alpha1.Remediation, err error) {
	rem = of.current()
	if err := c.whyNotApprove(of, rem); err != nil {
		return nil, err
	}
	plan := cmp.Or(successor, &rem.Status.Plan)
	writeHeadline(s, of, plan)
	writeWhole(s, plan, a.wait.allSteps)
	s.write("\n")
	if successor != nil {
		s.item(yellow, "! ", fmt.Sprintf("The cluster has changed since the controller made plan %s. This plan does more, and takes its place.", rem.Status.PlanID))
	}
	switch {
	case plan.Blocked():
		s.line(red, "A blocked plan cannot be approved. The controller looks again by itself once you have changed that.")
		return nil, errors.Join(exitBlocked, a.output.encode(cmd.OutOrStdout(), withKind(rem)))
	case successor != nil && of.named != nil:
		s.line(plain, "Nothing is approved. To approve plan %s:\n  %s", plan.PlanID, c.onPlan("approve", of.key, plan.PlanID, "--wait"))
		return nil, errors.Join(exitSuperseded, a.output.encode(cmd.OutOrStdout(), withKind(rem)))
	case plan.Restore != "" && a.yes && of.named == nil && len(a.plan) == 0 && !a.restores:
		// Whoever says yes ahead expects a repair, and may not know of the request.
		return nil, fmt.Errorf("not approved: plan %s is no repair, but puts back the old data of %s. To approve that:\n  %s\nTo drop the request:\n  %s",
			plan.PlanID, plan.Restore, c.onPlan("approve", of.key, plan.PlanID, "--wait"), c.onPlan("abort", of.key, rem.Status.PlanID))
	}
	if err := confirm(cmd, s, a.yes, "Approve plan "+plan.PlanID+"?", "approve"); err != nil {
		return nil, err
	}
	if successor != nil {
		rem, err = c.approveSuccessor(cmd.Context(), of, successor)
	} else {
		rem, err = c.approve(cmd.Context(), of, rem, "")
	}
	if err != nil {
		return nil, err
	}
	writeApproved(s, of, rem)
	return rem, nil
}

func writeApproved(s *screen, of *subject, rem *v1alpha1.Remediation) {
	s.item(green, "✔ ", "Approved plan "+rem.Status.PlanID)
	if policy.ApprovalKey(of.Release) != v1alpha1.ApproveAnnotation {
		s.item(plain, "  ", fmt.Sprintf("Git sets %s, so the approval is in %s.", v1alpha1.ApproveAnnotation, v1alpha1.ApproveByHandAnnotation))
	}
	if closed := policy.ClosedAt(of.Release, time.Now()); closed.Why != "" {
		s.item(yellow, "! ", "Nothing is disrupted yet: "+closed.Why)
	}
}

func (h hints) whyNotApprove(of *subject, rem *v1alpha1.Remediation) error {
	switch {
	case of.Release == nil:
		return fmt.Errorf("HelmRelease %s is gone", of.key)
	case rem != nil && rem.Status.Phase == "":
		return fmt.Errorf("the controller is still writing Remediation %s: try again", rem.Name)
	case !of.IsOpen(rem) && of.named != nil:
		return fmt.Errorf("plan %s is no longer wanted, and is %s: %s", rem.Status.PlanID, rem.Status.Phase, rem.Status.Message)
	case !of.IsOpen(rem) && of.IsFailing():
		return fmt.Errorf("HelmRelease %s has no plan: no object is in its way, or the controller has not looked. To find out:\n  %s",
			of.key, h.command(of.key.Namespace, "plan", of.key.Name))
	case !of.IsOpen(rem):
		return fmt.Errorf("HelmRelease %s has no plan to approve, and no failed install or upgrade", of.key)
	case controller.DiagnosesOnly(rem):
		return fmt.Errorf("plan %s is not approved. %s", rem.Status.PlanID, rem.Status.Message)
	case rem.Status.Phase.Finished():
		text := fmt.Sprintf("plan %s ended as %s: %s", rem.Status.PlanID, rem.Status.Phase, rem.Status.Message)
		for _, next := range h.anotherAttempt(of, rem) {
			text += "\n" + next.why + "\n  " + next.command
		}
		return errors.New(text)
	case rem.Status.Phase != v1alpha1.PhaseRunning && (rem.Spec.Abort || rem.DeletionTimestamp != nil):
		return fmt.Errorf("plan %s is being aborted", rem.Status.PlanID)
	}
	return nil
}

// advice is a command, and what it is for.
type advice struct{ why, command string }

// anotherAttempt says what to do after a Failed or Aborted plan.
func (h hints) anotherAttempt(of *subject, rem *v1alpha1.Remediation) (all []advice) {
	if controller.TakesSnapshotsAlong(rem) {
		secrets := v1alpha1.ReleaseLabel + "=" + rem.Spec.Release + "," + v1alpha1.PlanLabel + "=" + rem.Status.PlanID
		all = append(all, advice{
			"Deleting this Remediation also deletes its snapshots, which are the only copy of the objects as they were before the plan. Save them first:",
			h.kubectl(rem.Namespace, "get", "secrets", "-l", secrets, "-o", "yaml") + " > " + shellWords([]string{rem.Name + ".yaml"}),
		})
	}
	why := "A plan runs once, and so does its approval. For another attempt, deal with the cause, delete its Remediation, and approve again once there is a new plan:"
	// An approval of this plan does not hold for the next.
	next := rem.Status.Plan
	next.PlanID = remediate.NewID(next.PlanID)
	switch {
	case rem.Status.Restore != "":
		why = "A plan runs once. For another attempt, deal with the cause, delete its Remediation, and run backup restore again:"
	case of.Release != nil && policy.ConsentTo(of.Release, &next) == v1alpha1.AllowAnnotation:
		why = "A plan runs once. " + v1alpha1.AllowAnnotation + " covers it, so another attempt starts as soon as you delete its Remediation:"
	}
	return append(all, advice{why, h.kubectl(rem.Namespace, "delete", "remediation", rem.Name)})
}

// approve looks again first, as the user may have read for long. An approval that came too late would stay on
// the release, and allow the plan should it ever come back. The rollout is "" for a plan that is approved alone.
func (c *cluster) approve(ctx context.Context, of *subject, shown *v1alpha1.Remediation, rollout string) (*v1alpha1.Remediation, error) {
	rem := &v1alpha1.Remediation{}
	if err := c.Client.Get(ctx, client.ObjectKeyFromObject(shown), rem); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	if rem.UID != shown.UID || rem.Status.Phase.Finished() || rem.Spec.Abort != shown.Spec.Abort ||
		policy.Fingerprint(&rem.Status.Plan) != policy.Fingerprint(&shown.Status.Plan) {
		return nil, c.changedSinceShown(of, shown.Status.PlanID)
	}
	hr, err := c.getRelease(ctx, of.key)
	if hr == nil {
		return nil, cmp.Or(err, fmt.Errorf("HelmRelease %s is gone", of.key))
	}
	of.Release = hr
	annotations, err := c.approval(ctx, hr, rem.Status.PlanID)
	if err != nil {
		return nil, err
	}
	// This comes first, so that a command which is killed leaves no approval outside its rollout.
	if err := c.setRollout(ctx, rem, rollout); err != nil {
		return nil, err
	}
	return rem, c.annotate(ctx, hr, annotations, "")
}

func (h hints) changedSinceShown(of *subject, planID string) error {
	return fmt.Errorf("not approved: plan %s has changed since it was shown. To see it as it is now:\n  %s", planID, h.command(of.key.Namespace, "status", of.key.Name))
}

// approval returns the annotations that approve a plan.
func (c *cluster) approval(ctx context.Context, hr *helmv2.HelmRelease, planID string) (map[string]any, error) {
	annotations := map[string]any{policy.ApprovalKey(hr): planID, v1alpha1.AbortedAnnotation: nil}
	checked, err := controller.ChecksSignatures(ctx, c.Client, hr)
	if checked {
		annotations[v1alpha1.ApprovedByAnnotation] = planID + " " + c.whoAmI(ctx)
	}
	return annotations, err
}

// whoAmI returns the user's name as the API server has it, or "".
func (c *cluster) whoAmI(ctx context.Context) string {
	review := &authenticationv1.SelfSubjectReview{}
	_ = c.Client.Create(ctx, review)
	return review.Status.UserInfo.Username
}

// annotate sets annotations in a way that kustomize-controller leaves alone, and removes those that are nil.
// Given a resource version, it fails if the release has another.
func (c *cluster) annotate(ctx context.Context, hr *helmv2.HelmRelease, annotations map[string]any, version string) error {
	metadata := map[string]any{"annotations": annotations}
	if version != "" {
		metadata["resourceVersion"] = version
	}
	patch, err := json.Marshal(map[string]any{"metadata": metadata})
	if err != nil {
		return err
	}
	return c.Client.Patch(ctx, hr, client.RawPatch(types.MergePatchType, patch), client.FieldOwner(policy.ApprovalManager))
}
