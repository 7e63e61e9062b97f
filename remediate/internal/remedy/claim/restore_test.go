package claim_test

import (
	"context"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// restoration is a release whose claim has been migrated, and whose next plan restores the backup of that.
type restoration struct {
	migration
	name   string
	backup *corev1.PersistentVolumeClaim
}

func restorable(r *remedytest.Run, name string) restoration {
	r.Finish()
	r.NS.Settle()
	m := restoration{migration{Run: r}, name, apitest.Get[corev1.PersistentVolumeClaim](r.NS, name+"-backup-"+r.Status.PlanID)}
	r.Diagnose = func(ctx context.Context, request remediate.Request, _ string) (*remediate.Plan, error) {
		return remediate.Restore{Backup: r.NS.Name + "/" + m.backup.Name}.Plan(ctx, request)
	}
	return m
}

func ofDeployment(t *testing.T) restoration {
	return restorable(remedytest.Planned(t, exclusive+remedytest.Web("data"), shared+remedytest.Web("data")), "data")
}

func ofStatefulSet(t *testing.T) restoration {
	set := func(class string) string {
		return remedytest.Workload("StatefulSet", "web", "old", "replicas: 2, "+remedytest.Templates(class, "1Gi", "data"))
	}
	return restorable(remedytest.Planned(t, set(apitest.Standard), set(apitest.Shared), remedytest.MigrateClaims), "data-web-0")
}

func (m restoration) get(name string) *corev1.PersistentVolumeClaim {
	return apitest.Get[corev1.PersistentVolumeClaim](m.NS, name)
}

func (m restoration) delete(obj client.Object) {
	m.Expect(m.NS.Client.Delete(context.Background(), obj)).To(Succeed())
}

func (m restoration) awaitPhase(name string, phase corev1.PersistentVolumeClaimPhase) {
	m.NS.Eventually("claim "+name+" to be "+string(phase), func(g Gomega) {
		g.Expect(m.claims()).To(ContainElement(And(HaveField("Name", name), HaveField("Status.Phase", phase), HaveField("DeletionTimestamp", BeNil()))))
	})
}

func (m restoration) destroyVolume(claim string) {
	name := m.get(claim).Spec.VolumeName
	m.delete(m.volume(name))
	apitest.Change(m.NS, name, func(v *corev1.PersistentVolume) { v.Finalizers = nil })
	m.awaitPhase(claim, corev1.ClaimLost)
}

// killPods leaves the application with pods that wait for their claims.
func (m restoration) killPods() {
	for _, pod := range m.NS.Pods() {
		m.delete(&pod)
	}
	m.NS.Eventually("the pods to wait", func(g Gomega) { g.Expect(m.NS.Pods()).To(HaveEach(HaveField("Spec.NodeName", ""))) })
}

func (m restoration) deleteClaim() {
	old := m.get(m.name)
	m.delete(old)
	for _, pod := range m.NS.Pods() {
		m.delete(&pod)
	}
	m.NS.Eventually("the claim to go", func(g Gomega) { g.Expect(m.claims()).NotTo(ContainElement(HaveField("UID", old.UID))) })
}

func (m restoration) plan(impact ...string) {
	m.Look()
	m.ExpectCure(v1alpha1.RestoreBackup, impact...)
}

// expectRestored runs the plan, and asserts that the claim has the volume to which the backup was copied.
func (m restoration) expectRestored() {
	m.DoUpTo("start-restore")
	copying := m.NS.Pause(apitest.Exit, apitest.Movers)
	m.DoUpTo("copy-backup")
	staging := m.get(m.name + "-staging-" + m.Status.PlanID)
	m.Expect(m.mover().Spec.Volumes).To(ContainElements(
		HaveField("PersistentVolumeClaim", HaveValue(Equal(corev1.PersistentVolumeClaimVolumeSource{ClaimName: m.backup.Name, ReadOnly: true}))),
		HaveField("PersistentVolumeClaim", HaveValue(Equal(corev1.PersistentVolumeClaimVolumeSource{ClaimName: staging.Name})))))
	copying()
	m.Expect(m.Play()).To(BeEmpty(), m.Status.Message)
	m.Expect(m.Status.Run.Stop).To(BeNil())
	m.Expect(m.Status.Steps).To(HaveEach(HaveField("Left", false)))
	restored := m.get(m.name)
	m.Expect(restored).To(And(HaveField("Spec.VolumeName", staging.Spec.VolumeName), HaveField("Status.Phase", corev1.ClaimBound)))
	m.Expect(m.volume(restored.Spec.VolumeName)).To(And(
		HaveField("Spec.PersistentVolumeReclaimPolicy", corev1.PersistentVolumeReclaimDelete), HaveField("Annotations", Not(HaveKey(v1alpha1.MigrationAnnotation)))))
	m.Expect(m.claims()).NotTo(ContainElement(HaveField("Name", staging.Name)))
	m.Expect(m.get(m.backup.Name)).To(Equal(m.backup))
	m.Expect(pvc.CarriesOn(restored, m.backup, nil)).To(BeTrue())
	m.NS.Eventually("the application to run on it", func(g Gomega) {
		g.Expect(m.NS.Pods()).To(ContainElement(And(HaveField("Status.Phase", corev1.PodRunning),
			HaveField("Spec.Volumes", ContainElement(HaveField("PersistentVolumeClaim.ClaimName", m.name))))))
	})
}

func TestRestoresSecondMoverMayBePending(t *testing.T) {
	m := ofDeployment(t)
	m.plan()
	m.DoUpTo("start-restore")
	start := m.NS.Pause(apitest.Start, apitest.Movers)
	m.DoUpTo("copy-backup")
	m.mover()
	m.Clock.Step(time.Minute)
	m.Expect(m.Try("copy-backup")).To(HaveField("Message", "waiting for the mover to start"))
	start()
	m.Expect(m.Play()).To(BeEmpty())
	m.Expect(m.Status.Run.Stop).To(BeNil())
}

func TestDeploymentsClaimIsRestoredFromAnyState(t *testing.T) {
	t.Parallel()
	byHelm := func(m restoration) { m.Release.Upgrade(shared + remedytest.Web("data")) }
	for name, c := range map[string]struct {
		harm    func(restoration)
		impact  string
		backups int
	}{
		"lost under a running pod": {func(m restoration) { m.destroyVolume("data") }, "is gone. Copies", 0},
		"lost, with a Job that waits for it": {func(m restoration) {
			m.destroyVolume("data")
			m.killPods()
			m.NS.Create(remedytest.Job("", "data"))
		}, "No new backup is made", 0},
		"lost and being deleted": {func(m restoration) { m.destroyVolume("data"); m.delete(m.claim()) }, "No new backup is made", 0},
		"gone":                   {restoration.deleteClaim, "The claim is gone.", 0},
		"pending": {func(m restoration) {
			m.deleteClaim()
			m.NS.Pause(apitest.Provision, apitest.Named("data"))
			byHelm(m)
		}, "The claim has no volume.", 0},
		"made anew": {func(m restoration) { m.deleteClaim(); byHelm(m); m.NS.Settle() }, "stays, in a new backup claim", 1},
		"made anew by Velero": {func(m restoration) {
			m.deleteClaim()
			m.NS.Create(remedytest.Claim("data", corev1.ReadWriteMany, veleroSelector))
			byHelm(m)
			m.NS.Settle()
		}, "stays, in a new backup claim", 1},
	} {
		t.Run(name, func(t *testing.T) {
			m := ofDeployment(t)
			before := m.claim()
			c.harm(m)
			m.plan(c.impact)
			m.Expect(m.Look().PlanID).To(Equal(m.Look().PlanID))
			m.expectRestored()
			m.Expect(m.Status.Backups).To(HaveLen(c.backups))
			expectNoProvenance(m, m.claim())
			m.Expect(m.claim()).To(And(HaveField("Labels", before.Labels), HaveField("Spec.AccessModes", before.Spec.AccessModes),
				HaveField("Annotations", HaveKey("meta.helm.sh/release-name")), HaveField("ManagedFields", ContainElement(HaveField("Manager", "helm-controller")))))
			byHelm(m)
		})
	}
}

func TestStatefulSetsClaimIsRestoredFromAnyState(t *testing.T) {
	t.Parallel()
	scale := func(m restoration, replicas int32) {
		apitest.Change(m.NS, "web", func(set *appsv1.StatefulSet) { set.Spec.Replicas = &replicas })
	}
	for name, harm := range map[string]func(restoration){
		"lost": func(m restoration) { m.destroyVolume(m.name) },
		"lost, like its sibling": func(m restoration) {
			m.destroyVolume(m.name)
			m.destroyVolume("data-web-1")
			m.killPods()
		},
		"pending": func(m restoration) {
			m.NS.Pause(apitest.Provision, apitest.Named(m.name))
			m.deleteClaim()
			m.awaitPhase(m.name, corev1.ClaimPending)
		},
		"made anew": func(m restoration) {
			m.deleteClaim()
			m.awaitPhase(m.name, corev1.ClaimBound)
			m.NS.Settle()
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := ofStatefulSet(t)
			harm(m)
			m.plan("pod web-0")
			m.expectRestored()
		})
	}
	t.Run("gone", func(t *testing.T) {
		m := ofStatefulSet(t)
		before := m.get(m.name)
		scale(m, 0)
		m.NS.Eventually("the pods to go", func(g Gomega) { g.Expect(m.NS.Pods()).To(BeEmpty()) })
		m.deleteClaim()
		m.plan("The claim is gone.")
		m.Expect(m.Play()).To(BeEmpty())
		m.Expect(m.Status.Run.Stop).To(BeNil())
		m.Expect(m.Try("release-new")).To(HaveField("Left", false), "run again, as after a crash")
		m.Expect(m.get(m.name)).To(And(HaveField("Labels", before.Labels), HaveField("Spec.StorageClassName", before.Spec.StorageClassName)))
		scale(m, 2)
		m.NS.Settle()
		m.Expect(pvc.CarriesOn(m.get(m.name), m.backup, nil)).To(BeTrue())
	})
}

