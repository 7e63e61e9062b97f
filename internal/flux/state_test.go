package flux

import (
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	. "github.com/onsi/gomega"
)

// failedRelease has failed on its current spec, with a retry that Flux has taken up.
func failedRelease() *helmv2.HelmRelease {
	hr := &helmv2.HelmRelease{}
	hr.Annotations = map[string]string{meta.ReconcileRequestAnnotation: "token", meta.ForceRequestAnnotation: "token"}
	hr.Generation, hr.Status.LastAttemptedGeneration, hr.Status.Failures, hr.Status.LastHandledForceAt = 3, 3, 1, "token"
	conditions.MarkFalse(hr, helmv2.ReleasedCondition, helmv2.UpgradeFailedReason, "failed")
	conditions.MarkFalse(hr, meta.ReadyCondition, helmv2.UpgradeFailedReason, "failed")
	return hr
}

func TestStateOfAFailure(t *testing.T) {
	attempting := func(hr *helmv2.HelmRelease) {
		conditions.MarkUnknown(hr, meta.ReadyCondition, meta.ProgressingReason, "")
	}
	for name, c := range map[string]struct {
		change                           func(*helmv2.HelmRelease)
		current, attempting, retryFailed bool
	}{
		"at rest":         {func(*helmv2.HelmRelease) {}, true, false, true},
		"attempting":      {attempting, true, true, false},
		"new spec":        {func(hr *helmv2.HelmRelease) { hr.Generation++ }, false, false, false},
		"suspended":       {func(hr *helmv2.HelmRelease) { hr.Spec.Suspend = true }, false, false, false},
		"token not taken": {func(hr *helmv2.HelmRelease) { hr.Status.LastHandledForceAt = "older" }, true, false, false},
		"tokens removed":  {func(hr *helmv2.HelmRelease) { hr.Annotations = nil }, true, false, true},
		"dependency gone": {func(hr *helmv2.HelmRelease) {
			conditions.MarkFalse(hr, meta.ReadyCondition, helmv2.DependencyNotReadyReason, "")
		}, false, false, false},
		"dependency back, no retries left": {func(hr *helmv2.HelmRelease) {
			attempting(hr)
			conditions.MarkStalled(hr, "RetriesExceeded", "")
		}, true, false, true},
	} {
		hr := failedRelease()
		c.change(hr)
		NewWithT(t).Expect([]bool{NotCurrent(hr) == "", IsAttempting(hr), RetryFailed(hr)}).To(
			Equal([]bool{c.current, c.attempting, c.retryFailed}), name)
	}
}

func TestRetryErrorQuotesNoSecret(t *testing.T) {
	hr := failedRelease()
	conditions.MarkFalse(hr, helmv2.ReleasedCondition, helmv2.UpgradeFailedReason, `Secret "s" is invalid: patch: Invalid value: "hunter2"`)
	NewWithT(t).Expect(RetryError(hr)).To(Equal("see the HelmRelease's Released condition"))
}
