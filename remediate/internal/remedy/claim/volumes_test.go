package claim_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func TestAbortPutsEverythingBack(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"copy-warm", "fence", "cut-over"} {
		t.Run("before "+name, func(t *testing.T) {
			m := migrationAt(t, name)
			m.Abort()
			m.expectUnmoved()
		})
	}
}

func TestAbortAfterTheCutOverGoesOn(t *testing.T) {
	m := migrationAt(t, "bind")
	m.Status.Run.Stop = &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted}
	m.Expect(m.Play()).To(BeEmpty(), m.Status.Message)
	m.expectMoved(1)
}

func (m migration) unmarkVolumes() {
	for _, claim := range m.claims() {
		apitest.Change(m.NS, claim.Spec.VolumeName, func(volume *corev1.PersistentVolume) {
			delete(volume.Annotations, v1alpha1.MigrationAnnotation)
			delete(volume.Annotations, v1alpha1.ReclaimPolicyAnnotation)
		})
	}
}

func TestWithoutMarksThePlanGoesOn(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"cut-over", "bind"} {
		t.Run("before "+name, func(t *testing.T) {
			m := migrationAt(t, name)
			m.unmarkVolumes()
			m.Finish()
			m.expectMoved(1)
		})
	}
}

func TestWithoutMarksThePlanGoesBack(t *testing.T) {
	m := migrationAt(t, "cut-over")
	m.unmarkVolumes()
	m.Abort()
	m.expectUnmoved()
}

func TestVolumeThatNothingTiesToUsIsNotWritten(t *testing.T) {
	t.Parallel()
	for name, untie := range map[string]func(migration){
		"no claim shows it": func(m migration) {
			for _, claim := range m.claims() {
				apitest.Change(m.NS, claim.Name, func(claim *corev1.PersistentVolumeClaim) {
					delete(claim.Annotations, v1alpha1.MigrationAnnotation)
					delete(claim.Labels, kube.NameLabel)
				})
			}
		},
		"it is for another claim": func(m migration) {
			apitest.Change(m.NS, m.original.Spec.VolumeName, func(volume *corev1.PersistentVolume) {
				volume.Spec.ClaimRef.Name, volume.Spec.ClaimRef.UID = "another", ""
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := migrationAt(t, "start-final")
			m.unmarkVolumes()
			untie(m)
			before := m.volume(m.original.Spec.VolumeName)
			m.Status.Run.Stop = &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted}
			m.Expect(m.Play()).To(Equal(v1alpha1.StuckVolumeNotOurs))
			m.Expect(m.volume(before.Name).Spec).To(Equal(before.Spec))
		})
	}
}

func TestLiftedFenceForbidsTheCutOver(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"check-way", "cut-over"} {
		t.Run("before "+name, func(t *testing.T) {
			m := migrationAt(t, name)
			apitest.Change(m.NS, m.original.Spec.VolumeName, func(volume *corev1.PersistentVolume) {
				volume.Spec.ClaimRef.Name, volume.Spec.ClaimRef.UID = m.original.Name, m.original.UID
			})
			m.NS.Eventually("the claim to be Bound", func(g Gomega) { g.Expect(m.claim().Status.Phase).To(Equal(corev1.ClaimBound)) })
			m.Expect(m.Play()).To(BeEmpty(), m.Status.Message)
			m.Expect(m.Status.Run.Stop).To(HaveField("Cause", ContainSubstring("lifted the fence")))
			m.expectUnmoved()
		})
	}
}

func TestFinalCopyThatFailsIsNotUsed(t *testing.T) {
	t.Parallel()
	for words, end := range map[string]func(migration){
		"no space left":  func(m migration) { m.NS.EndMoversWith(1, `{"error":"no space left","files":0,"bytes":0}`) },
		"left no report": func(m migration) { m.NS.EndMoversWith(0, "") },
	} {
		t.Run(words, func(t *testing.T) {
			m := migrationAt(t, "start-final")
			end(m)
			m.Expect(m.Play()).To(BeEmpty(), m.Status.Message)
			m.Expect(m.Status.Run.Stop).To(HaveField("Cause", ContainSubstring(words)))
			m.expectUnmoved()
		})
	}
}

func TestCopyThatAnotherPodHasMountedIsNotUsed(t *testing.T) {
	m := migrationAt(t, "check-way")
	m.NS.Create(remedytest.Workload("Deployment", "curious", "old", "", "data-staging-"+m.Status.PlanID))
	m.NS.Eventually("the pod to get in", func(g Gomega) {
		g.Expect(m.NS.Pods(apitest.Labelled("app", "curious"))).To(ConsistOf(Satisfy(consumer.MayWrite)))
	})
	m.Expect(m.Play()).To(BeEmpty())
	m.Expect(m.Status.Run.Stop.Cause).To(ContainSubstring("has mounted the staging claim"))
	m.Expect(m.claim().Spec.VolumeName).To(Equal(m.original.Spec.VolumeName))
}

func TestWriterOnTheBackupClaimKeepsTheOldVolume(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"check-way", "cut-over"} {
		t.Run("before "+name, func(t *testing.T) {
			m := migrationAt(t, name)
			backup := "data-backup-" + m.Status.PlanID
			m.NS.Create(remedytest.Workload("Deployment", "rescue", "old", "", backup))
			rescue := apitest.Labelled("app", "rescue")
			m.NS.Eventually("the pod to get in", func(g Gomega) { g.Expect(m.NS.Pods(rescue)).To(ConsistOf(Satisfy(consumer.MayWrite))) })

			m.Until(func(*step.Pause) bool { return m.Record("fence").State == v1alpha1.StepUndoing })
			m.Expect(m.Status.Run.Stop.Cause).To(ContainSubstring("has mounted the backup claim"))
			m.Clock.Step(remedytest.StepLimit)
			m.Expect(m.Play()).To(Equal(v1alpha1.StuckCannotPutBack))
			m.Expect(m.volume(m.original.Spec.VolumeName).Spec.ClaimRef.Name).To(Equal(backup))
			m.Expect(m.replicas()).To(BeZero(), "there is no second writer")

			apitest.Change(m.NS, "rescue", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(0)) })
			m.NS.Eventually("the pod to go", func(g Gomega) { g.Expect(m.NS.Pods(rescue)).To(BeEmpty()) })
			m.Undo("fence")
			m.Abort()
			m.expectUnmoved()
		})
	}
}

func TestVolumeIsNotTakenFromAnotherClaim(t *testing.T) {
	m := migrationAt(t, "cut-over")
	old := m.original.Spec.VolumeName
	apitest.Change(m.NS, old, func(volume *corev1.PersistentVolume) {
		volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: m.NS.Name, Name: "rescue"}
	})
	m.NS.Create(remedytest.Claim("rescue", corev1.ReadWriteOnce, "volumeName: "+old))
	m.Expect(m.Play()).To(Equal(v1alpha1.StuckVolumeNotOurs))
	m.Expect(m.Status.Message).To(ContainSubstring("to claim " + m.NS.Name + "/rescue"))
	m.Expect(m.volume(old).Spec.ClaimRef.Name).To(Equal("rescue"))
}
