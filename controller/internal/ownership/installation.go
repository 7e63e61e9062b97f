// Package ownership decides which installation of the controller, and which shard of it, acts for a release.
package ownership

import (
	"cmp"
	"context"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

const (
	// takeOverAfter is how long an installation may be silent. It outlasts a restart.
	takeOverAfter = 30 * time.Second
	// Recheck is how often we look whether it has gone, while its release needs a plan.
	Recheck = 10 * time.Second
)

// Owner finds out whether a release belongs to another installation. A release's plans belong to the installation
// that wrote them, for as long as its leader renews its Lease.
type Owner struct {
	Pass   *pass.Pass
	Events *record.Events
	// Self is this installation.
	Self v1alpha1.Installation
	// StepLimit is how long a running plan may stand still.
	StepLimit time.Duration
	// Seen outlasts the pass.
	Seen *Sighting
}

// Sighting is the version of another installation's Remediation, and when it was first seen.
type Sighting struct {
	version string
	at      time.Time
}

// isSame takes two installations that share a Lease for one, since only one of them can be at work.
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
	case policy.HasEnded(rem):
		return 1
	}
	return 2
}

// IsOther reports whether the release is another installation's, and says so once for each plan that is open.
func (o Owner) IsOther(ctx context.Context) (bool, error) {
	p := o.Pass
	if len(p.Remediations) == 0 {
		return false, nil
	}
	// Of equal claims, the newest plan's counts.
	newestFirst := slices.Clone(p.Remediations)
	slices.Reverse(newestFirst)
	rem := slices.MaxFunc(newestFirst, func(a, b *v1alpha1.Remediation) int { return cmp.Compare(claimOf(a), claimOf(b)) })
	// An earlier version wrote no owner. Its running plan counts as that of an installation which repairs.
	owner := ptr.Deref(rem.Status.Installation, v1alpha1.Installation{})
	if claimOf(rem) < 0 || !p.DiagnoseOnly && (rem.Status.Installation == nil || owner.DiagnoseOnly) || isSame(owner, o.Self) {
		return false, nil
	}
	if selector, err := labels.Parse(owner.Selector); err != nil || p.Release != nil && !selector.Matches(labels.Set(p.Release.Labels)) {
		// The release has moved here from another shard.
		return false, nil
	}
	if o.isGone(ctx, owner, rem) {
		return false, nil
	}
	if rem.Status.Phase.Finished() {
		if p.Release != nil && policy.WantedGoal(p.Release) != nil {
			p.RequeueAfter(Recheck)
		}
		p.RequeueAfter(time.Hour)
		return true, nil
	}
	p.RequeueAfter(Recheck)
	if p.Release == nil {
		return true, nil
	}
	return true, o.Events.Emit(ctx, p.Release, event.Normal(v1alpha1.ReasonOtherInstallation,
		"Plan %s belongs to %s, so %s leaves this release alone. Remove one of the two", rem.Status.PlanID, owner, o.Self))
}

// isGone reports whether a plan's owner has stopped. Where its Lease does not tell, the plan must have stood still.
func (o Owner) isGone(ctx context.Context, owner v1alpha1.Installation, rem *v1alpha1.Remediation) bool {
	p := o.Pass
	if owner.Lease != "" {
		var lease coordinationv1.Lease
		if found, err := kube.Find(ctx, p.Client, owner.Namespace, owner.Lease, &lease); err == nil {
			lasts := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
			return !found || lease.Spec.RenewTime == nil || p.Clock.Since(lease.Spec.RenewTime.Time) > max(lasts, takeOverAfter)
		}
	}
	if o.Seen.version != rem.ResourceVersion {
		o.Seen.version, o.Seen.at = rem.ResourceVersion, p.Clock.Now()
	}
	patience := takeOverAfter
	if p.DiagnoseOnly {
		// Such an installation could only raise an alarm, so it waits for as long as a step may stand still.
		patience = o.StepLimit
	}
	return p.Clock.Since(o.Seen.at) > patience
}