func TestClaimThatGetsAVolumeMeanwhileIsNotReplaced(t *testing.T) {
	t.Parallel()
	for name, gone := range map[string]bool{"created": true, "got a volume": false} {
		for _, at := range []string{"check-users", "cut-over"} {
			t.Run(name+" before "+at, func(t *testing.T) {
				m := ofDeployment(t)
				m.deleteClaim()
				provision := m.NS.Pause(apitest.Provision, apitest.Named("data"))
				if !gone {
					m.Release.Upgrade(shared + remedytest.Web("data"))
				}
				m.plan()
				vacant := m.Status.PlanID
				m.DoUpTo(at)
				m.Release.Upgrade(shared + remedytest.Web("data"))
				provision()
				m.awaitPhase("data", corev1.ClaimBound)
				theirs := m.claim()
				m.Expect(m.Play()).To(BeEmpty())
				m.Expect(m.Status.Run.Stop).To(HaveField("Cause", And(ContainSubstring(name), ContainSubstring("Ask for the restore again"))))
				m.expectAtRest(1)
				m.Expect(m.claims()).To(ConsistOf(HaveField("UID", theirs.UID), HaveField("UID", m.backup.UID)))
				m.Expect(m.Events).NotTo(ContainElement(HaveField("Cause", HavePrefix("spared/"))))
				m.Expect(m.Look().PlanID).NotTo(Equal(vacant))
			})
		}
	}
}

