package controller

import (
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/fluxcd/pkg/apis/meta"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/metrics"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// database is the StatefulSet "db" with two replicas, and the claim template "data".
func database(class, size string) string {
	return remedytest.Workload("StatefulSet", "db", "old", "replicas: 2, "+remedytest.Templates(class, size, "data"))
}

var smallDB, largeDB = database(apitest.Expandable, "1Gi"), database(apitest.Expandable, "2Gi")

func allowing(words string) apitest.Edit { return apitest.Annotation(v1alpha1.AllowAnnotation, words) }

func approving(planID string) apitest.Edit {
	return apitest.Annotation(v1alpha1.ApproveAnnotation, planID)
}

func claimsAre(word string) apitest.Edit {
	return apitest.Annotation(v1alpha1.StatefulSetClaimsAnnotation, word)
}

func using(remedies string) OmegaMatcher { return HaveField("Remedies", remedies) }

func (r *rig) requests() (sizes []string) {
	for _, name := range []string{"data-db-0", "data-db-1"} {
		sizes = append(sizes, apitest.Get[corev1.PersistentVolumeClaim](r.ns, name).Spec.Resources.Requests.Storage().String())
	}
	return sizes
}

// lagging returns a Ready release whose StatefulSet was repaired without its claims.
func lagging(t *testing.T, class string) *rig {
	r := newRig(t).fail(database(class, "1Gi")+withAddress, database(class, "2Gi")+withAddress, allowing("orphan-statefulset"))
	r.start()
	r.until(inStage(v1alpha1.StageVerifying))
	r.release.Retry()
	r.Expect(r.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseSucceeded), using("orphan-statefulset")))
	r.Expect(r.requests()).To(HaveEach("1Gi"))
	return r
}

// expectNoRequest asserts that the release comes to cost nothing, however often it is reconciled.
func (r *rig) expectNoRequest() {
	r.t.Helper()
	r.reconcile()
	var requests atomic.Int32
	r.server.set(func(*http.Request, http.RoundTripper) (*http.Response, error) { requests.Add(1); return nil, nil })
	defer r.server.set(nil)
	r.reconcile()
	r.reconcile()
	r.Expect(requests.Load()).To(BeZero())
}

func TestClaimsGrowWithTheirStatefulSet(t *testing.T) {
	a := newAviary(t)
	a.release = a.ns.Install(smallDB)
	a.ns.Settle()
	a.check(largeDB)
	var foretold string
	for command, output := range a.outputs {
		if found := regexp.MustCompile(`"planID": "(\w+)"`).FindStringSubmatch(output); found != nil && strings.HasSuffix(command, "-o=json") {
			foretold = found[1]
		}
	}
	a.release.FailUpgrade(largeDB)
	a.Expect(a.reconcile()).To(And(using("orphan-statefulset,expand-pvc"), HaveField("PlanID", foretold)))

	// This ID was the plan's before claims were expanded.
	a.release.Update(claimsAre(v1alpha1.ClaimsKeep))
	kept := a.reconcile()
	a.Expect(kept).To(using("orphan-statefulset"))
	a.reconciler.Paused = true
	a.release.Update(claimsAre(v1alpha1.ClaimsExpand), approving(kept.PlanID))
	a.Expect(a.reconcile()).To(And(using("orphan-statefulset"), HaveField("PlanID", kept.PlanID), HaveField("WaitReason", v1alpha1.WaitPaused)))
	a.Expect(a.run("plan", "app")).To(ContainSubstring("Plan " + kept.PlanID))

	// An approval by ID goes before standing consent that covers less.
	a.release.Update(approving(foretold), allowing("orphan-statefulset"))
	a.reconcile()
	a.reconciler.Paused = false
	grow := a.ns.Pause(apitest.Provision)
	a.start()
	a.until(inStage(v1alpha1.StageVerifying))
	a.release.Retry()
	a.Expect(a.reconcile()).To(And(inPhase(v1alpha1.PhaseRunning), saying("to grow to 2Gi")))
	grow()
	a.Expect(a.runToItsEnd()).To(inPhase(v1alpha1.PhaseSucceeded))
	a.Expect(a.events()).To(ContainElements(saying("data-db-0 has grown to 2Gi"), saying("data-db-1 has grown to 2Gi")))
	a.expectNoRequest()
}

