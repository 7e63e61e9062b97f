package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// slotRecheck is how often a queued migration looks for a free slot.
const slotRecheck = time.Second

// startIfAllowed starts the plan, or says what it waits for.
func (j *journal) startIfAllowed(ctx context.Context) error {
	status := &j.rem.Status
	status.Phase = v1alpha1.PhaseAwaitingApproval
	annotation := consentTo(j.release, &status.Plan)
	if annotation == "" {
		status.Message = "Approve with: " + ApproveCommand(j.rem.Namespace, j.rem.Spec.Release, status.PlanID)
		if j.release.Annotations[v1alpha1.AllowAnnotation] != "" {
			if err := j.tell(ctx, v1alpha1.ReasonPlanWaiting, "Plan %s waits, and nothing is touched: %s does not cover %s",
				status.PlanID, v1alpha1.AllowAnnotation, strings.Join(notAllowed(j.release, &status.Plan), ", ")); err != nil {
				return err
			}
		}
		return j.Save(ctx)
	}

	why, err := j.obstacle(ctx, annotation)
	if err != nil {
		return err
	}
	if why != "" {
		status.Message = "Allowed, but waiting: " + why
		if err := j.tell(ctx, v1alpha1.ReasonPlanWaiting, "Plan %s is allowed, but waits: %s", status.PlanID, why); err != nil {
			return err
		}
		return j.Save(ctx)
	}

	pinned := j.rem.DeepCopy()
	if err := step.Patch(ctx, j.client, pinned, func() { controllerutil.AddFinalizer(pinned, v1alpha1.Finalizer) }); err != nil {
		return err
	}
	j.rem.ObjectMeta = pinned.ObjectMeta
	status.Phase, status.Approval, status.Message = v1alpha1.PhaseRunning, approvalBy(j.release, annotation), "Suspending the release"
	status.Run = &v1alpha1.Run{Stage: v1alpha1.StageHolding, HoldGeneration: j.release.Generation + 1}
	if err := j.Save(ctx); err != nil {
		return err
	}
	return j.advance(ctx, j.rem)
}

// obstacle says why a plan that has consent cannot start yet, or "".
func (j *journal) obstacle(ctx context.Context, annotation string) (string, error) {
	if j.release.Annotations[v1alpha1.AbortedAnnotation] != "" {
		return fmt.Sprintf("a running Remediation was deleted, which aborted it. To go again, remove the annotation %s", v1alpha1.AbortedAnnotation), nil
	}
	if i := slices.IndexFunc(j.remediations, j.barsStandingConsent); i >= 0 && annotation == v1alpha1.AllowAnnotation {
		return fmt.Sprintf("Remediation %s ended as %s, and the release has not been Ready since. Delete it, or approve this plan by its ID",
			j.remediations[i].Name, j.remediations[i].Status.Phase), nil
	}
	if why := notCurrent(j.release); why != "" || !movesData(&j.rem.Status) {
		return why, nil
	}
	if free, err := j.migrations.acquire(ctx, j.cache, j.key, j.ConcurrentMigrations); free || err != nil {
		return "", err
	}
	j.lookAgain(slotRecheck)
	return fmt.Sprintf("other releases are moving data, and --concurrent-migrations is %d", j.ConcurrentMigrations), nil
}

func (p *pass) barsStandingConsent(rem *v1alpha1.Remediation) bool {
	return p.release != nil && rem.Status.ReleaseUID == p.release.UID && endedBadly(rem)
}

// endedBadly reports whether a plan failed or was aborted, and its release has not been Ready since.
func endedBadly(rem *v1alpha1.Remediation) bool {
	phase := rem.Status.Phase
	return (phase == v1alpha1.PhaseFailed || phase == v1alpha1.PhaseAborted) && !rem.Status.ReleaseRecovered
}
