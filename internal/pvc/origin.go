package pvc

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// Annotations that Kubernetes' volume controller writes.
const (
	BindCompleted     = "pv.kubernetes.io/bind-completed"
	BoundByController = "pv.kubernetes.io/bound-by-controller"
)

// A claim and its backups bear the same origin for as long as its data has been handed on without a break.
// Earlier versions wrote none, and what they began goes on without one.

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

// wasHandedItsVolume reports whether a plan has created the claim for a certain volume. A plan also marks a claim
// that it makes anew, but the volume controller then chooses the volume, and says so.
func wasHandedItsVolume(claim metav1.Object) bool {
	annotations := claim.GetAnnotations()
	return annotations[v1alpha1.PlanAnnotation] != "" && annotations[BindCompleted] != "" && annotations[BoundByController] == ""
}

// CarriesOn reports whether a claim has gone on from the data of a backup, as opposed to having been made anew.
// All are the claim's backups that are left.
func CarriesOn(claim, backup *corev1.PersistentVolumeClaim, all []corev1.PersistentVolumeClaim) bool {
	plan := claim.Annotations[v1alpha1.PlanAnnotation]
	filled := wasHandedItsVolume(claim) ||
		plan != "" && slices.ContainsFunc(all, func(one corev1.PersistentVolumeClaim) bool { return one.Labels[v1alpha1.PlanLabel] == plan })
	return filled && claim.Annotations[v1alpha1.OriginAnnotation] == backup.Annotations[v1alpha1.OriginAnnotation]
}