func TestMigrateCoversExpansionUnderItsOldID(t *testing.T) {
	r := newRig(t).fail(smallDB, largeDB, remedytest.MigrateClaims, allowing("orphan-statefulset, migrate-pvc"))
	r.reconciler.Paused, r.reconciler.Permitted = true, []v1alpha1.Remedy{v1alpha1.OrphanStatefulSet, v1alpha1.MigratePVC}
	old := r.reconcile()
	r.Expect(old).To(And(using("orphan-statefulset,migrate-pvc"), HaveField("WaitReason", v1alpha1.WaitPaused)))
	r.restart()
	r.reconciler.Paused = true
	r.Expect(r.reconcile()).To(And(using("orphan-statefulset,expand-pvc"), HaveField("PlanID", old.PlanID), HaveField("WaitReason", v1alpha1.WaitPaused)))

	// Without the annotation, migrate-pvc covers no expansion.
	r.release.Update(claimsAre(v1alpha1.ClaimsExpand))
	r.Expect(r.reconcile()).To(And(using("orphan-statefulset"), HaveField("WaitReason", v1alpha1.WaitPaused)))

	r.restart()
	r.reconciler.Permitted = []v1alpha1.Remedy{v1alpha1.OrphanStatefulSet}
	r.release.Update(allowing("orphan-statefulset, expand-pvc"))
	r.start()
	r.Expect(r.succeed()).To(using("orphan-statefulset"))
	r.Expect(r.requests()).To(HaveEach("1Gi"))
	r.expectNoRequest()
}

func TestQuotaKeepsNoStatefulSetFromItsRepair(t *testing.T) {
	r := newRig(t).fail(smallDB, largeDB)
	full := r.reconcile()
	// Either claim alone would fit.
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: r.ns.Name, Name: "storage"}}
	quota.Spec.Hard = corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse("3Gi")}
	r.Expect(r.ns.Client.Create(t.Context(), quota)).To(Succeed())
	before := quota.DeepCopy()
	quota.Status = corev1.ResourceQuotaStatus{Hard: quota.Spec.Hard, Used: corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse("2Gi")}}
	r.Expect(r.ns.Client.Status().Patch(t.Context(), quota, client.MergeFrom(before))).To(Succeed())

	r.release.Update(approving(full.PlanID))
	r.start()
	r.until(inStage(v1alpha1.StageVerifying))
	r.release.Retry()
	r.Expect(r.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseSucceeded), using("orphan-statefulset"), HaveField("PlanID", full.PlanID),
		HaveField("Warnings", ConsistOf(ContainSubstring("quota storage leaves 1Gi")))))
	r.Expect(r.requests()).To(HaveEach("1Gi"))
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseBlocked), HaveField("LaggingClaims", true), saying("raise it")))
	r.Expect(metrics.NeedsOf(r.plan(), r.clock.Now())).To(BeEmpty())
}

func TestLaggingClaimsGrowWithoutAHold(t *testing.T) {
	r := lagging(t, apitest.Expandable)
	status := r.reconcile()
	r.Expect(status).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), using("expand-pvc"), HaveField("LaggingClaims", true)))
	r.Expect(status.Conditions).NotTo(ContainElement(HaveField("Type", meta.StalledCondition)))
	r.Expect(r.events()).To(ContainElement(saying("lags behind")))
	r.Expect(r.events()).NotTo(ContainElement(And(HaveField("Type", corev1.EventTypeWarning), saying("data-db-0"), Not(saying("StatefulSet "+r.ns.Name)))))
	r.Expect(r.events()).To(ContainElement(And(HaveField("Type", corev1.EventTypeNormal), saying("Plan "+status.PlanID+" is ready"))))

	// A stall goes first, and the plan comes back after it.
	r.release.FailUpgrade(largeDB + headless)
	r.Expect(r.reconcile()).To(using("recreate-service"))
	r.release.Upgrade(largeDB + withAddress)
	r.reconcile()
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), HaveField("PlanID", status.PlanID)))

	a := withCommandLine(r)
	a.Expect(a.run("status")).To(ContainSubstring("Claims lag behind their template. Needs approval for expand-pvc"))
	a.Expect(a.run("plan", "app")).To(And(ContainSubstring("Plan "+status.PlanID), ContainSubstring("template is ahead of 2 claims")))
	a.run("approve", "app", "--yes")
	before := r.release.Get()
	r.Expect(r.runToItsEnd()).To(inPhase(v1alpha1.PhaseSucceeded))
	r.Expect(r.requests()).To(HaveEach("2Gi"))
	r.Expect(r.release.Get()).To(And(HaveField("Generation", before.Generation),
		HaveField("Annotations", HaveKeyWithValue(meta.ForceRequestAnnotation, before.Annotations[meta.ForceRequestAnnotation]))))
	r.expectNoRequest()
}

