package claim_test

import (
	"context"
	"strconv"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

const someDriver = "csi.example.com"

// onDriver is a release whose claim is a driver's, and the chart that makes that ReadWriteMany.
func onDriver(t *testing.T, driver string, parameters ...string) (m migration, to string) {
	m = migration{Run: remedytest.New(t)}
	class := "storageClassName: " + m.NS.NewClass(driver, parameters...)
	m.Install(remedytest.Claim("data", corev1.ReadWriteOnce, class) + remedytest.Web("data"))
	m.original = m.claim()
	return m, remedytest.Claim("data", corev1.ReadWriteMany, class) + remedytest.Web("data")
}

func (m migration) mover() corev1.Pod {
	m.NS.Eventually("one mover", func(g Gomega) { g.Expect(m.NS.Pods(apitest.Movers)).To(HaveLen(1)) })
	return m.NS.Pods(apitest.Movers)[0]
}

func (m migration) attach(volume, failure string) *storagev1.VolumeAttachment {
	attachment := &storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: volume}, Spec: storagev1.VolumeAttachmentSpec{
		Attacher: someDriver, NodeName: apitest.NodeName, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume},
	}}
	m.Expect(m.NS.Client.Create(context.Background(), attachment)).To(Succeed())
	attachment.Status = storagev1.VolumeAttachmentStatus{Attached: failure == "", AttachError: &storagev1.VolumeError{Message: failure}}
	m.Expect(m.NS.Client.Status().Update(context.Background(), attachment)).To(Succeed())
	return attachment
}

func TestDelicateDriverGetsNoSecondMount(t *testing.T) {
	m, to := onDriver(t, "linstor.csi.linbit.com")
	m.Plan(to)
	m.ExpectCure(v1alpha1.MigratePVC, "Stops Deployment web for the whole copy", "linstor.csi.linbit.com may refuse a second mount")
	m.DoUpTo("copy-warm")
	m.Expect(m.mover().Spec.Volumes).NotTo(ContainElement(HaveField("Name", "source")))
	m.DoUpTo("copy-final")
	last := m.mover().Spec
	m.Expect(last.Volumes).To(ContainElement(And(HaveField("Name", "source"), HaveField("PersistentVolumeClaim.ReadOnly", false))))
	m.Expect(last.Containers[0].VolumeMounts).To(ContainElement(And(HaveField("Name", "source"), HaveField("ReadOnly", true))))
	m.Finish()
	m.expectMoved(1)
}

func TestEachFurtherCostIsAnotherPlan(t *testing.T) {
	m, to := onDriver(t, someDriver)
	ids := map[string]bool{m.Plan(to).PlanID: true}
	m.Release.Update(apitest.Annotation(v1alpha1.AcceptLossAnnotation, "xattrs"))
	ids[m.Plan(to).PlanID] = true
	m.ExpectCure(v1alpha1.MigratePVC, "files lose: xattrs", "the plan fails before the stop")
	m.Release.Update(apitest.Annotation(v1alpha1.ColdCopyAnnotation, v1alpha1.ColdCopyFallback))
	ids[m.Plan(to).PlanID] = true
	m.Drivers.Cold = []string{someDriver}
	ids[m.Plan(to).PlanID] = true
	m.Expect(ids).To(HaveLen(4))
}

func TestRefusedSecondMount(t *testing.T) {
	t.Parallel()
	for _, allowed := range []bool{false, true} {
		t.Run("fallback "+strconv.FormatBool(allowed), func(t *testing.T) {
			m, to := onDriver(t, someDriver)
			if allowed {
				m.Release.Update(apitest.Annotation(v1alpha1.ColdCopyAnnotation, v1alpha1.ColdCopyFallback))
			}
			m.Plan(to)
			mount := m.NS.Pause(apitest.Start, apitest.Movers)
			m.DoUpTo("copy-warm")
			pod := m.mover()
			m.Expect(m.NS.Client.Create(t.Context(), &corev1.Event{
				ObjectMeta:     metav1.ObjectMeta{Namespace: m.NS.Name, Name: "refused"},
				InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: m.NS.Name, Name: pod.Name, UID: pod.UID},
				Type:           corev1.EventTypeWarning, Reason: "FailedMount", Count: 6,
				Message: `MountVolume.SetUp failed for volume "` + m.original.Spec.VolumeName + `" : device already mounted`,
			})).To(Succeed())
			if allowed {
				m.Until(func(*step.Pause) bool { return strings.HasSuffix(m.Status.Message, "to go") })
				mount()
				m.Finish()
				m.expectMoved(1)
				return
			}
			m.Until(func(*step.Pause) bool { return true })
			m.Clock.Step(remedytest.StepLimit)
			m.Expect(m.Play()).To(BeEmpty())
			m.Expect(m.Status.Run.Stop.Cause).To(ContainSubstring(v1alpha1.ColdCopyAnnotation))
			m.Expect(m.Record("stop").State).To(Equal(v1alpha1.StepPending))
		})
	}
}

