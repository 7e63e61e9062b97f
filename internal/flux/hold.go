package flux

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// IsMarked reports whether a release has our hold annotation or our finalizer.
func IsMarked(hr *helmv2.HelmRelease) bool {
	return Holder(hr) != "" || controllerutil.ContainsFinalizer(hr, v1alpha1.Finalizer)
}

// IsHeld reports whether a release is suspended under our marks. The plan that set them may have given up, or be gone.
func IsHeld(hr *helmv2.HelmRelease) bool { return hr.Spec.Suspend && IsMarked(hr) }

// KeepsCopy reports whether a release has the finalizer of a plan that keeps a staging claim without a hold.
func KeepsCopy(hr *helmv2.HelmRelease) bool {
	return controllerutil.ContainsFinalizer(hr, v1alpha1.StagingFinalizer)
}

// Holder returns the name of the Remediation that has suspended a release, or "". The annotation can be trusted,
// because whoever can write it can also give consent.
func Holder(hr *helmv2.HelmRelease) string { return hr.Annotations[v1alpha1.HoldAnnotation] }

// Suspend suspends a release, and marks it as held by a Remediation.
func Suspend(hr *helmv2.HelmRelease, remediation string) {
	hr.Spec.Suspend = true
	metav1.SetMetaDataAnnotation(&hr.ObjectMeta, v1alpha1.HoldAnnotation, remediation)
	controllerutil.AddFinalizer(hr, v1alpha1.Finalizer)
}

// Unheld returns a release as it would be without our hold, which hides whether Flux is at work or has given up.
func Unheld(hr *helmv2.HelmRelease) *helmv2.HelmRelease {
	if !IsHeld(hr) {
		return hr
	}
	hr = hr.DeepCopy()
	hr.Spec.Suspend, hr.Generation = false, hr.Status.LastAttemptedGeneration
	return hr
}

// SuspendedByUsAlone reports whether a release is suspended, and nobody else has asked for that.
func SuspendedByUsAlone(hr *helmv2.HelmRelease) bool {
	return hr.Spec.Suspend && (isManagedOnlyByUs(hr, "spec", "suspend") || IsMarked(hr) && hasNoManager(hr, "spec", "suspend"))
}

func isManagedOnlyByUs(hr *helmv2.HelmRelease, path ...string) bool {
	return slices.Equal(kube.ManagersOf(hr, path...), []string{v1alpha1.Component})
}

// hasNoManager reports whether a field has no manager although other fields do. That can happen to our fields: when
// kustomize-controller takes over kubectl's fields, it writes back the managedFields that it read earlier, which drops
// any entry that we have added since.
func hasNoManager(hr *helmv2.HelmRelease, path ...string) bool {
	return len(hr.ManagedFields) > 0 && len(kube.ManagersOf(hr, path...)) == 0
}

// Lift ends our hold: it resumes the release, and removes our marks. The release stays suspended if somebody else has
// suspended it too, or if it is being deleted, since Flux would then uninstall it.
func Lift(hr *helmv2.HelmRelease) {
	if hr.DeletionTimestamp == nil && SuspendedByUsAlone(hr) {
		hr.Spec.Suspend = false
	}
	removeMarks(hr, true)
}

// Unmark removes the annotations and the finalizer of our hold, and leaves spec.suspend as it is.
func Unmark(hr *helmv2.HelmRelease) { removeMarks(hr, IsMarked(hr)) }

func removeMarks(hr *helmv2.HelmRelease, held bool) {
	removeShield(hr, held)
	delete(hr.Annotations, v1alpha1.HoldAnnotation)
	controllerutil.RemoveFinalizer(hr, v1alpha1.Finalizer)
}

// Hold is the state of a running plan's suspension of its release.
type Hold int

// A hold is either kept, or lost in one of three ways.
const (
	HoldKept Hold = iota
	HoldReleaseDeleted
	// HoldResumed also covers a release that has been suspended again, because Flux may have acted in between.
	HoldResumed
	HoldSpecChanged
)

// HoldOf compares a release with what it was when a running plan suspended it.
func HoldOf(hr *helmv2.HelmRelease, rem *v1alpha1.Remediation) Hold {
	run := rem.Status.Run
	generationChanged := hr.Generation != run.HoldGeneration
	switch {
	case hr.DeletionTimestamp != nil || hr.UID != rem.Status.ReleaseUID:
		return HoldReleaseDeleted
	case !hr.Spec.Suspend, generationChanged && !slices.Contains(kube.ManagersOf(hr, "spec", "suspend"), v1alpha1.Component):
		return HoldResumed
	case Holder(hr) != rem.Name, generationChanged && Digest(hr) != run.HoldDigest:
		return HoldSpecChanged
	}
	return HoldKept
}

// Digest returns a hash of a release's spec. It leaves out the fields that are known to affect neither what Helm
// renders nor how Helm applies it, so that a change to those does not stop a plan.
func Digest(hr *helmv2.HelmRelease) string {
	spec := hr.Spec.DeepCopy()
	spec.Suspend, spec.DependsOn, spec.Interval, spec.Timeout, spec.MaxHistory, spec.PersistentClient = false, nil, metav1.Duration{}, nil, nil, nil
	spec.DriftDetection, spec.Test, spec.Rollback, spec.Uninstall, spec.WaitStrategy, spec.HealthCheckExprs = nil, nil, nil, nil, nil, nil
	if spec.Chart != nil {
		spec.Chart.ObjectMeta, spec.Chart.Spec.Interval = nil, nil
	}
	install, upgrade := hr.GetInstall(), hr.GetUpgrade()
	install.Timeout, install.Strategy, install.Remediation, install.DisableWait, install.DisableWaitForJobs = nil, nil, nil, false, false
	upgrade.Timeout, upgrade.Strategy, upgrade.Remediation, upgrade.DisableWait, upgrade.DisableWaitForJobs = nil, nil, nil, false, false
	spec.Install, spec.Upgrade = &install, &upgrade
	// Marshal cannot fail, because the spec was decoded from JSON.
	data, _ := json.Marshal([]any{spec, UninstallArmed(hr)})
	return fmt.Sprintf("sha256:%x", sha256.Sum256(data))
}

// IsIdle reports whether helm-controller has seen the latest spec, and runs no Helm action on it.
func IsIdle(hr *helmv2.HelmRelease) bool {
	switch {
	case hr.DeletionTimestamp != nil:
		return true
	case hr.Spec.Suspend:
		return hr.Status.ObservedGeneration >= hr.Generation
	}
	return WaitingFor(hr) != "" || hr.Status.LastAttemptedGeneration == hr.Generation && !IsAttempting(hr)
}
