package controller

import (
	"context"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/flux"
	"github.com/helm-remediator/helm-remediator/controller/policy"
	"github.com/helm-remediator/helm-remediator/remediate/kube"
)

// How often a plan that is allowed looks again for a free slot, and at what Flux would attempt. No watch shows either.
const (
	slotRecheck   = time.Second
	inputsRecheck = 5 * time.Second
)

// startIfAllowed starts the plan, or says what it waits for.
func (j *journal) startIfAllowed(ctx context.Context) error {
	status := &j.rem.Status
	status.Phase = v1alpha1.PhaseAwaitingApproval
	verdict := j.MayStart(j.rem, j.Clock.Now())
	if verdict.Reason == policy.NoConsent {
		status.Message = "Approve with: " + policy.ApproveCommand(j.rem.Namespace, j.rem.Spec.Release, status.PlanID)
		if j.Release.Annotations[v1alpha1.AllowAnnotation] != "" {
			j.tell(ctx, v1alpha1.ReasonPlanWaiting, "Plan %s waits, and nothing is touched: %s", status.PlanID, verdict.Message)
		}
		return j.Save(ctx)
	}

	why := verdict.Message
	if verdict.Reason == policy.None {
		var err error
		if why, err = j.obstacle(ctx); err != nil {
			return err
		}
	}
	if why != "" {
		status.Message = "Allowed, but waiting: " + why
		j.tell(ctx, v1alpha1.ReasonPlanWaiting, "Plan %s is allowed, but waits: %s", status.PlanID, why)
		return j.Save(ctx)
	}

	pinned := j.rem.DeepCopy()
	if err := kube.Patch(ctx, j.client, pinned, func() { controllerutil.AddFinalizer(pinned, v1alpha1.Finalizer) }); err != nil {
		return err
	}
	j.rem.ObjectMeta = pinned.ObjectMeta
	status.Phase, status.Message = v1alpha1.PhaseRunning, "Suspending the release"
	status.Approval = policy.ApprovalBy(j.Release, verdict.Consent, j.Clock.Now())
	status.Run = &v1alpha1.Run{Stage: v1alpha1.StageHolding, HoldGeneration: j.Release.Generation + 1, HoldDigest: flux.Digest(j.Release)}
	if err := j.Save(ctx); err != nil {
		return err
	}
	return j.advance(ctx, j.rem)
}

// obstacle says what keeps a plan from starting that the release alone does not show, or "".
func (j *journal) obstacle(ctx context.Context) (string, error) {
	switch outdated, err := flux.Outdated(ctx, j.client, j.Release); {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case err != nil:
		j.lookAgain(inputsRecheck)
		return "it cannot be told whether the change is still wanted: " + kube.Shorten(err.Error(), 300), nil
	case outdated != "":
		j.lookAgain(inputsRecheck)
		return fmt.Sprintf("%s. If Flux does not try again by itself: flux reconcile helmrelease %s -n %s", outdated, j.key.Name, j.key.Namespace), nil
	}
	if !movesData(&j.rem.Status) {
		return "", nil
	}
	if free, err := j.migrations.acquire(ctx, j.cache, j.key, j.ConcurrentMigrations); free || err != nil {
		return "", err
	}
	j.lookAgain(slotRecheck)
	return fmt.Sprintf("other releases are moving data, and --concurrent-migrations is %d", j.ConcurrentMigrations), nil
}
