package pvc

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// Kubernetes' volume controller writes these annotations.
const (
	BindCompleted     = "pv.kubernetes.io/bind-completed"
	BoundByController = "pv.kubernetes.io/bound-by-controller"
)

// A claim and its backups have the same origin annotation for as long as the data has been handed on without a break.
// Earlier versions wrote no origin, so the claims that they migrated continue without one.

// OriginOf returns the origin for the backup of a claim, and for the claim that gets its data.
func OriginOf(claim metav1.Object) string {
	if wasHandedItsVolume(claim) {
		return claim.GetAnnotations()[v1alpha1.OriginAnnotation]
	}
	return string(claim.GetUID())
}

// SetOrigin writes the origin, or removes it if it is empty.
func SetOrigin(claim metav1.Object, origin string) {
	annotations := claim.GetAnnotations()
	delete(annotations, v1alpha1.OriginAnnotation)
	if origin != "" {
		annotations[v1alpha1.OriginAnnotation] = origin
	}
	claim.SetAnnotations(annotations)
}

// wasHandedItsVolume reports whether a plan has created the claim for a particular volume.
// A plan also marks an empty claim that it recreates, but there the volume controller chooses the volume, and adds BoundByController.
func wasHandedItsVolume(claim metav1.Object) bool {
	annotations := claim.GetAnnotations()
	return annotations[v1alpha1.PlanAnnotation] != "" && annotations[BindCompleted] != "" && annotations[BoundByController] == ""
}

// CarriesOn reports whether a claim's data descends from a backup's, as opposed to the claim having been created again, empty.
// The last argument is all of the claim's remaining backups.
func CarriesOn(claim, backup *corev1.PersistentVolumeClaim, all []corev1.PersistentVolumeClaim) bool {
	plan := claim.Annotations[v1alpha1.PlanAnnotation]
	filled := wasHandedItsVolume(claim) ||
		plan != "" && slices.ContainsFunc(all, func(one corev1.PersistentVolumeClaim) bool { return one.Labels[v1alpha1.PlanLabel] == plan })
	return filled && claim.Annotations[v1alpha1.OriginAnnotation] == backup.Annotations[v1alpha1.OriginAnnotation]
}
