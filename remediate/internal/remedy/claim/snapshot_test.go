package claim_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// onColdDriver is onDriver for a driver of the test's own, which allows no second mount.
func onColdDriver(t *testing.T) (m migration, driver, to string) {
	driver = "d" + remediate.NewID(t.Name()) + ".example.com"
	m, to = onDriver(t, driver)
	m.Drivers.Cold = []string{driver}
	return m, driver, to
}

// snapshotted is a plan with two stops, whose flush reports the witness "seen".
func snapshotted(t *testing.T, changes ...func(*snapshotv1.VolumeSnapshotClass)) migration {
	m, driver, to := onColdDriver(t)
	m.NS.NewSnapshotClass(driver, changes...)
	m.NS.EndMoversWith(0, `{"files": 3, "bytes": 4096, "witness": "seen"}`)
	m.Plan(to)
	m.ExpectCure(v1alpha1.MigratePVC, "Stops Deployment web twice")
	return m
}

func (m migration) snapshots() []snapshotv1.VolumeSnapshot {
	var list snapshotv1.VolumeSnapshotList
	m.Expect(m.NS.Client.List(context.Background(), &list, client.InNamespace(m.NS.Name))).To(Succeed())
	return list.Items
}

func (m migration) moverArgs(role string) []string {
	return apitest.Get[batchv1.Job](m.NS, "data-"+role+"-"+m.Status.PlanID).Spec.Template.Spec.Containers[0].Args
}

func TestSnapshotIsOfAFlushedVolumeAndIsCopiedWhileTheApplicationRuns(t *testing.T) {
	m := snapshotted(t)
	m.DoUpTo("flush")
	m.Expect(m.moverArgs("flush")[0]).To(Equal("flush"))
	m.Expect(m.snapshots()).To(BeEmpty(), "the flush comes first")
	m.DoUpTo("snapshot-start")
	m.Expect(m.replicas()).To(BeZero())
	m.Expect(m.snapshots()).To(ConsistOf(HaveField("Status.ReadyToUse", HaveValue(BeTrue()))))

	ready := m.NS.Pause(apitest.Ready, apitest.Labelled("app", "web"))
	m.DoUpTo("copy-clone")
	m.Expect(m.replicas()).To(Equal(1))
	m.Expect(m.moverArgs("clone")).To(ContainElements("--clone", "--witness=seen"))
	m.Expect(m.mover().Spec.Volumes).To(ContainElement(HaveField("Name", "source")))
	m.DoUpTo("remove-clone")
	clone := m.volume(apitest.Get[corev1.PersistentVolumeClaim](m.NS, "data-clone-"+m.Status.PlanID).Spec.VolumeName)
	apitest.Change(m.NS, clone.Name, func(v *corev1.PersistentVolume) {
		v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	})
	m.runTo("to be Ready")
	m.Expect(m.snapshots()).To(BeEmpty())
	m.NS.Eventually("the clone's volume to go, whatever its class says", func(g Gomega) {
		g.Expect(m.NS.Client.Get(t.Context(), client.ObjectKeyFromObject(clone), clone)).To(MatchError(apierrors.IsNotFound, "not found"))
	})
	ready()
	m.Finish()
	m.expectMoved(1)
}

func TestSnapshotGoesWithAnAbort(t *testing.T) {
	t.Parallel()
	for _, at := range []string{"await-cut", "copy-clone"} {
		t.Run(at, func(t *testing.T) {
			m := snapshotted(t)
			m.DoUpTo(at)
			m.Abort()
			m.expectUnmoved()
			m.Expect(m.snapshots()).To(BeEmpty())
		})
	}
}

func TestOlderSnapshotIsNeverCopied(t *testing.T) {
	m := snapshotted(t)
	m.DoUpTo("check-snapshot")
	// Doing the step out of turn leaves a snapshot that is older than the flush, and has all our marks.
	m.Do("take-snapshot")
	m.Expect(m.Try("check-snapshot")).To(HaveField("Message", ContainSubstring("which is not of this try")))
}

func TestSlowFlushLeavesNoWitness(t *testing.T) {
	m := snapshotted(t)
	m.Limit = "1m"
	m.DoUpTo("start-flush")
	exit := m.NS.Pause(apitest.Exit, apitest.Movers)
	m.runTo("the mover is running")
	m.lookAfter(time.Minute)
	m.runTo("Copy and verify the snapshot")
	m.Expect(m.replicas()).To(Equal(1))
	m.Expect(m.moverArgs("clone")).To(ContainElement("--witness="))
	exit()
}

