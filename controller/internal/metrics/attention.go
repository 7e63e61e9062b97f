package metrics

import (
	"sync"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// need is a reason for which a release needs a person.
type need struct {
	release client.ObjectKey
	reason  string
}

// leftFor is how long something that a plan has left alone counts as a need. Nothing tells when it has been seen to.
const leftFor = 24 * time.Hour

// NeedsOf returns the reasons for which a Remediation needs a person.
func NeedsOf(rem *v1alpha1.Remediation, now time.Time) (reasons []string) {
	status := &rem.Status
	open := !status.ReleaseRecovered && !status.Retried && (status.Phase != v1alpha1.PhaseSuperseded || policy.IsSetAside(rem))
	if stalled := apimeta.FindStatusCondition(status.Conditions, meta.StalledCondition); stalled != nil && open {
		reasons = append(reasons, stalled.Reason)
	}
	if len(status.Outages) > 0 && open {
		reasons = append(reasons, v1alpha1.ReasonOutage)
	}
	if status.Phase == v1alpha1.PhaseRunning && ptr.Deref(status.Run, v1alpha1.Run{}).AwaitsUser {
		reasons = append(reasons, v1alpha1.ReasonActionNeeded)
	}
	if len(policy.Leftovers(status)) > 0 && (status.FinishedAt == nil || now.Sub(status.FinishedAt.Time) < leftFor) {
		reasons = append(reasons, v1alpha1.ReasonLeftAlone)
	}
	return reasons
}

// Concerns are the needs that no Remediation records. The leader finds them again after a restart.
type Concerns struct{ needs sync.Map }

// Set notes whether a release has a need.
func (c *Concerns) Set(release client.ObjectKey, reason string, holds bool) {
	if holds {
		c.needs.Store(need{release, reason}, true)
	} else {
		c.needs.Delete(need{release, reason})
	}
}

// Has reports whether a release has a need.
func (c *Concerns) Has(release client.ObjectKey, reason string) bool {
	_, has := c.needs.Load(need{release, reason})
	return has
}

// Drop forgets all needs of a release.
func (c *Concerns) Drop(release client.ObjectKey) {
	for _, reason := range []string{
		v1alpha1.ReasonInvalidAnnotation, v1alpha1.ReasonUninstallArmed, v1alpha1.ReasonRollbackRefused, v1alpha1.ReasonClusterUnreachable,
		v1alpha1.ReasonStuck,
	} {
		c.Set(release, reason, false)
	}
}
