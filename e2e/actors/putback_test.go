//go:build e2e

package actors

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
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// The first pod is replaced for a claim that never comes. An ordered set would not roll it back by itself.
func TestAddedTemplateIsPutBack(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	chart := func(templates ...string) harness.Chart {
		return harness.Templates(charts.Edited(charts.StatefulSet("db", 2, templates...),
			"podManagementPolicy: Parallel", "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}"))
	}
	f.Install(chart(charts.SmallData), fixture.Allow("orphan-statefulset"))
	before := f.Baseline().Hammer("db", "data-db-0")

	f.Publish(chart(charts.SmallData, "logs "+provisioner.Never+" "+charts.RWO+" 1Gi"))
	f.WaitUntil("the first pod to be stuck", func(g Gomega) {
		g.Expect(f.Pods(nil)).To(ContainElement(And(HaveField("Name", "db-0"), HaveField("Spec.Volumes", HaveLen(2)))))
	})
	f.Expect(f.CLI("", "abort", "app", "--wait", fixture.CLITimeout())).To(HaveField("Code", 0))
	f.Await(v1alpha1.PhaseAborted)
	before.Intact()
	f.Expect(f.StatefulSet("db").Spec.PersistentVolumeClaimRetentionPolicy.WhenDeleted).To(BeEquivalentTo("Delete"))
}

// Some classes derive the directory from a claim's annotations, which the staging claim shares.
func TestStagingOnTheSameDirectory(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.OwnController()
	before := f.StartOwnMigration(provisioner.Never, "1Gi", nil)
	staging := f.Claim("data-staging-" + f.AwaitStep("Copy and verify").Status.PlanID)
	twin := &corev1.PersistentVolume{Spec: *before.Volumes["data"].Spec.DeepCopy()}
	twin.Name, twin.Annotations = f.Namespace, map[string]string{"pv.kubernetes.io/provisioned-by": provisioner.Name}
	twin.Spec.StorageClassName, twin.Spec.AccessModes = provisioner.Never, staging.Spec.AccessModes
	twin.Spec.ClaimRef = &corev1.ObjectReference{Namespace: staging.Namespace, Name: staging.Name, UID: staging.UID}
	f.Expect(f.Client.Create(t.Context(), twin)).To(Succeed())
	f.Kubectl("annotate", "pvc", staging.Name, "example.com/touched=yes")

	f.Await(v1alpha1.PhaseFailed)
	f.Expect(harness.Object[corev1.PersistentVolume](f.Release, twin.Name).Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimRetain))
	f.AwaitEvent(v1alpha1.ReasonVolumeRetained, twin.Name, "may hold more than our copy")
	f.Kubectl("delete", "pv", twin.Name)
	f.ExpectFailedSafely(before, "same directory")
}

// The quota has room for the three claims that the plan asks for, and for no second Service.
func TestQuotaWithNothingToSpare(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.Install(harness.Templates(charts.SharedClaim("data", charts.RWO), charts.Service("peers")), fixture.AllowAll)
	f.Kubectl("create", "quota", "tight", "--hard=persistentvolumeclaims=3,requests.storage=3Gi,services=1")
	f.WaitUntil("the quota to be counted", func(g Gomega) {
		g.Expect(harness.Object[corev1.ResourceQuota](f.Release, "tight").Status.Used).To(HaveLen(3))
	})
	f.Publish(harness.Templates(charts.SharedClaim("data", charts.RWX), charts.Service("peers", charts.Headless)))
	f.Repaired()
	f.ExpectNoLeftovers()
}

