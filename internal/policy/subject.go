package policy

import (
	"cmp"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
)

// Subject is a release with its Remediations.
type Subject struct {
	// Release is nil once the HelmRelease is gone.
	Release *helmv2.HelmRelease
	// Remediations are sorted with the oldest first.
	Remediations []*v1alpha1.Remediation
}

// Running returns the plan that is under way, or nil. If somebody has forged a second one, the hold annotation decides.
func (s Subject) Running() (found *v1alpha1.Remediation) {
	for _, rem := range s.Remediations {
		if rem.Status.Phase == v1alpha1.PhaseRunning && (found == nil || s.Release != nil && flux.Holder(s.Release) == rem.Name) {
			found = rem
		}
	}
	return found
}

// Approved returns the waiting plan that the release approves by its ID, or nil.
func (s Subject) Approved() *v1alpha1.Remediation {
	for _, rem := range s.Remediations {
		if IsAwaitingApproval(rem) && Approves(s.Release, rem.Status.PlanID) {
			return rem
		}
	}
	return nil
}

// Current returns the running Remediation, or else the newest of the most relevant ones, or nil.
func (s Subject) Current() *v1alpha1.Remediation {
	var best *v1alpha1.Remediation
	for _, rem := range s.Remediations {
		if best == nil || s.relevance(rem) >= s.relevance(best) {
			best = rem
		}
	}
	return cmp.Or(s.Running(), best)
}

// relevance ranks a release's Remediations, from the least relevant to the most.
type relevance int

const (
	obsolete relevance = iota
	finished
	active
)

func (s Subject) relevance(rem *v1alpha1.Remediation) relevance {
	switch phase := rem.Status.Phase; {
	case phase == v1alpha1.PhaseRunning, IsSetAside(rem):
		return active
	case phase == v1alpha1.PhaseSuperseded, s.isForEarlierRelease(rem):
		return obsolete
	case phase.Finished():
		return finished
	}
	return active
}

// isForEarlierRelease reports whether a plan was made for an earlier HelmRelease of the same name.
func (s Subject) isForEarlierRelease(rem *v1alpha1.Remediation) bool {
	return s.Release != nil && rem.Status.ReleaseUID != "" && rem.Status.ReleaseUID != s.Release.UID
}

// IsOpen reports whether a plan runs, waits, or has ended without the release recovering.
func (s Subject) IsOpen(rem *v1alpha1.Remediation) bool {
	return rem != nil && s.relevance(rem) > obsolete && !rem.Status.ReleaseRecovered && !rem.Status.Retried
}

// IsFailing reports whether the release exists, and its last attempt has failed.
func (s Subject) IsFailing() bool { return s.Release != nil && flux.IsFailing(s.Release) }

// BlocksStandingConsent reports whether a failed or aborted plan keeps the allow annotation from starting another.
func (s Subject) BlocksStandingConsent(rem *v1alpha1.Remediation) bool {
	return s.Release != nil && rem.Status.ReleaseUID == s.Release.UID && EndedBadly(rem)
}

// EndedBadly reports whether a plan failed or was aborted, and its release has not been Ready since, nor has anybody permitted another attempt.
func EndedBadly(rem *v1alpha1.Remediation) bool {
	phase := rem.Status.Phase
	return (phase == v1alpha1.PhaseFailed || phase == v1alpha1.PhaseAborted) && !rem.Status.ReleaseRecovered && !rem.Status.Retried
}
