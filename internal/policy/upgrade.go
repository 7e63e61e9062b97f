package policy

import (
	"fmt"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/cause"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Upgrade is the goal of unblocking an install, an upgrade or a drift correction that has failed.
type Upgrade struct{}

func (Upgrade) String() string { return string(v1alpha1.GoalUpgrade) }

// EmptyPlan implements Goal.
func (Upgrade) EmptyPlan() v1alpha1.Plan { return v1alpha1.Plan{} }

// IsRequested implements Goal.
func (Upgrade) IsRequested() bool { return false }

// RetriesUpgrade implements Goal.
func (Upgrade) RetriesUpgrade() bool { return true }

// IsWorthPlanning checks only the release's conditions, so that a release that has not failed costs no request.
func (Upgrade) IsWorthPlanning(hr *helmv2.HelmRelease) bool {
	return MayHaveBlocker(hr) || cause.MayStandStill(hr)
}

// Planner implements Goal.
func (Upgrade) Planner(hr *helmv2.HelmRelease) remediate.Goal {
	return remediate.Upgrade{Failure: flux.Failure(hr), Attempting: flux.IsAttempting(flux.Unheld(hr)), Survey: (&cause.Surveyor{Release: hr}).Survey}
}

// Key is empty, because an upgrade's plan depends on nothing but the failure.
func (Upgrade) Key(*helmv2.HelmRelease) string { return "" }

// Unwanted implements Goal.
func (Upgrade) Unwanted(hr *helmv2.HelmRelease) string {
	if flux.IsRefused(hr) {
		return ""
	}
	return "the release no longer fails"
}

// NotCurrent implements Goal.
func (Upgrade) NotCurrent(hr *helmv2.HelmRelease) string { return flux.NotCurrent(hr) }

// Outcome waits for a newer revision that is Ready, because Flux can consume a reconcile request without upgrading.
func (Upgrade) Outcome(hr *helmv2.HelmRelease, status *v1alpha1.RemediationStatus) string {
	deployed := flux.NewerDeployed(hr, status)
	if deployed == nil || !flux.IsReady(hr) {
		return ""
	}
	outcome := fmt.Sprintf("the release is Ready on revision %d, chart %s", deployed.Version, deployed.VersionedChartName())
	if Uses(&status.Plan, v1alpha1.RetryRelease) {
		return outcome
	}
	var repaired []string
	for _, b := range status.Blockers {
		repaired = append(repaired, b.Kind+" "+b.Name)
	}
	return outcome + ". Repaired: " + kube.Shorten(strings.Join(repaired, ", "), 250)
}

// RulesOut is always false, because an upgrade's plan starts from a failure and not from a person's request.
func (Upgrade) RulesOut(*helmv2.HelmRelease, *v1alpha1.Plan) bool { return false }

// IsRevoked is always false, because an upgrade has no request that could be taken back.
func (Upgrade) IsRevoked(*helmv2.HelmRelease) bool { return false }

// CloseRequest does nothing, because an upgrade has no request to remove.
func (Upgrade) CloseRequest(*helmv2.HelmRelease, string, v1alpha1.Phase) {}

// DropRequest does nothing, because an upgrade has no request to remove.
func (Upgrade) DropRequest(*helmv2.HelmRelease) {}
