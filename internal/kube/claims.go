package kube

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// DescribeClaim gives a claim's size, access modes and class.
func DescribeClaim(claim *corev1.PersistentVolumeClaim) string {
	parts := []string{claim.Spec.Resources.Requests.Storage().String()}
	for _, mode := range claim.Spec.AccessModes {
		parts = append(parts, string(mode))
	}
	if class := claim.Spec.StorageClassName; class != nil && *class != "" {
		parts = append(parts, "class "+*class)
	}
	return strings.Join(parts, ", ")
}