func TestLateSnapshotIsTrustedOnlyUnderTheFlushingNodesClock(t *testing.T) {
	m := snapshotted(t)
	m.DoUpTo("take-snapshot")
	cut := m.NS.Pause(apitest.Cut)
	m.DoUpTo("snapshot-start")
	cut()
	apitest.Change(m.NS, "web", func(d *appsv1.Deployment) { d.Spec.Template.Spec.NodeName = "node2" })
	m.DoUpTo("await-snapshot")
	m.NS.Settle()
	m.DoUpTo("copy-clone")
	m.Expect(m.moverArgs("clone")).To(ContainElement("--witness="))
}

// snapshotsFail has the server answer as it does while the snapshots' webhook is down.
func (m migration) snapshotsFail() {
	m.NS.BreakWebhook(snapshotv1.GroupName, "volumesnapshots")
	m.NS.Eventually("the webhook to be called", func(g Gomega) {
		probe := &snapshotv1.VolumeSnapshot{ObjectMeta: metav1.ObjectMeta{Namespace: m.NS.Name, Name: "probe"}}
		probe.Spec.Source.PersistentVolumeClaimName = new("data")
		g.Expect(m.NS.Client.Create(context.Background(), probe, client.DryRunAll)).To(MatchError(ContainSubstring("failed calling webhook")))
	})
}

func TestSnapshotThatCannotBeAskedForKeepsNoApplicationDown(t *testing.T) {
	m := snapshotted(t)
	m.DoUpTo("take-snapshot")
	m.snapshotsFail()
	m.runTo("failed calling webhook")
	m.lookAfter(time.Minute)
	m.expectResting(10 * time.Second)
	m.runTo("failed calling webhook")
	m.Expect(m.Record("snapshot-stop").State).NotTo(Equal(v1alpha1.StepDone))
	m.Expect(m.replicas()).To(Equal(1))
}

func TestSnapshotThatFails(t *testing.T) {
	t.Parallel()
	for _, fallback := range []bool{false, true} {
		t.Run("fallback "+strconv.FormatBool(fallback), func(t *testing.T) {
			m := snapshotted(t, apitest.Failing)
			if fallback {
				m.Release.Update(apitest.Annotation(v1alpha1.ColdCopyAnnotation, v1alpha1.ColdCopyFallback))
				m.Look()
			}
			m.runTo("to be ready: ")
			m.Expect(m.replicas()).To(Equal(1))
			m.Clock.Step(time.Minute)
			if fallback {
				m.Finish()
				m.expectMoved(1)
			} else {
				m.Expect(m.Play()).To(BeEmpty())
				m.Expect(m.Status.Run.Stop.Cause).To(And(ContainSubstring("no room for a snapshot"), ContainSubstring("no-snapshot")))
				m.Expect(m.Record("stop").State).To(Equal(v1alpha1.StepPending))
				m.expectUnmoved()
			}
			m.Expect(m.snapshots()).To(BeEmpty())
		})
	}
}

func TestChoiceOfSnapshotClass(t *testing.T) {
	m, driver, to := onColdDriver(t)
	m.NS.NewSnapshotClass("other." + driver)
	cold := m.Plan(to).PlanID
	expectCold := func(why string) {
		m.Expect(m.Look().PlanID).To(Equal(cold))
		m.ExpectCure(v1alpha1.MigratePVC, "for the whole copy", why)
	}
	m.Expect(m.Status.Blockers[0].Impact).NotTo(ContainSubstring("snapshot"))
	m.NS.NewSnapshotClass(driver, func(c *snapshotv1.VolumeSnapshotClass) { c.DeletionPolicy = snapshotv1.VolumeSnapshotContentRetain })
	expectCold("so the snapshot would stay")
	only := m.NS.NewSnapshotClass(driver)
	m.Expect(m.Look().PlanID).NotTo(Equal(cold), "two stops need an approval of their own")
	m.ExpectCure(v1alpha1.MigratePVC, "of class "+only)
	m.NS.NewSnapshotClass(driver)
	expectCold("must be marked as the default")
	marked := m.NS.NewSnapshotClass(driver, func(c *snapshotv1.VolumeSnapshotClass) {
		c.Annotations = map[string]string{"snapshot.storage.kubernetes.io/is-default-class": "true"}
	})
	m.Look()
	m.ExpectCure(v1alpha1.MigratePVC, "of class "+marked)
	m.Release.Update(apitest.Annotation(v1alpha1.ColdCopyAnnotation, v1alpha1.ColdCopyNoSnapshot))
	expectCold("")
}