// Neither could be created again once deleted.
func TestServicesThatCouldNotComeBack(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	manual := func(spec ...string) string {
		return charts.Edited(charts.Service("manual", spec...), "  selector: {app: none}\n", "")
	}
	f.Install(harness.Templates(charts.Service("peers"), manual()), fixture.AllowAll)
	f.Apply("{apiVersion: v1, kind: Endpoints, metadata: {name: manual}}")
	f.Kubectl("create", "quota", "overdrawn", "--hard=services=1")
	f.WaitUntil("the quota to be counted", func(g Gomega) {
		g.Expect(harness.Object[corev1.ResourceQuota](f.Release, "overdrawn").Status.Used).To(HaveLen(1))
	})
	f.Expect(f.ExpectBlocked(harness.Templates(charts.Service("peers", charts.Headless), manual(charts.Headless))).Status.Blockers).To(ConsistOf(
		fixture.Advised("peers", "is overdrawn on services"), fixture.Advised("manual", "delete its Endpoints")))
}

func TestSecondReplicaFails(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.Install(harness.Templates(charts.StatefulSet("db", 2, charts.SmallData)), fixture.MigrateClaims, fixture.AllowAll)
	before := f.Baseline().Hammer("db", "data-db-0")
	f.Webhook("jobs, pods", func(mover string) bool {
		return strings.Contains(mover, "data-db-1-standby") || strings.Contains(mover, "data-db-1-final")
	})
	f.Publish(harness.Templates(charts.StatefulSet("db", 2, charts.LargeData)))
	failed := f.Await(v1alpha1.PhaseFailed)
	before.Intact()
	f.Expect(failed.Status.Message).To(fixture.Containing("data-db-1", "not today", "stay done"))
	f.Expect(failed.Status.Backups).To(ConsistOf(HaveField("Claim", "data-db-0")))
	f.Expect(f.Claim("data-db-0").Status.Capacity.Storage().String()).To(Equal("2Gi"))
	f.Expect(f.Claim("data-db-1").Spec.VolumeName).To(Equal(before.Volumes["data-db-1"].Name))
}

// The webhook refuses the snapshot too, until the test relents.
func TestPutBackIsRefusedForAWhile(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.Install(harness.Templates(charts.Service("peers")), fixture.AllowAll)
	ip := f.Service("peers").Spec.ClusterIP
	var relented atomic.Bool
	f.Webhook("services", func(string) bool { return !relented.Load() })
	f.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	f.AwaitEvent(v1alpha1.ReasonStuck, "Undo", "not today")
	f.Expect(f.Get().Spec.Suspend).To(BeTrue())
	relented.Store(true)
	f.Await(v1alpha1.PhaseFailed)
	f.Expect(f.Service("peers").Spec.ClusterIP).To(Equal(ip))
	f.ExpectLetGo()
}

func TestJobThatNeverEnds(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	shard := f.OwnController(func(o *controller.Options) { o.Limits.Job = time.Second })
	f.Install(harness.Templates(charts.Job("endless", charts.IdleScript)), harness.NoWait, shard, fixture.AllowAll)
	uid := harness.Object[batchv1.Job](f.Release, "endless").UID
	f.Publish(harness.Templates(charts.Job("endless", "true")))
	f.Expect(f.Await(v1alpha1.PhaseFailed).Status.Message).To(fixture.Containing("no progress in 1s", "endless to end"))
	f.Expect(harness.Object[batchv1.Job](f.Release, "endless").UID).To(Equal(uid))
	f.ExpectLetGo()
}

// Somebody repairs one of the two blockers by hand after the plan was made.
func TestSecondLookGivesAnotherPlan(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.Install(harness.Templates(charts.Service("peers"), charts.Service("other")))
	f.Publish(harness.Templates(charts.Service("peers", charts.Headless), charts.Service("other", charts.Headless)))
	stale, uid := f.Await(v1alpha1.PhaseAwaitingApproval), f.Service("peers").UID
	f.Kubectl("delete", "service", "other")
	f.Approve(stale)
	f.AwaitEvent(v1alpha1.ReasonSuperseded, stale.Status.PlanID, "a second look")
	f.Expect(f.Await(v1alpha1.PhaseAwaitingApproval, stale).Status.Blockers).To(ConsistOf(HaveField("Name", "peers")))
	f.Expect(f.Service("peers").UID).To(Equal(uid))
	f.ExpectLetGo()
}
