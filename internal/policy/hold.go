package policy

import (
	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
)

// MayLift reports whether the release's hold belongs to this plan, even if somebody has removed the hold annotation.
func MayLift(hr *helmv2.HelmRelease, rem *v1alpha1.Remediation) bool {
	holder := flux.Holder(hr)
	return holder == rem.Name || holder == "" && (flux.IsMarked(hr) || flux.SuspendedByUsAlone(hr) && ConsentTo(hr, &rem.Status.Plan) != "")
}

// Lift ends a plan's hold on its release, and records that the plan's approval is used up.
func Lift(hr *helmv2.HelmRelease, rem *v1alpha1.Remediation) {
	SpendNow(hr, rem)
	flux.Lift(hr)
}
