package statefulset

import (
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Going back, a pod that never fits would be deleted for ever.
func TestAClaimOfThePodTemplateIsNotExtra(t *testing.T) {
	g := NewWithT(t)
	volumes := []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data-db-0"},
	}}}
	replica, set := kube.Replica{Name: "db-0", Pod: &corev1.Pod{Spec: corev1.PodSpec{Volumes: volumes}}}, &appsv1.StatefulSet{}
	g.Expect(hasExtraClaim(replica, set)).To(BeTrue())
	set.Spec.Template.Spec.Volumes = volumes
	g.Expect(hasExtraClaim(replica, set)).To(BeFalse())
}
