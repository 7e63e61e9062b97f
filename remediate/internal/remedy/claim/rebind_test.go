package claim_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

func rebindingAt(t *testing.T, name string) migration {
	m, to := onDriver(t, someDriver)
	m.Drivers.Rebind = []string{someDriver}
	m.Plan(to)
	m.ExpectCure(v1alpha1.RebindPVC, "Nothing is copied, and there is no backup")
	m.DoUpTo(name)
	return m
}

func (m migration) expectOneVolume(mode corev1.PersistentVolumeAccessMode) {
	m.expectAtRest(1)
	m.Expect(m.claims()).To(ConsistOf(And(HaveField("Spec.VolumeName", m.original.Spec.VolumeName), HaveField("Spec.AccessModes", ConsistOf(mode)))))
	m.Expect(m.volume(m.original.Spec.VolumeName).Spec.AccessModes).To(ConsistOf(mode))
}

func TestRebindWaitsUntilTheVolumeIsDetached(t *testing.T) {
	m := rebindingAt(t, "stop")
	attachment := m.attach(m.original.Spec.VolumeName, "")
	m.Until(func(*step.Pause) bool { return m.Record("await-detached").State == v1alpha1.StepRunning })
	m.Expect(m.Status.Message).To(HaveSuffix("to be detached from node node1"))
	m.Expect(m.claim().Status.Phase).To(Equal(corev1.ClaimLost))
	m.Expect(m.NS.Client.Delete(t.Context(), attachment)).To(Succeed())
	m.Finish()
	m.expectOneVolume(corev1.ReadWriteMany)
	m.Expect(m.Status.Backups).To(BeEmpty())
}

func TestOnlyAListedDriverIsRebound(t *testing.T) {
	m, to := onDriver(t, someDriver)
	m.Drivers.Rebind = []string{"driver.longhorn.io"}
	m.Plan(to)
	m.ExpectCure(v1alpha1.MigratePVC)
}

func TestRebindIsTakenBack(t *testing.T) {
	m := rebindingAt(t, "rebind")
	m.Abort()
	m.expectUnmoved()
}

func TestRefusedRebindPutsTheClaimAndItsModesBack(t *testing.T) {
	m := rebindingAt(t, "rebind")
	m.NS.RefuseToCreate("persistentvolumeclaims", "'ReadWriteMany' in object.spec.accessModes")
	m.Expect(m.Play()).To(BeEmpty(), m.Status.Message)
	m.Expect(m.Status.Run.Stop.Phase).To(Equal(v1alpha1.PhaseFailed))
	m.expectOneVolume(corev1.ReadWriteOnce)
}
