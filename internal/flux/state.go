// Package flux holds what we know of helm-controller: how to read a HelmRelease, suspend it, and have it retried. The
// controller and the command line both use it.
package flux

import (
	"fmt"
	"slices"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
)

const (
	stateErrorReason = "StateError"
	// driftErrorText tells a StateError of drift detection from one of Helm's storage or of the connection.
	driftErrorText = "unable to determine cluster state"
)

// FailedCondition returns the condition that describes the release's failure, or nil. It prefers Released, because
// Ready describes the rollback once there has been one, and some releases never become Stalled.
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

// IsFailing reports whether the release has failed in any way. Waiting for a dependency is not a failure.
func IsFailing(hr *helmv2.HelmRelease) bool { return FailedCondition(hr) != nil }

// IsRefused reports whether the release's install, upgrade or drift detection has failed.
func IsRefused(hr *helmv2.HelmRelease) bool {
	return IsDrifted(hr) || conditions.IsFalse(hr, helmv2.ReleasedCondition) &&
		conditions.HasAnyReason(hr, helmv2.ReleasedCondition, helmv2.UpgradeFailedReason, helmv2.InstallFailedReason)
}

// RetriesOnResume reports whether Flux will retry the release by itself once it is resumed. Resuming makes a new
// generation, which resets Flux's failure counts.
func RetriesOnResume(hr *helmv2.HelmRelease) bool {
	return conditions.IsFalse(hr, helmv2.ReleasedCondition) ||
		conditions.IsFalse(hr, helmv2.TestSuccessCondition) && conditions.IsFalse(hr, meta.ReadyCondition)
}

// IsDrifted reports whether the release is deployed, and its drift detection fails.
func IsDrifted(hr *helmv2.HelmRelease) bool {
	failed := FailedCondition(hr)
	return failed != nil && failed.Reason == stateErrorReason && strings.Contains(failed.Message, driftErrorText)
}

// MinimalConditions returns only the parts of the conditions that IsRefused reads, to keep the cache small.
func MinimalConditions(hr *helmv2.HelmRelease) (kept []metav1.Condition) {
	if released := conditions.Get(hr, helmv2.ReleasedCondition); released != nil {
		kept = append(kept, metav1.Condition{Type: released.Type, Status: released.Status, Reason: released.Reason})
	}
	if IsDrifted(hr) {
		kept = append(kept, metav1.Condition{Type: meta.ReadyCondition, Status: metav1.ConditionFalse, Reason: stateErrorReason, Message: driftErrorText})
	}
	return kept
}

// IsReady reports whether the release's latest spec is deployed.
func IsReady(hr *helmv2.HelmRelease) bool {
	return conditions.IsTrue(hr, meta.ReadyCondition) && hr.Status.LastAttemptedGeneration == hr.Generation
}

// IsAttempting reports whether a Helm action may be under way. Ready=Unknown alone does not show that, because a
// Stalled release also has it after a dependency has recovered.
func IsAttempting(hr *helmv2.HelmRelease) bool {
	return conditions.IsUnknown(hr, meta.ReadyCondition) && !conditions.IsStalled(hr) && !hr.Spec.Suspend
}

// Failure returns the last attempt's error.
func Failure(hr *helmv2.HelmRelease) string {
	return ptr.Deref(FailedCondition(hr), metav1.Condition{}).Message
}

// SafeFailure returns the last attempt's error for logs and messages. It is shortened, or withheld if it may quote a Secret.
func SafeFailure(hr *helmv2.HelmRelease) string {
	failure := Failure(hr)
	if conditions.GetReason(hr, meta.ReadyCondition) == "ValuesError" || mayQuoteSecret(failure) && len(message.Parse(failure)) > 0 {
		return withheldMessage
	}
	return kube.Shorten(failure, 600)
}

// WaitingFor says what keeps Flux from attempting the release, or returns "".
func WaitingFor(hr *helmv2.HelmRelease) string {
	if hr.Spec.Suspend {
		return "the release is suspended"
	}
	reason := conditions.GetReason(hr, meta.ReadyCondition)
	what := map[string]string{
		helmv2.DependencyNotReadyReason: "a dependency", "SourceNotReady": "its source", helmv2.ArtifactFailedReason: "its chart",
		"AccessDenied": "access to its source", "ValuesError": "its values", "RESTClientError": "its cluster",
		stateErrorReason: "its cluster or Helm's storage", "ResourceManagerError": "its cluster", "FactoryError": "Helm's storage",
		"ChartMutateError": "a chart that it can use", meta.InvalidCELExpressionReason: "valid health checks",
	}[reason]
	switch {
	case what == "" || IsDrifted(hr):
		return ""
	case reason == "ValuesError", reason == stateErrorReason && mayQuoteSecret(conditions.GetMessage(hr, meta.ReadyCondition)):
		// The condition's message is left out, because it may quote a Secret.
		return "Flux is waiting for " + what
	}
	return "Flux is waiting for " + what + ": " + kube.Shorten(conditions.GetMessage(hr, meta.ReadyCondition), 300)
}

// NotCurrent says why the release's last failure may be out of date, or returns "".
func NotCurrent(hr *helmv2.HelmRelease) string {
	if why := WaitingFor(hr); why != "" || hr.Status.LastAttemptedGeneration == hr.Generation {
		return why
	}
	return "Flux has not yet attempted the release's latest spec"
}

// FailureKey identifies a failure, and stays the same while Flux's retries fail in the same way. The error message
// cannot serve for that, because it holds memory addresses and random values.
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

// LastChange returns a time by which Flux had written a release's conditions. Their times are rounded down to whole seconds.
func LastChange(hr *helmv2.HelmRelease) (last time.Time) {
	for _, c := range hr.Status.Conditions {
		if c.LastTransitionTime.After(last) {
			last = c.LastTransitionTime.Time
		}
	}
	return last.Add(time.Second)
}