func TestLaggingClaimsAreMigratedOnceAskedFor(t *testing.T) {
	r := lagging(t, apitest.Standard)
	r.expectNoRequest()
	r.release.Update(remedytest.MigrateClaims, allowing("migrate-pvc, recreate-service"))
	r.start()

	// A restore goes first, even while the plan runs.
	copied := r.runToCopy("data-db-0", "warm")
	r.release.Update(apitest.Annotation(v1alpha1.RestoreAnnotation, r.ns.Name+"/absent"))
	aborted := r.plan()
	r.Expect(r.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseAborted), saying("a restore goes first")))
	copied()
	r.release.Update(apitest.Annotation(v1alpha1.RestoreAnnotation, ""))
	r.release.Retry()

	// That the release is Ready starts no second attempt, and the aborted plan holds up no repair.
	r.reconcile()
	r.reconcile()
	r.Expect(r.release.Get().Spec.Suspend).To(BeFalse())
	r.Expect(apitest.Get[v1alpha1.Remediation](r.ns, aborted.Name).Status.ReleaseRecovered).To(BeFalse())
	r.release.FailUpgrade(database(apitest.Standard, "2Gi") + headless)
	r.start()
	r.abort()
	repair := r.runToItsEnd().PlanID
	r.release.FailUpgrade(database(apitest.Standard, "2Gi") + headless)
	r.release.Update(apitest.Annotation(v1alpha1.RetryAnnotation, repair))
	r.start()
	r.succeed()
	r.Expect(apitest.Get[v1alpha1.Remediation](r.ns, aborted.Name).Status.Retried).To(BeFalse(), "only the repair was to be tried again")

	r.Expect(r.ns.Client.Delete(t.Context(), aborted)).To(Succeed())
	r.reconcile()
	r.start()
	r.Expect(r.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseSucceeded), HaveField("Backups", HaveLen(2))))
	r.Expect(r.requests()).To(HaveEach("2Gi"))
	r.Expect(r.release.Get().Spec.Suspend).To(BeFalse())
}

func TestClaimsThatDoNotReachTheirSize(t *testing.T) {
	pending := func(status *corev1.PersistentVolumeClaimStatus) {
		status.Conditions = []corev1.PersistentVolumeClaimCondition{{Type: corev1.PersistentVolumeClaimFileSystemResizePending, Status: corev1.ConditionTrue}}
	}
	t.Parallel()
	for name, c := range map[string]struct {
		driver func(*corev1.PersistentVolumeClaimStatus)
		end    OmegaMatcher
	}{
		"until a restart": {pending, And(inPhase(v1alpha1.PhaseSucceeded), saying("Restart pod db-0"), Not(saying("pod db-1")))},
		"at all":          {func(*corev1.PersistentVolumeClaimStatus) {}, And(inPhase(v1alpha1.PhaseFailed), saying("data-db-0 still has 1Gi"))},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.release = r.ns.Install(smallDB, allowing("orphan-statefulset, expand-pvc"))
			r.ns.Settle()
			// The second replica is scaled away, and its claim stays.
			r.release.Upgrade(strings.Replace(smallDB, "replicas: 2", "replicas: 1", 1))
			r.ns.Eventually("the replica to go", func(g Gomega) { g.Expect(r.ns.Pods()).To(HaveLen(1)) })
			r.release.FailUpgrade(strings.Replace(largeDB, "replicas: 2", "replicas: 1", 1))
			r.ns.Pause(apitest.Provision)
			r.start()
			r.until(inStage(v1alpha1.StageVerifying))
			r.release.Retry()
			r.Expect(r.requests()).To(HaveEach("2Gi"))
			for _, name := range []string{"data-db-0", "data-db-1"} {
				claim := apitest.Get[corev1.PersistentVolumeClaim](r.ns, name)
				before := claim.DeepCopy()
				c.driver(&claim.Status)
				r.Expect(r.ns.Client.Status().Patch(t.Context(), claim, client.MergeFrom(before))).To(Succeed())
			}
			r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseRunning))
			r.clock.Step(remedytest.StepLimit)
			r.Expect(r.runToItsEnd()).To(c.end)
		})
	}
}

func TestWebhookForClaimsKeepsNoStatefulSetFromItsRepair(t *testing.T) {
	r := newRig(t).fail(smallDB, largeDB, allowing("rerun-job"))
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseAwaitingApproval))
	r.server.set(on("^PATCH .*/persistentvolumeclaims/", failing(http.StatusInternalServerError)))
	r.release.Update(allowing("orphan-statefulset"))
	r.restart()
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseRunning), using("orphan-statefulset")))
}
