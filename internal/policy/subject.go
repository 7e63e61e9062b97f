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
	// Remediations are oldest first.
	Remediations []*v1alpha1.Remediation
}

// Running returns the plan that is under way. Should somebody have written a second, the hold says which is ours.
func (s Subject) Running() (found *v1alpha1.Remediation) {
	for _, rem := range s.Remediations {
		if rem.Status.Phase == v1alpha1.PhaseRunning && (found == nil || s.Release != nil && flux.Holder(s.Release) == rem.Name) {
			found = rem
		}
	}
	return found
}

// Current returns the Remediation that matters most, or nil.
func (s Subject) Current() *v1alpha1.Remediation {
	var best *v1alpha1.Remediation
	for _, rem := range s.Remediations {
		if best == nil || s.standing(rem) >= s.standing(best) {
			best = rem
		}
	}
	return cmp.Or(s.Running(), best)
}

// standing is how much a plan matters.
type standing int

const (
	past standing = iota
	ended
	pending
)

func (s Subject) standing(rem *v1alpha1.Remediation) standing {
	switch phase := rem.Status.Phase; {
	case phase == v1alpha1.PhaseRunning:
		return pending
	case phase == v1alpha1.PhaseSuperseded, s.isFormer(rem):
		return past
	case phase.Finished():
		return ended
	}
	return pending
}

// isFormer reports whether a plan was made for an earlier HelmRelease of the same name.
func (s Subject) isFormer(rem *v1alpha1.Remediation) bool {
	return s.Release != nil && rem.Status.ReleaseUID != "" && rem.Status.ReleaseUID != s.Release.UID
}

// IsOpen reports whether a plan runs, waits, or has ended without the release recovering.
func (s Subject) IsOpen(rem *v1alpha1.Remediation) bool {
	return rem != nil && s.standing(rem) > past && !rem.Status.ReleaseRecovered
}

// IsFailing reports whether the release is there, and its last attempt has failed.
func (s Subject) IsFailing() bool { return s.Release != nil && flux.IsFailing(s.Release) }

// Bars reports whether a plan keeps standing consent from starting another.
func (s Subject) Bars(rem *v1alpha1.Remediation) bool {
	return s.Release != nil && rem.Status.ReleaseUID == s.Release.UID && EndedBadly(rem)
}

// EndedBadly reports whether a plan failed or was aborted, and its release has not been Ready since.
func EndedBadly(rem *v1alpha1.Remediation) bool {
	phase := rem.Status.Phase
	return (phase == v1alpha1.PhaseFailed || phase == v1alpha1.PhaseAborted) && !rem.Status.ReleaseRecovered
}
