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

// RequestRetry asks Flux to reset its failure counts and force an upgrade. The token identifies the request.
func RequestRetry(hr *helmv2.HelmRelease, token string) {
	for _, key := range []string{meta.ReconcileRequestAnnotation, helmv2.ResetRequestAnnotation, meta.ForceRequestAnnotation} {
		metav1.SetMetaDataAnnotation(&hr.ObjectMeta, key, token)
	}
}

// RetryRequested reports whether RequestRetry has put this token on the release.
func RetryRequested(hr *helmv2.HelmRelease, token string) bool {
	return hr.Annotations[helmv2.ResetRequestAnnotation] == token
}

// RetryPending reports whether the release has a reconcile request, from anybody, that Flux has not handled yet.
func RetryPending(hr *helmv2.HelmRelease) bool {
	token := hr.Annotations[meta.ReconcileRequestAnnotation]
	return token != "" && token != hr.Status.LastHandledReconcileAt
}

// NewerDeployed returns the deployed revision that proves that the retry has worked, or nil. A handled request is no
// proof, because Flux can handle one without upgrading.
func NewerDeployed(hr *helmv2.HelmRelease, status *v1alpha1.RemediationStatus) *helmv2.Snapshot {
	latest := hr.Status.History.Latest()
	if latest == nil || latest.Status != "deployed" {
		return nil
	}
	// A release that was installed again counts its revisions from 1.
	reinstalled := status.Approval != nil && !latest.FirstDeployed.Before(&status.Approval.Time)
	// A plan for drift needs no newer revision, because Flux may use the request only to correct the drift.
	if latest.Version > status.Run.Revision || reinstalled || status.Drift {
		return latest
	}
	return nil
}

// RetryFailed reports whether Flux has handled the retry request and failed again. Flux resets its failure count for a
// request, so any failure counted is new. The token is read from the release, since an admission policy may have
// overwritten ours.
func RetryFailed(hr *helmv2.HelmRelease) bool {
	token := hr.Annotations[meta.ReconcileRequestAnnotation]
	handled := hr.Status.LastAttemptedGeneration == hr.Generation &&
		(token == "" || hr.Annotations[meta.ForceRequestAnnotation] != token || hr.Status.LastHandledForceAt == token)
	if IsDrifted(hr) {
		// Flux stops at drift detection, so it neither handles the force request nor counts a failure.
		return hr.Status.LastAttemptedGeneration == hr.Generation && hr.Status.LastHandledReconcileAt == token
	}
	return handled && hr.Status.Failures > 0 && (conditions.IsFalse(hr, meta.ReadyCondition) || conditions.IsStalled(hr)) && WaitingFor(hr) == ""
}

// mayQuoteSecret reports whether an error of Helm's mentions a Secret, and so may quote its values.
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