func TestQuotaGetsTimeToForgetAHelperClaim(t *testing.T) {
	m := snapshotted(t)
	m.DoUpTo("create-clone")
	m.NS.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: tight}, spec: {hard: {persistentvolumeclaims: 2}}}`)
	m.NS.Eventually("the quota to count", func(g Gomega) {
		probe := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: m.NS.Name, Name: "probe"}, Spec: m.original.Spec}
		g.Expect(m.NS.Client.Create(t.Context(), probe, client.DryRunAll)).To(MatchError(ContainSubstring("exceeded quota")))
	})
	_, err := m.Try("create-clone")
	m.Expect(err).To(And(MatchError(ContainSubstring("exceeded quota")), Not(Satisfy(step.IsFinal))))
	m.Clock.Step(2 * time.Minute)
	m.ExpectFailure("create-clone", "exceeded quota")
}

func TestCloneOfARetainingClassIsNotLeftBehindInSilence(t *testing.T) {
	m, driver, to := onColdDriver(t)
	class := apitest.Get[storagev1.StorageClass](m.NS, *m.original.Spec.StorageClassName)
	m.Expect(m.NS.Client.Delete(t.Context(), class)).To(Succeed())
	class.ResourceVersion, class.ReclaimPolicy = "", new(corev1.PersistentVolumeReclaimRetain)
	m.Expect(m.NS.Client.Create(t.Context(), class)).To(Succeed())
	m.NS.NewSnapshotClass(driver)
	m.Plan(to)
	m.DoUpTo("create-clone")
	m.NS.Pause(apitest.Provision)
	m.Do("create-clone")
	m.NS.Eventually("the provisioner to be asked", func(g Gomega) {
		g.Expect(apitest.Get[corev1.PersistentVolumeClaim](m.NS, "data-clone-"+m.Status.PlanID).Annotations).To(HaveKey("volume.kubernetes.io/storage-provisioner"))
	})
	m.Status.Run.Stop = &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted}
	m.runTo("to get its volume, so that both can be deleted")
	m.Clock.Step(remedytest.StepLimit)
	m.Expect(m.Play()).To(BeEmpty())
	m.Expect(m.Events).To(ContainElement(HaveField("Message", ContainSubstring("If a Released volume turns up for it"))))
	m.expectUnmoved()
}

func TestVolumeOfACloneIsNotLeftBehindInSilence(t *testing.T) {
	m := snapshotted(t)
	m.DoUpTo("remove-clone")
	name := apitest.Get[corev1.PersistentVolumeClaim](m.NS, "data-clone-"+m.Status.PlanID).Spec.VolumeName
	apitest.Change(m.NS, name, func(v *corev1.PersistentVolume) { v.Finalizers = append(v.Finalizers, "example.com/driver") })
	m.runTo("the driver to delete volume " + name)
	m.Clock.Step(remedytest.StepLimit)
	m.Expect(m.Play()).To(BeEmpty())
	m.Expect(m.Status.Run.Stop).To(BeNil())
	m.Expect(m.Record("remove-clone")).To(And(HaveField("Left", true), HaveField("Message", ContainSubstring(name))))
}

func TestStepsSayWhereTheDataIsCopied(t *testing.T) {
	m, driver, to := onColdDriver(t)
	m.Plan(to)
	m.Expect(m.Record("copy-warm").Name).To(Equal("Check the new volume for data"))
	m.Expect(m.Record("copy-final").Name).To(Equal("Copy and verify data"))
	m.Expect(m.Status.Steps).NotTo(ContainElement(HaveField("Name", ContainSubstring("warm"))))
	m.NS.NewSnapshotClass(driver)
	m.Look()
	m.Expect(m.Record("copy-warm").Name).To(Equal("Check the new volume for data"))
	m.Expect(m.Record("copy-final").Name).To(Equal("Copy and verify the changes to data"))
}

func TestCopyThatOutlastsEachWindowReachesItsStop(t *testing.T) {
	m, reopened := snapshotted(t), 0
	// The window closes whenever a snapshot has been copied, and opens again once the plan has gone back.
	m.Gate = func(context.Context) (string, time.Duration, error) {
		copied := 0
		for _, e := range m.Events {
			if strings.Contains(e.Message, "Created VolumeSnapshot") {
				copied++
			}
		}
		if copied > reopened {
			reopened = copied
			return "the window is closed", time.Second, nil
		}
		return "", 0, nil
	}
	m.Finish()
	m.Expect(reopened).To(Equal(2), "the second snapshot is for the changes alone")
	m.expectMoved(1)
}
