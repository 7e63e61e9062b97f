package policy

import (
	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// MayHaveBlocker reports whether Flux's error points to an object that is in an upgrade's way.
func MayHaveBlocker(hr *helmv2.HelmRelease) bool {
	return flux.IsRefused(hr) && remediate.Suspicious(flux.Failure(hr))
}

// IsSpeculative reports whether nothing on the release says that a failure has a remedy. If the cluster cannot be looked at,
// such a release gets neither a Blocked plan nor an error.
func IsSpeculative(goal Goal, hr *helmv2.HelmRelease) bool {
	return goal == Upgrade{} && !MayHaveBlocker(hr)
}

// IsForStandstill reports whether a plan is for an attempt of which the API server refuses nothing.
// Its grounds can go at any moment, and no blocker stops the attempt that follows its hold.
func IsForStandstill(plan *v1alpha1.Plan) bool {
	return Uses(plan, v1alpha1.DeleteStuckPod) || Uses(plan, v1alpha1.RetryRelease)
}

// Unconfirmed is the stop of a plan that the second look has not given again.
func Unconfirmed(hr *helmv2.HelmRelease, plan *v1alpha1.Plan) *v1alpha1.Stop {
	stop := &v1alpha1.Stop{Phase: v1alpha1.PhaseSuperseded, Cause: "a second look did not give the same plan"}
	if Uses(plan, v1alpha1.RetryRelease) && flux.IsRefused(hr) {
		// The end of the hold is a retry too, so standing consent must not start another.
		stop.Phase = v1alpha1.PhaseFailed
	}
	return stop
}
