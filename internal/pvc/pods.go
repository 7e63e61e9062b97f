// Package pvc answers two questions about a PersistentVolumeClaim: which pods mount it, and where its data came from.
package pvc

import (
	"context"
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// Of yields each claim that a pod mounts, with the name of its volume.
func Of(pod *corev1.PodSpec) iter.Seq2[string, string] {
	return func(yield func(claim, volume string) bool) {
		for _, volume := range pod.Volumes {
			if source := volume.PersistentVolumeClaim; source != nil && !yield(source.ClaimName, volume.Name) {
				return
			}
		}
	}
}

// VolumeFor returns the name under which a pod mounts a claim, or "".
func VolumeFor(pod *corev1.PodSpec, claim string) string {
	for name, volume := range Of(pod) {
		if name == claim {
			return volume
		}
	}
	return ""
}

// MountsAny reports whether a pod mounts one of the claims.
func MountsAny(pod *corev1.PodSpec, claims []string) bool {
	return slices.ContainsFunc(claims, func(claim string) bool { return VolumeFor(pod, claim) != "" })
}

// PodsMounting lists the pods that mount one of the claims, without our movers.
func PodsMounting(ctx context.Context, c client.Reader, namespace string, claims ...string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	if err := c.List(ctx, &pods, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	return Mounting(pods.Items, claims), nil
}

// Mounting returns the pods that mount one of the claims, without our movers.
func Mounting(pods []corev1.Pod, claims []string) []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return IsMover(&pod) || !MountsAny(&pod.Spec, claims) })
}

// IsMover reports whether a pod is one of our movers.
func IsMover(pod *corev1.Pod) bool { return pod.Labels[v1alpha1.RoleLabel] == v1alpha1.RoleMover }
