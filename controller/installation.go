package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// A release's plans belong to the installation that wrote them, for as long as its leader renews its Lease.

const (
	// takeOverAfter is how long an installation may be silent. It outlasts a restart.
	takeOverAfter = 30 * time.Second
	ownerRecheck  = 10 * time.Second
)

// installation returns what this controller writes into its plans.
func (o Options) installation() v1alpha1.Installation {
	own := v1alpha1.Installation{Namespace: o.Namespace, Selector: o.Watch.LabelSelector, DiagnoseOnly: o.DiagnoseOnly}
	if o.LeaderElection.Enable {
		own.Lease = o.electionID()
	}
	return own
}

// isSame takes two that share a Lease for one, since only one of them can be at work.
func isSame(a, b v1alpha1.Installation) bool {
	return a == b || a.Lease != "" && a.Lease == b.Lease && a.Namespace == b.Namespace
}

// claimOf orders plans by their claim to the release, so that all installations go by the same one.
func claimOf(rem *v1alpha1.Remediation) int {
	switch owner := rem.Status.Installation; {
	case rem.Status.Phase == v1alpha1.PhaseRunning:
		return 3
	case owner == nil || owner.DiagnoseOnly && rem.Status.Phase.Finished():
		return -1
	case owner.DiagnoseOnly:
		return 0
	case rem.Status.Phase.Finished():
		return 1
	}
	return 2
}

// yields reports whether the release is another installation's, and says so once for each plan that is open.
func (p *pass) yields(ctx context.Context) (bool, error) {
	if len(p.Remediations) == 0 {
		return false, nil
	}
	// Of equal claims, the newest plan's counts.
	newestFirst := slices.Clone(p.Remediations)
	slices.Reverse(newestFirst)
	rem := slices.MaxFunc(newestFirst, func(a, b *v1alpha1.Remediation) int { return cmp.Compare(claimOf(a), claimOf(b)) })
	// An earlier version wrote no owner. If its plan runs, it does not only diagnose.
	owner := ptr.Deref(rem.Status.Installation, v1alpha1.Installation{})
	if claimOf(rem) < 0 || !p.DiagnoseOnly && (rem.Status.Installation == nil || owner.DiagnoseOnly) || isSame(owner, p.installation()) {
		return false, nil
	}
	if selector, err := labels.Parse(owner.Selector); err != nil || p.Release != nil && !selector.Matches(labels.Set(p.Release.Labels)) {
		// The release has moved here from another shard.
		return false, nil
	}
	if p.isGone(ctx, owner, rem) {
		return false, nil
	}
	p.memo.stopWatching()
	p.freeSlot()
	p.dropConcerns()
	if rem.Status.Phase.Finished() {
		if p.Release != nil && (flux.IsRefused(p.Release) || policy.RestoreRequest(p.Release) != "") {
			p.lookAgain(ownerRecheck)
		}
		p.lookAgain(backupRecheck)
		return true, nil
	}
	p.lookAgain(ownerRecheck)
	if p.Release == nil {
		return true, nil
	}
	text := fmt.Sprintf("Plan %s belongs to %s, so %s leaves this release alone. Remove one of the two", rem.Status.PlanID, owner, p.installation())
	return true, p.send(ctx, setting{release: p.Release}, p.newEvent(p.Release.UID, text, corev1.EventTypeNormal, v1alpha1.ReasonOtherInstallation, text))
}

// isGone reports whether a plan's owner has stopped. Where its Lease does not tell, the plan must have stood still.
func (p *pass) isGone(ctx context.Context, owner v1alpha1.Installation, rem *v1alpha1.Remediation) bool {
	if owner.Lease != "" {
		var lease coordinationv1.Lease
		if found, err := kube.Find(ctx, p.client, owner.Namespace, owner.Lease, &lease); err == nil {
			lasts := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
			return !found || lease.Spec.RenewTime == nil || p.Clock.Since(lease.Spec.RenewTime.Time) > max(lasts, takeOverAfter)
		}
	}
	if p.memo.seenVersion != rem.ResourceVersion {
		p.memo.seenVersion, p.memo.seenAt = rem.ResourceVersion, p.Clock.Now()
	}
	patience := takeOverAfter
	if p.DiagnoseOnly {
		// It could do nothing for the plan but raise an alarm, and a step may be still for this long.
		patience = p.Limits.Step
	}
	return p.Clock.Since(p.memo.seenAt) > patience
}

// takeOver makes a running plan ours before any step runs, which also ends its former owner's pass.
func (j *journal) takeOver(ctx context.Context) error {
	if owner := j.rem.Status.Installation; owner != nil && *owner == j.installation() {
		return nil
	}
	return j.Save(ctx)
}
