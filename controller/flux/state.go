// Package flux holds what we know of helm-controller: how to read a HelmRelease, hold it, and have it retried.
// The controller and the command line both go by it.
package flux

import (
	"fmt"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"

	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/message"
)

// IsFailing goes by Released: after a rollback Ready tells of that, and some releases are never Stalled.
func IsFailing(hr *helmv2.HelmRelease) bool { return conditions.IsFalse(hr, helmv2.ReleasedCondition) }

// IsRefused reports whether what has failed is an install or an upgrade.
func IsRefused(hr *helmv2.HelmRelease) bool {
	return IsFailing(hr) && conditions.HasAnyReason(hr, helmv2.ReleasedCondition, helmv2.UpgradeFailedReason, helmv2.InstallFailedReason)
}

// IsReady reports whether the release's latest spec is deployed.
func IsReady(hr *helmv2.HelmRelease) bool {
	return conditions.IsTrue(hr, meta.ReadyCondition) && hr.Status.LastAttemptedGeneration == hr.Generation
}

// IsAttempting reports whether a Helm action may be under way. Ready also stays Unknown on a release that
// has no retries left, once a dependency has come back.
func IsAttempting(hr *helmv2.HelmRelease) bool {
	return conditions.IsUnknown(hr, meta.ReadyCondition) && !conditions.IsStalled(hr) && !hr.Spec.Suspend
}

// Failure returns the last attempt's error.
func Failure(hr *helmv2.HelmRelease) string {
	return conditions.GetMessage(hr, helmv2.ReleasedCondition)
}

// WaitingFor says what keeps Flux from attempting the release, or "".
func WaitingFor(hr *helmv2.HelmRelease) string {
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
	return "Flux is waiting for " + what + ": " + kube.Shorten(conditions.GetMessage(hr, meta.ReadyCondition), 300)
}

// NotCurrent says why the failure may no longer be what Flux would meet, or "".
func NotCurrent(hr *helmv2.HelmRelease) string {
	if why := WaitingFor(hr); why != "" || hr.Status.LastAttemptedGeneration == hr.Generation {
		return why
	}
	return "Flux has not yet attempted the release's latest spec"
}

// FailureKey stays the same while Flux retries to no avail. The message itself does not: it holds addresses and random values.
func FailureKey(hr *helmv2.HelmRelease) string {
	var refused []string
	for _, r := range message.Parse(Failure(hr)) {
		refused = append(refused, fmt.Sprint(r.Kind, r.Namespace, r.Name, r.Fields, r.Cause))
	}
	slices.Sort(refused)
	status := hr.Status
	return fmt.Sprint(hr.UID, status.LastAttemptedGeneration, status.LastAttemptedRevision, status.LastAttemptedRevisionDigest,
		status.LastAttemptedConfigDigest, UninstallArmed(hr), refused)
}

// UninstallArmed names the setting by which a failure uninstalls the release, or "".
func UninstallArmed(hr *helmv2.HelmRelease) string {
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
