// Package flux holds what we know of helm-controller: how to read a HelmRelease, hold it, and have it retried.
// The controller and the command line both go by it.
package flux

import (
	"fmt"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
)

const (
	stateError = "StateError"
	// driftFailure is what tells that error of drift detection from one of Helm's storage or of the connection.
	driftFailure = "unable to determine cluster state"
)

// FailedCondition returns the condition that tells of the release's failure, or nil. That is Released where it can be:
// after a rollback Ready tells of that, and some releases are never Stalled.
func FailedCondition(hr *helmv2.HelmRelease) *metav1.Condition {
	switch {
	case conditions.IsFalse(hr, helmv2.ReleasedCondition):
		return conditions.Get(hr, helmv2.ReleasedCondition)
	case conditions.IsStalled(hr) && !conditions.IsFalse(hr, meta.ReadyCondition):
		return conditions.Get(hr, meta.StalledCondition)
	case conditions.IsFalse(hr, meta.ReadyCondition) && conditions.GetReason(hr, meta.ReadyCondition) != helmv2.DependencyNotReadyReason:
		return conditions.Get(hr, meta.ReadyCondition)
	}
	return nil
}

// IsFailing reports whether the release has failed, in whatever way. One that waits for another has not.
func IsFailing(hr *helmv2.HelmRelease) bool { return FailedCondition(hr) != nil }

// IsRefused reports whether what has failed is an install, an upgrade or drift detection.
func IsRefused(hr *helmv2.HelmRelease) bool {
	return IsDrifted(hr) || conditions.IsFalse(hr, helmv2.ReleasedCondition) &&
		conditions.HasAnyReason(hr, helmv2.ReleasedCondition, helmv2.UpgradeFailedReason, helmv2.InstallFailedReason)
}

// RetriesOnResume reports whether Flux attempts the release again, unasked, after a hold: a new generation resets its count of failures.
func RetriesOnResume(hr *helmv2.HelmRelease) bool {
	return conditions.IsFalse(hr, helmv2.ReleasedCondition) ||
		conditions.IsFalse(hr, helmv2.TestSuccessCondition) && conditions.IsFalse(hr, meta.ReadyCondition)
}

// IsDrifted reports whether the release is deployed, and its drift detection fails.
func IsDrifted(hr *helmv2.HelmRelease) bool {
	failed := FailedCondition(hr)
	return failed != nil && failed.Reason == stateError && strings.Contains(failed.Message, driftFailure)
}

// Essentials returns as little of the conditions as IsRefused needs.
func Essentials(hr *helmv2.HelmRelease) (kept []metav1.Condition) {
	if released := conditions.Get(hr, helmv2.ReleasedCondition); released != nil {
		kept = append(kept, metav1.Condition{Type: released.Type, Status: released.Status, Reason: released.Reason})
	}
	if IsDrifted(hr) {
		kept = append(kept, metav1.Condition{Type: meta.ReadyCondition, Status: metav1.ConditionFalse, Reason: stateError, Message: driftFailure})
	}
	return kept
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
	return ptr.Deref(FailedCondition(hr), metav1.Condition{}).Message
}

// SafeFailure is Failure for where it may be passed on, as to a log.
func SafeFailure(hr *helmv2.HelmRelease) string {
	failure := Failure(hr)
	if conditions.GetReason(hr, meta.ReadyCondition) == "ValuesError" || mayQuoteSecret(failure) && len(message.Parse(failure)) > 0 {
		return "it may quote a Secret, so see the HelmRelease's conditions"
	}
	return kube.Shorten(failure, 600)
}

// WaitingFor says what keeps Flux from attempting the release, or "".
func WaitingFor(hr *helmv2.HelmRelease) string {
	if hr.Spec.Suspend {
		return "the release is suspended"
	}
	what := map[string]string{
		helmv2.DependencyNotReadyReason: "a dependency", "SourceNotReady": "its source", helmv2.ArtifactFailedReason: "its chart",
		"AccessDenied": "access to its source", "ValuesError": "its values", "RESTClientError": "its cluster",
		stateError: "its cluster or Helm's storage", "ResourceManagerError": "its cluster", "FactoryError": "Helm's storage",
		"ChartMutateError": "a chart that it can use", meta.InvalidCELExpressionReason: "valid health checks",
	}[conditions.GetReason(hr, meta.ReadyCondition)]
	switch {
	case what == "" || IsDrifted(hr):
		return ""
	case what == "its values", conditions.GetReason(hr, meta.ReadyCondition) == stateError && mayQuoteSecret(conditions.GetMessage(hr, meta.ReadyCondition)):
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
		status.LastAttemptedConfigDigest, UninstallArmed(hr), IsDrifted(hr), refused, message.Stalls(Failure(hr)))
}
