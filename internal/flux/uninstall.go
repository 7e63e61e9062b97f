package flux

import (
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"

	"github.com/helm-remediator/helm-remediator/remediate"
)

// Uninstall returns the settings by which a failure uninstalls the release. With retriesByDefault, which is
// helm-controller's gate DefaultToRetryOnFailure, only a release that asks for it is remediated.
func Uninstall(hr *helmv2.HelmRelease, retriesByDefault bool) (armed remediate.Uninstall) {
	uninstalls := func(retry helmv2.Retry, remediation helmv2.Remediation) bool {
		return retry == nil && remediation.GetStrategy() == helmv2.UninstallRemediationStrategy &&
			(remediation.GetRetries() != 0 || remediation.MustRemediateLastFailure())
	}
	upgrade, install := hr.GetUpgrade(), hr.GetInstall()
	if uninstalls(upgrade.GetRetry(retriesByDefault), upgrade.GetRemediation()) {
		armed.AfterUpgrade = "set spec.upgrade.remediation.strategy to rollback"
	}
	if uninstalls(install.GetRetry(retriesByDefault), install.GetRemediation()) {
		armed.AfterInstall = "set spec.install.remediation.retries to 0, and remediateLastFailure to false"
	}
	return armed
}

// UninstallArmed names the setting by which a failed upgrade uninstalls the release, going by its spec alone, or "".
func UninstallArmed(hr *helmv2.HelmRelease) string { return Uninstall(hr, false).AfterUpgrade }

// ShowsRetriesByDefault reports whether Flux waits to retry an action for which the release has not asked that.
func ShowsRetriesByDefault(hr *helmv2.HelmRelease) bool {
	return hr.GetActiveRetry(false) == nil && strings.HasPrefix(conditions.GetMessage(hr, meta.ReconcilingCondition), "retrying after ")
}

// IsBusy reports whether Flux has begun another look, during which that does not show.
func IsBusy(hr *helmv2.HelmRelease) bool {
	return !hr.Spec.Suspend && WaitingFor(hr) == "" && conditions.GetReason(hr, meta.ReconcilingCondition) == meta.ProgressingReason
}
