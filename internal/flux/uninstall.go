package flux

import (
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"

	"github.com/helm-remediator/helm-remediator/remediate"
)

// Uninstall reports which failures make Flux uninstall the release, each as advice on how to turn that off.
// retriesByDefault is helm-controller's feature gate DefaultToRetryOnFailure, under which Flux remediates only the
// releases that ask for it.
func Uninstall(hr *helmv2.HelmRelease, retriesByDefault bool) (armed remediate.Uninstall) {
	uninstalls := func(retry helmv2.Retry, remediation helmv2.Remediation) bool {
		return retry == nil && remediation.GetStrategy() == helmv2.UninstallRemediationStrategy &&
			(remediation.GetRetries() != 0 || remediation.MustRemediateLastFailure())
	}
	upgrade, install := hr.GetUpgrade(), hr.GetInstall()
	if uninstalls(upgrade.GetRetry(retriesByDefault), upgrade.GetRemediation()) {
		// Digest hashes this text, so rewording it would change the digests that running plans have stored.
		armed.AfterUpgrade = "set spec.upgrade.remediation.strategy to rollback"
	}
	if uninstalls(install.GetRetry(retriesByDefault), install.GetRemediation()) {
		armed.AfterInstall = "set spec.install.remediation.retries to 0, and remediateLastFailure to false"
	}
	return armed
}

// UninstallArmed returns advice if a failed upgrade would uninstall the release, and "" otherwise. It reads only the
// spec, and ignores helm-controller's feature gates.
func UninstallArmed(hr *helmv2.HelmRelease) string { return Uninstall(hr, false).AfterUpgrade }

// ShowsRetriesByDefault reports whether the release's status shows that DefaultToRetryOnFailure is on: Flux is waiting
// to retry, although the spec does not ask for that.
func ShowsRetriesByDefault(hr *helmv2.HelmRelease) bool {
	return hr.GetActiveRetry(false) == nil && strings.HasPrefix(conditions.GetMessage(hr, meta.ReconcilingCondition), "retrying after ")
}

// IsReconciling reports whether helm-controller is in the middle of reconciling the release. ShowsRetriesByDefault sees
// nothing during that time, because the Reconciling condition has been overwritten.
func IsReconciling(hr *helmv2.HelmRelease) bool {
	return !hr.Spec.Suspend && WaitingFor(hr) == "" && conditions.GetReason(hr, meta.ReconcilingCondition) == meta.ProgressingReason
}
