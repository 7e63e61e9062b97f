package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

type abortCommand struct {
	cluster *clusterFlags
	output  *format
	wait    waitFlags
	plan    planIDs
}

func newAbortCommand(dial dialer) *cobra.Command {
	var a abortCommand
	cmd := &cobra.Command{
		Use:   "abort RELEASE",
		Short: "Stop a release's plan, and put things back",
		Long: `Abort stops a HelmRelease's plan, whether it runs or waits, and the controller puts things back.
Past its point of no return, the repair runs to its end instead. That is the first of these:
a claim is cut over; a StatefulSet's claim is expanded, or deleted while unbound;
a Job, a Pod or a hook is deleted; Flux is asked to retry.

Exit codes: 0 requested, or with --wait put back; 1 error; 5 failed; 6 the Remediation was deleted;
7 superseded; 8 timed out; 9 too late to put things back; 130 interrupted.`,
		Example: `  helm-remediator abort harbor -n flux-system --wait`,
		Args:    oneRelease,
		RunE:    func(cmd *cobra.Command, args []string) error { return a.run(cmd, args[0]) },
	}
	a.cluster, a.output = bindClusterFlags(cmd, dial), bindFormat(cmd)
	cmd.ValidArgsFunction = a.cluster.completeWithPlan(v1alpha1.PhaseRunning, v1alpha1.PhaseAwaitingApproval, v1alpha1.PhaseBlocked)
	a.plan.bind(cmd, "abort this plan or none")
	a.wait.bind(cmd)
	return cmd
}

func (a *abortCommand) run(cmd *cobra.Command, arg string) error {
	planID, err := a.plan.one()
	if err != nil {
		return err
	}
	c, of, err := a.cluster.lookUp(cmd, arg)
	if err != nil {
		return err
	}
	if err := c.narrow(of, planID); err != nil {
		return err
	}
	rem := of.current()
	switch {
	case rem == nil:
		return fmt.Errorf("HelmRelease %s has no plan to abort", of.key)
	case rem.Status.Phase.Finished():
		return fmt.Errorf("there is nothing to abort: plan %s has ended as %s", rem.Status.PlanID, rem.Status.Phase)
	}
	if err := c.Client.Patch(cmd.Context(), rem, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"abort":true}}`))); err != nil {
		return err
	}
	s := newScreen(a.output.textStream(cmd))
	s.item(green, "✔ ", "Asked the controller to abort plan "+rem.Status.PlanID)
	if !a.wait.wait {
		s.line(plain, "Follow it with: %s", c.command(of.key.Namespace, "status", of.key.Name, "--wait"))
		return errors.Join(s.err, a.output.encode(cmd.OutOrStdout(), withKind(rem)))
	}
	if rem, err = a.wait.follow(cmd, c, a.output, rem); err != nil {
		return err
	}
	return abortOutcome(rem)
}

// abortOutcome succeeds only if nothing has stayed changed.
func abortOutcome(rem *v1alpha1.Remediation) error {
	changed := slices.ContainsFunc(rem.Status.Steps, func(step v1alpha1.Step) bool { return step.State == v1alpha1.StepDone || step.Left })
	switch phase := rem.Status.Phase; {
	case phase == v1alpha1.PhaseSucceeded, phase == v1alpha1.PhaseAborted && changed:
		return exitTooLate
	case phase == v1alpha1.PhaseAborted:
		return nil
	}
	return outcome(rem)
}
