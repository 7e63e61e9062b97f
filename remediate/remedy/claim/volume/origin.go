package volume

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// An origin is a path: the UID of the claim in which the data began, and then each plan that has handed it on. A backup keeps
// the path as far as it had got, so a claim has a backup's data if its own path goes on from that. A restore makes a branch.
// Earlier versions wrote none, so what they have handed on begins with an empty UID.

// originOf returns the origin of a claim's data.
func originOf(claim metav1.Object) string {
	if !wasHandedItsVolume(claim) {
		return string(claim.GetUID())
	}
	annotations := claim.GetAnnotations()
	return cmp.Or(annotations[v1alpha1.OriginAnnotation], handedOn("", annotations[v1alpha1.PlanAnnotation]))
}

func handedOn(origin, planID string) string { return origin + "/" + planID }

func setOrigin(claim metav1.Object, origin string) {
	annotations := claim.GetAnnotations()
	if delete(annotations, v1alpha1.OriginAnnotation); origin != "" {
		annotations[v1alpha1.OriginAnnotation] = origin
	}
	claim.SetAnnotations(annotations)
}

// wasHandedItsVolume reports whether a plan has created the claim for a certain volume. A plan also marks a claim
// that it makes anew, but the volume controller then chooses the volume, and says so.
func wasHandedItsVolume(claim metav1.Object) bool {
	annotations := claim.GetAnnotations()
	return annotations[v1alpha1.PlanAnnotation] != "" && annotations[bindCompleted] != "" && annotations[boundByController] == ""
}

// CarriesOn reports whether a claim has gone on from the data of a backup, as opposed to having been made anew.
// All are the claim's backups that are left.
func CarriesOn(claim, backup *corev1.PersistentVolumeClaim, all []corev1.PersistentVolumeClaim) bool {
	plan := claim.Annotations[v1alpha1.PlanAnnotation]
	filled := wasHandedItsVolume(claim) ||
		plan != "" && slices.ContainsFunc(all, func(one corev1.PersistentVolumeClaim) bool { return one.Labels[v1alpha1.PlanLabel] == plan })
	return filled && strings.HasPrefix(claim.Annotations[v1alpha1.OriginAnnotation]+"/", backup.Annotations[v1alpha1.OriginAnnotation]+"/")
}
