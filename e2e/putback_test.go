//go:build e2e

package e2e

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// The first pod is replaced for a claim that never comes. An ordered set would not roll it back by itself.
func TestAddedTemplateIsPutBack(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	chart := func(templates ...string) harness.Chart {
		return harness.Templates(edited(statefulSetYAML("db", 2, templates...),
			"podManagementPolicy: Parallel", "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}"))
	}
	f.Install(chart(smallData), allow("orphan-statefulset"))
	before := f.baseline().hammer("db", "data-db-0")

	f.Publish(chart(smallData, "logs "+provisioner.Never+" "+rwo+" 1Gi"))
	f.eventually("the first pod to be stuck", func(g Gomega) {
		g.Expect(f.Pods(nil)).To(ContainElement(And(HaveField("Name", "db-0"), HaveField("Spec.Volumes", HaveLen(2)))))
	})
	f.Expect(f.cli("", "abort", "app", "--wait", cliTimeout())).To(HaveField("Code", 0))
	f.await(v1alpha1.PhaseAborted)
	before.intact()
	f.Expect(f.statefulSet("db").Spec.PersistentVolumeClaimRetentionPolicy.WhenDeleted).To(BeEquivalentTo("Delete"))
}

// Some classes derive the directory from a claim's annotations, which the staging claim shares.
func TestStagingOnTheSameDirectory(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	f.ownController()
	before := f.startOwnMigration(provisioner.Never, "1Gi", nil)
	staging := f.claim("data-staging-" + f.awaitStep("Copy and verify").Status.PlanID)
	twin := &corev1.PersistentVolume{Spec: *before.volumes["data"].Spec.DeepCopy()}
	twin.Name, twin.Annotations = f.Namespace, map[string]string{"pv.kubernetes.io/provisioned-by": provisioner.Name}
	twin.Spec.StorageClassName, twin.Spec.AccessModes = provisioner.Never, staging.Spec.AccessModes
	twin.Spec.ClaimRef = &corev1.ObjectReference{Namespace: staging.Namespace, Name: staging.Name, UID: staging.UID}
	f.Expect(f.Client.Create(t.Context(), twin)).To(Succeed())
	f.Kubectl("annotate", "pvc", staging.Name, "example.com/touched=yes")

	f.await(v1alpha1.PhaseFailed)
	f.Expect(harness.Object[corev1.PersistentVolume](f.Release, twin.Name).Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimRetain))
	f.awaitEvent(v1alpha1.ReasonVolumeRetained, twin.Name, "may hold more than our copy")
	f.Kubectl("delete", "pv", twin.Name)
	f.expectFailedSafely(before, "same directory")
}

// The quota has room for the three claims that the plan asks for, and for no second Service.
func TestQuotaWithNothingToSpare(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	f.Install(harness.Templates(sharedClaim("data", rwo), serviceYAML("peers")), allowAll)
	f.Kubectl("create", "quota", "tight", "--hard=persistentvolumeclaims=3,requests.storage=3Gi,services=1")
	f.eventually("the quota to be counted", func(g Gomega) {
		g.Expect(harness.Object[corev1.ResourceQuota](f.Release, "tight").Status.Used).To(HaveLen(3))
	})
	f.Publish(harness.Templates(sharedClaim("data", rwx), serviceYAML("peers", headless)))
	f.repaired()
	f.expectNoLeftovers()
}

// Neither could be created again once deleted.
func TestServicesThatCouldNotComeBack(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	manual := func(spec ...string) string {
		return edited(serviceYAML("manual", spec...), "  selector: {app: none}\n", "")
	}
	f.Install(harness.Templates(serviceYAML("peers"), manual()), allowAll)
	f.Apply("{apiVersion: v1, kind: Endpoints, metadata: {name: manual}}")
	f.Kubectl("create", "quota", "overdrawn", "--hard=services=1")
	f.eventually("the quota to be counted", func(g Gomega) {
		g.Expect(harness.Object[corev1.ResourceQuota](f.Release, "overdrawn").Status.Used).To(HaveLen(1))
	})
	f.Expect(f.expectBlocked(harness.Templates(serviceYAML("peers", headless), manual(headless))).Status.Blockers).To(ConsistOf(
		advised("peers", "is overdrawn on services"), advised("manual", "delete its Endpoints")))
}

func TestSecondReplicaFails(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	f.Install(harness.Templates(statefulSetYAML("db", 2, smallData)), migrateClaims, allowAll)
	before := f.baseline().hammer("db", "data-db-0")
	f.webhook("jobs", func(job string) bool { return strings.Contains(job, "data-db-1-final") })
	f.Publish(harness.Templates(statefulSetYAML("db", 2, largeData)))
	failed := f.await(v1alpha1.PhaseFailed)
	before.intact()
	f.Expect(failed.Status.Message).To(containing("data-db-1", "not today", "stay done"))
	f.Expect(failed.Status.Backups).To(ConsistOf(HaveField("Claim", "data-db-0")))
	f.Expect(f.claim("data-db-0").Status.Capacity.Storage().String()).To(Equal("2Gi"))
	f.Expect(f.claim("data-db-1").Spec.VolumeName).To(Equal(before.volumes["data-db-1"].Name))
}

// The webhook refuses the snapshot too, until the test relents.
func TestPutBackIsRefusedForAWhile(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	f.Install(harness.Templates(serviceYAML("peers")), allowAll)
	ip := f.service("peers").Spec.ClusterIP
	var relented atomic.Bool
	f.webhook("services", func(string) bool { return !relented.Load() })
	f.Publish(harness.Templates(serviceYAML("peers", headless)))
	f.awaitEvent(v1alpha1.ReasonStuck, "Undo", "not today")
	f.Expect(f.Get().Spec.Suspend).To(BeTrue())
	relented.Store(true)
	f.await(v1alpha1.PhaseFailed)
	f.Expect(f.service("peers").Spec.ClusterIP).To(Equal(ip))
	f.expectLetGo()
}

func TestJobThatNeverEnds(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	shard := f.ownController(func(o *controller.Options) { o.Limits.Job = time.Second })
	f.Install(harness.Templates(jobYAML("endless", idleScript)), harness.NoWait, shard, allowAll)
	uid := harness.Object[batchv1.Job](f.Release, "endless").UID
	f.Publish(harness.Templates(jobYAML("endless", "true")))
	f.Expect(f.await(v1alpha1.PhaseFailed).Status.Message).To(containing("no progress in 1s", "endless to end"))
	f.Expect(harness.Object[batchv1.Job](f.Release, "endless").UID).To(Equal(uid))
	f.expectLetGo()
}

// Somebody repairs one of the two blockers by hand after the plan was made.
func TestSecondLookGivesAnotherPlan(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	f.Install(harness.Templates(serviceYAML("peers"), serviceYAML("other")))
	f.Publish(harness.Templates(serviceYAML("peers", headless), serviceYAML("other", headless)))
	stale, uid := f.await(v1alpha1.PhaseAwaitingApproval), f.service("peers").UID
	f.Kubectl("delete", "service", "other")
	f.approve(stale)
	f.awaitEvent(v1alpha1.ReasonSuperseded, stale.Status.PlanID, "a second look")
	f.Expect(f.await(v1alpha1.PhaseAwaitingApproval, stale).Status.Blockers).To(ConsistOf(HaveField("Name", "peers")))
	f.Expect(f.service("peers").UID).To(Equal(uid))
	f.expectLetGo()
}
