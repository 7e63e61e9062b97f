package admission

import (
	"context"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/cache"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// LeaveFailedRollout takes the approval off a plan that waits, once another plan of its rollout has gone wrong.
// The command that has approved them does the same, but a window may open long after that has ended.
func (a *Admission) LeaveFailedRollout(ctx context.Context, rem *v1alpha1.Remediation, records *record.Store) error {
	p, rollout := a.Pass, rem.Spec.Rollout
	if rollout == "" || p.Release == nil || p.DiagnoseOnly || !policy.IsWaiting(rem) {
		return nil
	}
	var list v1alpha1.RemediationList
	if err := a.Cache.List(ctx, &list, client.MatchingFields{cache.HaltsIndex: rollout}, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	i := slices.IndexFunc(list.Items, func(other v1alpha1.Remediation) bool { return other.UID != rem.UID })
	if i < 0 {
		return nil
	}
	r, planID := records.Open(rem), rem.Status.PlanID
	approved := policy.Approves(p.Release, planID)
	if err := p.PatchRelease(ctx, func(hr *helmv2.HelmRelease) { policy.Withdraw(hr, planID) }); err != nil {
		return err
	}
	// Once the plan has left the rollout, a person can approve the plan again.
	if err := r.Patch(ctx, func(rem *v1alpha1.Remediation) { rem.Spec.Rollout = "" }); err != nil {
		return err
	}
	if approved && !policy.Approves(p.Release, planID) {
		// The plan will no longer start by itself when its time has come.
		if r.Status.WaitReason.IsScheduled() {
			r.Status.WaitReason = v1alpha1.WaitEarlierAttempt
		}
		r.Emit(ctx, event.Warning(v1alpha1.ReasonPlanWaiting,
			"Plan %s has lost its approval: Remediation %s, of the same rollout, has failed, was aborted or is stuck",
			planID, client.ObjectKeyFromObject(&list.Items[i])).For("rollout/"+rollout))
	}
	return r.Save(ctx)
}
