package consumer

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestMoverGoesWhereTheVolumeIsAttached(t *testing.T) {
	g := NewWithT(t)
	pod := func(node string, phase corev1.PodPhase) corev1.Pod {
		return corev1.Pod{Spec: corev1.PodSpec{NodeName: node}, Status: corev1.PodStatus{Phase: phase}}
	}
	leaving := pod("leaving", corev1.PodRunning)
	leaving.DeletionTimestamp = new(metav1.Now())
	g.Expect(attachedTo([]corev1.Pod{pod("stuck", corev1.PodPending), leaving, pod("serving", corev1.PodRunning)})).To(Equal("serving"))
	g.Expect(attachedTo([]corev1.Pod{pod("stuck", corev1.PodPending), leaving})).To(Equal("leaving"))
	g.Expect(attachedTo([]corev1.Pod{pod("done", corev1.PodSucceeded), pod("", corev1.PodPending)})).To(BeEmpty())
}