func TestClassesThatQuoteTheClaim(t *testing.T) {
	t.Parallel()
	const secret = "csi.storage.k8s.io/node-stage-secret-name"
	for name, c := range map[string]struct{ key, value, advice, impact string }{
		"a Secret by name":          {secret, "${pvc.name}-key", "names a Secret after the claim", ""},
		"a Secret by annotation":    {secret, "${pvc.annotations['key']}", "", "while the application runs"},
		"a Secret by namespace":     {secret, "${pvc.namespace}-key", "", "while the application runs"},
		"csi-driver-nfs by name":    {"subDir", "${pvc.metadata.namespace}/${pvc.metadata.name}", "", "gets the staging claim's name"},
		"local-path by name":        {"pathPattern", "{{ .PVC.Namespace }}/{{ .PVC.Name }}", "", "gets the staging claim's name"},
		"nfs-subdir by annotation":  {"pathPattern", "${.PVC.namespace}/${.PVC.annotations.nfs.io/storage-path}", "the old one's directory", ""},
		"annotation and the volume": {"pathPattern", "{{ .PVC.Annotations.team }}/{{ .PVName }}", "", "while the application runs"},
		"nfs-subdir by label":       {"pathPattern", "${.PVC.labels.team}", "from the claim's labels", ""},
	} {
		t.Run(name, func(t *testing.T) {
			m, to := onDriver(t, someDriver, c.key, c.value)
			m.Plan(to)
			if c.advice != "" {
				m.ExpectBlocked(c.advice)
			} else {
				m.ExpectCure(v1alpha1.MigratePVC, c.impact)
			}
		})
	}
}

func TestAttributesClassStaysWithItsDriver(t *testing.T) {
	remedytest.Repair{
		Field: "spec.storageClassName", Live: "{storageClassName: old, volumeAttributesClassName: fast}",
		Target: "{storageClassName: new}", Want: "{storageClassName: new}",
	}.Check(t, claim.Remedy)
}

func TestVolumeThatDoesNotAttachIsStuck(t *testing.T) {
	t.Parallel()
	for _, back := range []bool{false, true} {
		t.Run("going back "+strconv.FormatBool(back), func(t *testing.T) {
			m, to := onDriver(t, someDriver)
			m.Plan(to)
			m.DoUpTo("cut-over")
			waits := "await-mounted"
			if back {
				m.Status.Run.Stop, waits = &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted}, "await-jobs"
			}
			mount := m.NS.Pause(apitest.Start, apitest.Labelled("app", "web"))
			m.Until(func(*step.Pause) bool { return strings.Contains(m.Status.Message, "to mount data") })
			m.NS.Eventually("the pod", func(g Gomega) {
				g.Expect(m.NS.Pods(apitest.Labelled("app", "web"))).To(ConsistOf(Satisfy(consumer.MayWrite)))
			})
			m.attach(m.claim().Spec.VolumeName, "the array does not answer")
			m.Clock.Step(remedytest.StepLimit)
			m.Expect(m.Play()).To(Equal(v1alpha1.StuckVolumeNotMounting))
			m.Expect(m.Status.Message).To(HaveSuffix("is not yet attached to node node1: the array does not answer"))
			mount()
			if back {
				m.Undo(waits)
			} else {
				m.Do(waits)
			}
			m.Expect(m.Play()).To(BeEmpty())
		})
	}
}

func TestUnacceptedLossSaysWhatToAccept(t *testing.T) {
	m := migration{Run: remedytest.Planned(t, exclusive+remedytest.Web("data"), shared+remedytest.Web("data"),
		apitest.Annotation(v1alpha1.AcceptLossAnnotation, "acls"))}
	m.NS.EndMoversWith(1, `{"error": "the target cannot keep owners (\"a\")", "unaccepted": ["owners"], "files": 0, "bytes": 0}`)
	m.DoUpTo("copy-warm")
	m.Expect(m.mover().Spec.Containers[0].Args).To(ContainElement("--accept-loss=acls"))
	m.Expect(m.Play()).To(BeEmpty())
	m.Expect(m.Status.Run.Stop.Cause).To(HaveSuffix(`accept-loss: "acls, owners"`))
}

// Kubernetes finds a pod's volume through its claim, and would leave the new volume attached to the mover's node.
func TestLastMoverIsDeletedWhileItsClaimIsBound(t *testing.T) {
	m, _, to := onColdDriver(t)
	m.Plan(to)
	m.DoUpTo("cut-over")
	m.Expect(m.NS.Pods(apitest.Movers)).NotTo(ContainElement(HaveField("DeletionTimestamp", BeNil())))
	m.Expect(apitest.Get[corev1.PersistentVolumeClaim](m.NS, "data-staging-"+m.Status.PlanID).Status.Phase).To(Equal(corev1.ClaimBound))
	m.Finish()
	m.expectMoved(1)
}
