package controller

import (
	"sync"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// need is a reason for which a release needs a person.
type need struct {
	release client.ObjectKey
	reason  string
}

// leftFor is how long something that a plan has left alone counts as a need. Nothing tells when it has been seen to.
const leftFor = 24 * time.Hour

// needsOf returns the reasons that a Remediation holds.
func needsOf(rem *v1alpha1.Remediation, now time.Time) (reasons []string) {
	status := &rem.Status
	open := !status.ReleaseRecovered && status.Phase != v1alpha1.PhaseSuperseded
	if stalled := apimeta.FindStatusCondition(status.Conditions, meta.StalledCondition); stalled != nil && open {
		reasons = append(reasons, stalled.Reason)
	}
	if len(status.Outages) > 0 && open {
		reasons = append(reasons, v1alpha1.ReasonOutage)
	}
	if status.Phase == v1alpha1.PhaseRunning && ptr.Deref(status.Run, v1alpha1.Run{}).AwaitsUser {
		reasons = append(reasons, v1alpha1.ReasonActionNeeded)
	}
	if len(leftovers(status)) > 0 && (status.FinishedAt == nil || now.Sub(status.FinishedAt.Time) < leftFor) {
		reasons = append(reasons, v1alpha1.ReasonLeftAlone)
	}
	return reasons
}

// concerns are the needs that no Remediation holds. The leader finds them anew after a restart.
type concerns struct{ sync.Map }

// concern notes whether the release has such a need.
func (p *pass) concern(reason string, holds bool) {
	if holds {
		p.concerns.Store(need{p.key, reason}, true)
	} else {
		p.concerns.Delete(need{p.key, reason})
	}
}

func (p *pass) dropConcerns() {
	for _, reason := range []string{
		v1alpha1.ReasonInvalidAnnotation, v1alpha1.ReasonUninstallArmed, v1alpha1.ReasonRollbackRefused, v1alpha1.ReasonClusterUnreachable,
		v1alpha1.ReasonStuck,
	} {
		p.concern(reason, false)
	}
}