func TestLostClaimIsPutBackIfItsSuccessorIsRefused(t *testing.T) {
	m := ofDeployment(t)
	m.destroyVolume("data")
	lost := m.claim().Spec.VolumeName
	m.plan()
	m.DoUpTo("cut-over")
	m.NS.RefuseToCreate("persistentvolumeclaims", "object.metadata.name == 'data' && object.spec.volumeName != '"+lost+"'")
	m.Expect(m.Play()).To(BeEmpty())
	m.Expect(m.Status.Run.Stop).To(HaveField("Cause", ContainSubstring("policy says no")))
	m.Expect(m.claim().Spec.VolumeName).To(Equal(lost), "nothing can make an empty claim under the name")
}

func TestVacantClaimsThatAreNotRestored(t *testing.T) {
	t.Parallel()
	t.Run("the chart has dropped it", func(t *testing.T) {
		m := ofDeployment(t)
		m.Release.Upgrade(remedytest.Web())
		m.NS.Eventually("the claim to go", func(g Gomega) { g.Expect(m.claims()).To(HaveLen(1)) })
		m.Expect(m.Look().Problems).To(ConsistOf(ContainSubstring("the release no longer has it")))
	})
	t.Run("a migration has fenced it", func(t *testing.T) {
		m := ofDeployment(t)
		restore := m.Diagnose
		m.Diagnose = remedytest.PlanUpgrade
		m.Plan(exclusive + remedytest.Web("data"))
		m.DoUpTo("check-fence")
		m.Diagnose = restore
		m.Look()
		m.ExpectBlocked("a migration that has not ended")
	})
}

func TestBackupsKeepTheirOriginUntilTheClaimIsMadeAnew(t *testing.T) {
	m := ofDeployment(t)
	m.Diagnose = remedytest.PlanUpgrade
	migrate := func(to string) *corev1.PersistentVolumeClaim {
		m.Plan(to + remedytest.Web("data"))
		m.Finish()
		m.NS.Settle()
		return m.get("data-backup-" + m.Status.PlanID)
	}
	second := migrate(exclusive)
	for _, backup := range []*corev1.PersistentVolumeClaim{m.backup, second} {
		m.Expect(pvc.CarriesOn(m.claim(), backup, nil)).To(BeTrue())
	}
	m.deleteClaim()
	m.Release.Upgrade(exclusive + remedytest.Web("data"))
	m.NS.Settle()
	third := migrate(strings.Replace(exclusive, "1Gi", "2Gi", 1))
	all := []corev1.PersistentVolumeClaim{*m.backup, *second, *third}
	m.Expect(pvc.CarriesOn(m.claim(), third, all)).To(BeTrue())
	m.Expect(pvc.CarriesOn(m.claim(), second, all)).To(BeFalse())
}
