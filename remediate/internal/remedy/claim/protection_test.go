package claim_test

import (
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func TestDataThatWasOnRetainStaysOnIt(t *testing.T) {
	m := migrationAt(t, "retain-old")
	apitest.Change(m.NS, m.original.Spec.VolumeName, func(volume *corev1.PersistentVolume) {
		volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	})
	m.Finish()
	m.Expect(m.claims()).To(HaveLen(2))
	for _, claim := range m.claims() {
		m.Expect(m.volume(claim.Spec.VolumeName).Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimRetain), claim.Name)
	}
}

func TestOldPodsThatAloneServeAreNotStopped(t *testing.T) {
	r := remedytest.Planned(t, exclusive+remedytest.Web("data"), shared+remedytest.Web("data"))
	next := apitest.Labelled("version", "next")
	r.NS.Pause(apitest.Start, next)
	apitest.Change(r.NS, "web", func(d *appsv1.Deployment) { d.Spec.Template.Labels["version"] = "next" })
	waitWith := func(reason string) {
		r.NS.Eventually("the new pod to wait", func(g Gomega) {
			g.Expect(apitest.Get[appsv1.Deployment](r.NS, "web").Status.Replicas).To(BeEquivalentTo(2))
			pods := r.NS.Pods(next)
			g.Expect(pods).To(HaveLen(1))
			pods[0].Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}}}
			g.Expect(r.NS.Client.Status().Update(t.Context(), &pods[0])).To(Succeed())
		})
		r.Look()
	}
	waitWith("ContainerCreating")
	r.ExpectCure(v1alpha1.MigratePVC, "only its new pods will start again")
	waitWith("ImagePullBackOff")
	r.ExpectBlocked("ImagePullBackOff", "undo the rollout")
}

func TestLostClaimIsRestoredOnRetainLikeItsBackup(t *testing.T) {
	m := ofDeployment(t)
	apitest.Change(m.NS, m.backup.Spec.VolumeName, func(v *corev1.PersistentVolume) {
		v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	})
	m.deleteClaim()
	m.plan()
	m.Expect(m.Play()).To(BeEmpty(), m.Status.Message)
	m.Expect(m.volume(m.claim().Spec.VolumeName).Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimRetain))
}
