package flux

import (
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// RequestRetry asks for a fresh attempt, under a token that stands for the request.
func RequestRetry(hr *helmv2.HelmRelease, token string) {
	for _, key := range []string{meta.ReconcileRequestAnnotation, helmv2.ResetRequestAnnotation, meta.ForceRequestAnnotation} {
		metav1.SetMetaDataAnnotation(&hr.ObjectMeta, key, token)
	}
}

// RetryRequested reports whether that request has been made.
func RetryRequested(hr *helmv2.HelmRelease, token string) bool {
	return hr.Annotations[helmv2.ResetRequestAnnotation] == token
}

// RetryPending reports whether anybody has made such a request that Flux has not taken up.
func RetryPending(hr *helmv2.HelmRelease) bool {
	token := hr.Annotations[meta.ReconcileRequestAnnotation]
	return token != "" && token != hr.Status.LastHandledReconcileAt
}

// NewerDeployed returns the revision that proves an upgrade. A token alone does not: Flux can consume it without one.
func NewerDeployed(hr *helmv2.HelmRelease, status *v1alpha1.RemediationStatus) *helmv2.Snapshot {
	latest := hr.Status.History.Latest()
	if latest == nil || latest.Status != "deployed" {
		return nil
	}
	// A release that was installed again counts its revisions from 1.
	reinstalled := status.Approval != nil && !latest.FirstDeployed.Before(&status.Approval.Time)
	// After drift there was nothing to upgrade, and Flux spends the request on any correction that it has left to make.
	if latest.Version > status.Run.Revision || reinstalled || status.Drift {
		return latest
	}
	return nil
}

// RetryFailed reads the failure count, which Flux resets when it takes up a request. It waits for whichever token
// is on the release, since a policy may have overwritten ours.
func RetryFailed(hr *helmv2.HelmRelease) bool {
	token := hr.Annotations[meta.ReconcileRequestAnnotation]
	taken := hr.Status.LastAttemptedGeneration == hr.Generation &&
		(hr.Annotations[meta.ForceRequestAnnotation] != token || hr.Status.LastHandledForceAt == token)
	if IsDrifted(hr) {
		// Flux gets no further than this, so it takes up no force and counts no failure.
		return hr.Status.LastAttemptedGeneration == hr.Generation && hr.Status.LastHandledReconcileAt == token
	}
	return taken && hr.Status.Failures > 0 && (conditions.IsFalse(hr, meta.ReadyCondition) || conditions.IsStalled(hr)) && WaitingFor(hr) == ""
}

// mayQuoteSecret is for Helm's errors, which can quote a Secret's values.
func mayQuoteSecret(text string) bool { return strings.Contains(strings.ToLower(text), "secret") }

// RetryError says why the retry has failed.
func RetryError(hr *helmv2.HelmRelease) string {
	condition := meta.ReadyCondition
	if IsRefused(hr) && !IsDrifted(hr) {
		condition = helmv2.ReleasedCondition
	}
	if text := conditions.GetMessage(hr, condition); !mayQuoteSecret(text) {
		return kube.Shorten(text, 500)
	}
	return "see the HelmRelease's " + condition + " condition"
}
