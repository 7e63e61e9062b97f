package controller

import (
	"context"
	"fmt"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// leaveFailedRollout takes the approval off a plan that waits, once another plan of its rollout has gone wrong.
// The command that has approved them does the same, but a window may open long after that has ended.
func (p *pass) leaveFailedRollout(ctx context.Context, rem *v1alpha1.Remediation) error {
	rollout := rem.Spec.Rollout
	if rollout == "" || p.Release == nil || p.DiagnoseOnly || !policy.IsWaiting(rem) {
		return nil
	}
	var list v1alpha1.RemediationList
	if err := p.cache.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	i := slices.IndexFunc(list.Items, func(other v1alpha1.Remediation) bool {
		return other.Spec.Rollout == rollout && other.UID != rem.UID && policy.HaltsRollout(&other)
	})
	if i < 0 {
		return nil
	}
	j, planID := p.journalOf(rem), rem.Status.PlanID
	approved := policy.Approves(j.Release, planID)
	if err := j.changeRelease(ctx, func(hr *helmv2.HelmRelease) { policy.Withdraw(hr, planID) }); err != nil {
		return err
	}
	// Once it has left, a person can approve the plan again.
	left := j.rem.DeepCopy()
	if err := kube.Patch(ctx, j.client, left, func() { left.Spec.Rollout = "" }); err != nil {
		return err
	}
	j.rem.ObjectMeta, j.rem.Spec = left.ObjectMeta, left.Spec
	if approved && !policy.Approves(j.Release, planID) {
		j.Event(ctx, "rollout/"+rollout, corev1.EventTypeWarning, v1alpha1.ReasonPlanWaiting,
			fmt.Sprintf("Plan %s has lost its approval: Remediation %s, of the same rollout, has failed, was aborted or is stuck",
				planID, client.ObjectKeyFromObject(&list.Items[i])))
	}
	return j.Save(ctx)
}
