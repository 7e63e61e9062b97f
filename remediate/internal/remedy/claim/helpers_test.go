package claim_test

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

var (
	exclusive = remedytest.Claim("data", corev1.ReadWriteOnce, "")
	shared    = remedytest.Claim("data", corev1.ReadWriteMany, "")
)

// migration is a plan that moves the claim data of the Deployment web.
type migration struct {
	*remedytest.Run
	original *corev1.PersistentVolumeClaim
}

// migrationAt returns a plan that is about to run a step.
func migrationAt(t *testing.T, name string) migration {
	m := migration{Run: remedytest.Planned(t, exclusive+remedytest.Web("data"), shared+remedytest.Web("data"))}
	m.original = m.claim()
	m.DoUpTo(name)
	return m
}

func (m migration) claim() *corev1.PersistentVolumeClaim {
	return apitest.Get[corev1.PersistentVolumeClaim](m.NS, "data")
}

func (m migration) claims() []corev1.PersistentVolumeClaim {
	var list corev1.PersistentVolumeClaimList
	m.Expect(m.NS.Client.List(context.Background(), &list, client.InNamespace(m.NS.Name))).To(Succeed())
	return list.Items
}

func (m migration) volume(name string) *corev1.PersistentVolume {
	return apitest.Get[corev1.PersistentVolume](m.NS, name)
}

func (m migration) replicas() int {
	return int(*apitest.Get[appsv1.Deployment](m.NS, "web").Spec.Replicas)
}

// expectAtRest asserts that the application runs, and that each claim has its volume with nothing of ours on it.
func (m migration) expectAtRest(replicas int) {
	m.NS.Settle()
	m.Expect(m.replicas()).To(Equal(replicas))
	m.Expect(m.NS.Pods(apitest.Movers)).To(BeEmpty())
	for _, claim := range m.claims() {
		volume := m.volume(claim.Spec.VolumeName)
		m.Expect(volume.Spec.ClaimRef.UID).To(Equal(claim.UID))
		m.Expect(volume.Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimDelete))
		m.Expect(volume.Annotations).NotTo(Or(HaveKey(v1alpha1.MigrationAnnotation), HaveKey(v1alpha1.ReclaimPolicyAnnotation)))
	}
}

func (m migration) expectMoved(replicas int) {
	m.expectAtRest(replicas)
	m.Expect(m.claims()).To(ConsistOf(
		And(HaveField("Name", "data"), HaveField("Status.AccessModes", ConsistOf(corev1.ReadWriteMany))),
		And(HaveField("Name", "data-backup-"+m.Status.PlanID), HaveField("Spec.VolumeName", m.original.Spec.VolumeName))))
	m.Expect(m.Status.Backups).To(HaveLen(1))
}

func (m migration) expectUnmoved() {
	m.expectAtRest(1)
	m.Expect(m.claims()).To(ConsistOf(And(HaveField("UID", m.original.UID), HaveField("Spec", m.original.Spec))))
}

// expectNoStop asserts that the plan has ended in these words, before it stopped the application.
func (m migration) expectNoStop(words ...string) {
	m.Expect(m.Status.Run.Stop).NotTo(BeNil())
	for _, word := range words {
		m.Expect(m.Status.Run.Stop.Cause).To(ContainSubstring(word))
	}
	m.Expect(m.Record("stop").State).To(Equal(v1alpha1.StepPending))
}
