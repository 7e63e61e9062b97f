package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// The controller looks at a plan that waits only now and then, so the cluster may have outgrown the one that it has stored.

// lookPatience bounds a look that an approval can do without.
const lookPatience = 5 * time.Second

var outgrownBy = (*controller.Inspector).Outgrown

// successorOf returns the plan that the controller will put in the place of the release's waiting one, or nil.
// It is also nil where the user may not look, or the cluster is slow: the controller then refuses the approval itself.
func (c *cluster) successorOf(ctx context.Context, of *subject) *v1alpha1.Plan {
	rem := of.Current()
	if c.whyNotApprove(of, rem) != nil || rem.Status.Phase != v1alpha1.PhaseAwaitingApproval {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	// Discovery on another cluster heeds no context.
	found, look, hr := make(chan *v1alpha1.Plan, 1), outgrownBy, of.Release
	go func() {
		plan, _ := look(c.Inspector, ctx, hr, rem)
		found <- plan
	}()
	select {
	case plan := <-found:
		return plan
	case <-ctx.Done():
		return nil
	}
}

// approveSuccessor approves a plan that may have no Remediation yet, and returns that. The approval has the controller look at once.
func (c *cluster) approveSuccessor(ctx context.Context, stale *subject, plan *v1alpha1.Plan) (rem *v1alpha1.Remediation, err error) {
	of, err := c.reread(ctx, stale.key)
	if err != nil {
		return nil, err
	}
	if now := of.Current(); of.Release == nil || now == nil || now.UID != stale.Current().UID || now.Status.Phase != v1alpha1.PhaseAwaitingApproval || now.Spec.Abort {
		if rem = of.withPlan(plan.PlanID); rem == nil || rem.Spec.Abort {
			return nil, c.changedSinceShown(of, plan.PlanID)
		}
		rem.Status.Plan = *plan
		return c.approve(ctx, of, rem, "")
	}
	annotations, err := c.approval(ctx, of.Release, plan.PlanID)
	if err != nil {
		return nil, err
	}
	if err := c.annotate(ctx, of.Release, annotations, ""); err != nil {
		return nil, err
	}
	before := of.withPlan(plan.PlanID)
	err = wait.PollUntilContextTimeout(ctx, pollEvery, planPatience, true, func(ctx context.Context) (_ bool, err error) {
		of.Remediations, err = controller.Remediations(ctx, c.Client, of.key)
		rem = of.withPlan(plan.PlanID)
		return rem != nil && (before == nil || before.UID != rem.UID), err
	})
	if !errors.Is(err, context.DeadlineExceeded) {
		return rem, err
	}
	if err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		hr, err := c.getRelease(ctx, of.key)
		if hr == nil {
			return err
		}
		return kube.Patch(ctx, c.Client, hr, func() { policy.Withdraw(hr, plan.PlanID) })
	}); err != nil {
		return nil, fmt.Errorf("the controller has not made plan %s in %s, and its approval cannot be taken back: %w", plan.PlanID, planPatience, err)
	}
	return nil, fmt.Errorf("the controller has not made plan %s in %s, so its approval was taken back. To see the plan that it has:\n  %s",
		plan.PlanID, planPatience, c.command(of.key.Namespace, "status", of.key.Name))
}
