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

// IsMarked reports whether a release bears any trace of a hold.
func IsMarked(hr *helmv2.HelmRelease) bool {
	return hr.Annotations[v1alpha1.HoldAnnotation] != "" || controllerutil.ContainsFinalizer(hr, v1alpha1.Finalizer)
}

// Holder names the Remediation that has suspended a release, or "". Only those who can give consent can write it.
func Holder(hr *helmv2.HelmRelease) string { return hr.Annotations[v1alpha1.HoldAnnotation] }

// Suspend holds a release for a Remediation.
func Suspend(hr *helmv2.HelmRelease, remediation string) {
	hr.Spec.Suspend = true
	metav1.SetMetaDataAnnotation(&hr.ObjectMeta, v1alpha1.HoldAnnotation, remediation)
	controllerutil.AddFinalizer(hr, v1alpha1.Finalizer)
}

// SuspendedByUsAlone reports whether a release is suspended, and nobody else has asked for that.
func SuspendedByUsAlone(hr *helmv2.HelmRelease) bool {
	return hr.Spec.Suspend && (isOursAlone(hr, "spec", "suspend") || IsMarked(hr) && isOrphaned(hr, "spec", "suspend"))
}

func isOursAlone(hr *helmv2.HelmRelease, path ...string) bool {
	return slices.Equal(kube.ManagersOf(hr, path...), []string{v1alpha1.Component})
}

// isOrphaned reports whether a field has no manager while others have. When kustomize-controller takes over kubectl's fields,
// it writes back all managers as it has read them, and so disowns what we have written in between.
func isOrphaned(hr *helmv2.HelmRelease, path ...string) bool {
	return len(hr.ManagedFields) > 0 && len(kube.ManagersOf(hr, path...)) == 0
}

// Lift takes off our marks and our suspension. Somebody else's stays, and so does that of a release that is
// being deleted, which Flux would otherwise uninstall.
func Lift(hr *helmv2.HelmRelease) {
	if hr.DeletionTimestamp == nil && SuspendedByUsAlone(hr) {
		hr.Spec.Suspend = false
	}
	unmark(hr, true)
}

// Unmark takes off our marks alone.
func Unmark(hr *helmv2.HelmRelease) { unmark(hr, IsMarked(hr)) }

func unmark(hr *helmv2.HelmRelease, held bool) {
	unshield(hr, held)
	delete(hr.Annotations, v1alpha1.HoldAnnotation)
	controllerutil.RemoveFinalizer(hr, v1alpha1.Finalizer)
}

// Hold is what has become of a plan's hold.
type Hold int

// The states of a hold.
const (
	HoldKept Hold = iota
	HoldReleaseDeleted
	// HoldResumed is also for a release that has been suspended again since: Flux may have acted in between.
	HoldResumed
	HoldSpecChanged
)

// HoldOf compares a release with what it was when a running plan suspended it.
func HoldOf(hr *helmv2.HelmRelease, rem *v1alpha1.Remediation) Hold {
	run := rem.Status.Run
	moved := hr.Generation != run.HoldGeneration
	switch {
	case hr.DeletionTimestamp != nil || hr.UID != rem.Status.ReleaseUID:
		return HoldReleaseDeleted
	case !hr.Spec.Suspend, moved && !slices.Contains(kube.ManagersOf(hr, "spec", "suspend"), v1alpha1.Component):
		return HoldResumed
	case Holder(hr) != rem.Name, moved && Digest(hr) != run.HoldDigest:
		return HoldSpecChanged
	}
	return HoldKept
}

// Digest covers all of a spec but what is known to alter neither the render nor how it is applied.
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
	// What was decoded from JSON encodes again.
	data, _ := json.Marshal([]any{spec, UninstallArmed(hr)})
	return fmt.Sprintf("sha256:%x", sha256.Sum256(data))
}

// IsAtRest reports whether helm-controller has seen the latest spec, and runs no Helm action on it.
func IsAtRest(hr *helmv2.HelmRelease) bool {
	switch {
	case hr.DeletionTimestamp != nil:
		return true
	case hr.Spec.Suspend:
		return hr.Status.ObservedGeneration >= hr.Generation
	}
	return WaitingFor(hr) != "" || hr.Status.LastAttemptedGeneration == hr.Generation && !IsAttempting(hr)
}
