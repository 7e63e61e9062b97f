package controller

import (
	"fmt"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"

	"github.com/helm-remediator/helm-remediator/remediate/message"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// isFailed goes by Released: after a rollback Ready tells of that, and some releases are never Stalled.
func isFailed(hr *helmv2.HelmRelease) bool {
	return conditions.IsFalse(hr, helmv2.ReleasedCondition) &&
		conditions.HasAnyReason(hr, helmv2.ReleasedCondition, helmv2.UpgradeFailedReason, helmv2.InstallFailedReason)
}

func isReady(hr *helmv2.HelmRelease) bool {
	return conditions.IsTrue(hr, meta.ReadyCondition) && hr.Status.LastAttemptedGeneration == hr.Generation
}

// isAttempting reports whether a Helm action may be under way. Ready also stays Unknown on a release that
// has no retries left, once a dependency has come back.
func isAttempting(hr *helmv2.HelmRelease) bool {
	return conditions.IsUnknown(hr, meta.ReadyCondition) && !conditions.IsStalled(hr) && !hr.Spec.Suspend
}

func failureOf(hr *helmv2.HelmRelease) string {
	return conditions.GetMessage(hr, helmv2.ReleasedCondition)
}

// waitingFor says what keeps Flux from attempting the release, or "".
func waitingFor(hr *helmv2.HelmRelease) string {
	if hr.Spec.Suspend {
		return "the release is suspended"
	}
	what := map[string]string{
		helmv2.DependencyNotReadyReason: "a dependency", "SourceNotReady": "its source", helmv2.ArtifactFailedReason: "its chart",
		"AccessDenied": "access to its source", "ValuesError": "its values", "RESTClientError": "its cluster",
	}[conditions.GetReason(hr, meta.ReadyCondition)]
	switch what {
	case "":
		return ""
	case "its values":
		// That message may quote a Secret.
		return "Flux is waiting for " + what
	}
	return "Flux is waiting for " + what + ": " + step.Shorten(conditions.GetMessage(hr, meta.ReadyCondition), 300)
}

// notCurrent says why the failure may no longer be what Flux would meet, or "".
func notCurrent(hr *helmv2.HelmRelease) string {
	if why := waitingFor(hr); why != "" || hr.Status.LastAttemptedGeneration == hr.Generation {
		return why
	}
	return "Flux has not yet attempted the release's latest spec"
}

// failureKey stays the same while Flux retries to no avail. The message itself does not: it holds addresses and random values.
func failureKey(hr *helmv2.HelmRelease) string {
	var refused []string
	for _, r := range message.Parse(failureOf(hr)) {
		refused = append(refused, fmt.Sprint(r.Kind, r.Namespace, r.Name, r.Fields, r.Cause))
	}
	slices.Sort(refused)
	status := hr.Status
	return fmt.Sprint(hr.UID, status.LastAttemptedGeneration, status.LastAttemptedRevision, status.LastAttemptedRevisionDigest,
		status.LastAttemptedConfigDigest, migratesClaims(hr), uninstallArmed(hr), refused)
}

// uninstallArmed names the setting by which a failure uninstalls the release, or "".
func uninstallArmed(hr *helmv2.HelmRelease) string {
	armed := func(retry helmv2.Retry, remediation helmv2.Remediation) bool {
		return retry == nil && remediation.GetStrategy() == helmv2.UninstallRemediationStrategy &&
			(remediation.GetRetries() != 0 || remediation.MustRemediateLastFailure())
	}
	upgrade, install := hr.GetUpgrade(), hr.GetInstall()
	switch {
	case armed(upgrade.GetRetry(false), upgrade.GetRemediation()):
		return "set spec.upgrade.remediation.strategy to rollback"
	case conditions.GetReason(hr, helmv2.ReleasedCondition) == helmv2.InstallFailedReason &&
		armed(install.GetRetry(false), install.GetRemediation()):
		return "set spec.install.remediation.retries to 0, and remediateLastFailure to false"
	}
	return ""
}
