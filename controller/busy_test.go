package controller

import (
	"net/http"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

var waitsAside = And(inPhase(v1alpha1.PhaseAwaitingApproval), HaveField("WaitReason", v1alpha1.WaitWindowClosed), HaveField("Run.AwaitsWindow", true))

// stagedVolume returns the volume of the namespace's staging claim, or "".
func (r *rig) stagedVolume() string {
	var claims corev1.PersistentVolumeClaimList
	if r.list(&claims, client.MatchingLabels{v1alpha1.RoleLabel: v1alpha1.RoleStaging}); len(claims.Items) == 0 {
		return ""
	}
	return claims.Items[0].Spec.VolumeName
}

func (r *rig) expectNothingKept() {
	r.t.Helper()
	r.Expect(r.stagedVolume()).To(BeEmpty())
	r.Expect(r.locks()).To(BeEmpty())
	volume := &corev1.PersistentVolume{}
	r.Expect(r.ns.Client.Get(r.t.Context(), client.ObjectKey{Name: r.claim().Spec.VolumeName}, volume)).To(Succeed())
	r.Expect(volume.Annotations).NotTo(HaveKey(v1alpha1.MigrationAnnotation))
	r.Expect(volume.Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimDelete))
	hr := &helmv2.HelmRelease{}
	r.Expect(client.IgnoreNotFound(r.ns.Client.Get(r.t.Context(), r.release.Key, hr))).To(Succeed())
	r.Expect(hr.Finalizers).To(BeEmpty())
}

// awaitQuota waits until the quota "tight" counts that many claims.
func (r *rig) awaitQuota(claims string) {
	r.ns.Eventually("the quota", func(g Gomega) {
		g.Expect(apitest.Get[corev1.ResourceQuota](r.ns, "tight").Status.Used).To(HaveKeyWithValue(corev1.ResourcePersistentVolumeClaims, resource.MustParse(claims)))
	})
}

// holdForWindow takes a plan that has just started to its window as an earlier version would, which counted no rounds.
func (r *rig) holdForWindow() {
	rem := r.plan()
	rem.Status.Run.Round = 0
	r.Expect(r.ns.Client.Status().Update(r.t.Context(), rem)).To(Succeed())
	r.Expect(r.until(HaveField("Run.AwaitsWindow", true))).To(inPhase(v1alpha1.PhaseRunning))
}

// copiedAhead has an approved migration that has made its first copy, and whose window opens in 10 minutes.
func copiedAhead(t *testing.T) *rig {
	r := newRig(t)
	r = r.fail(exclusiveClaim, sharedClaim, r.windowIn(10*time.Minute))
	r.approve(r.reconcile().PlanID)
	r.start()
	r.until(waitsAside)
	return r
}

func TestPlanWaitsForItsWindowThroughCommits(t *testing.T) {
	r := newRig(t)
	r = r.fail(exclusiveClaim, sharedClaim, allowAll, r.windowIn(10*time.Minute))
	// The quota has room for one migration, and not for a second staging claim.
	r.ns.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: tight}, spec: {hard: {persistentvolumeclaims: 3}}}`)
	r.awaitQuota("1")
	r.start()
	first, staged := r.until(waitsAside), r.stagedVolume()
	r.Expect(r.locks()).To(BeEmpty())
	r.awaitQuota("2")
	for range 2 {
		r.Expect(r.release.Get().Spec.Suspend).To(BeFalse())
		r.release.FailUpgrade(sharedClaim)
		r.restart()
		r.server.takeWrites()
		r.Expect(r.reconcile()).To(And(waitsAside, HaveField("PlanID", first.PlanID), withStep("copy-warm", v1alpha1.StepDone)))
		r.expectOnlyRecords()
	}
	r.clock.Step(10 * time.Minute)
	r.start()
	r.succeed()
	r.Expect(r.claim().Spec.VolumeName).To(Equal(staged))
	r.Expect(inspect.Remediations(t.Context(), r.ns.Client, r.release.Key)).To(HaveLen(1))
	r.Expect(r.reasons()).NotTo(ContainElement(BeElementOf(v1alpha1.ReasonAborted, v1alpha1.ReasonPuttingBack)))
	r.expectNothingKept()
}

func TestCopyGoesWhenNoPlanWantsIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		act   func(*rig)
		phase v1alpha1.Phase
		spent bool
	}{
		"reverted": {func(r *rig) { r.release.Upgrade(exclusiveClaim) }, v1alpha1.PhaseSuperseded, false},
		"other blockers": {func(r *rig) {
			r.release.FailUpgrade(sharedClaim + remedytest.Workload("Deployment", "reader", "old", "", "data"))
		}, v1alpha1.PhaseSuperseded, false},
		"aborted":   {(*rig).abort, v1alpha1.PhaseAborted, true},
		"withdrawn": {func(r *rig) { r.approve("") }, v1alpha1.PhaseAborted, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := copiedAhead(t)
			id := r.plan().Status.PlanID
			c.act(r)
			r.ns.Settle()
			generation := r.release.Get().Generation
			r.Expect(r.runToItsEnd()).To(And(inPhase(c.phase), saying("Everything was put back"), HaveField("ReleaseRecovered", name == "reverted")))
			r.expectNothingKept()
			r.Expect(r.release.Get().Generation).To(Equal(generation), "the copy is removed without a hold")
			spent, _ := HavePrefix(id).Match(r.release.Get().Annotations[v1alpha1.SpentAnnotation])
			r.Expect(spent).To(Equal(c.spent))
		})
	}
}

func TestCopyGoesBeforeItsReleaseOrItsRecord(t *testing.T) {
	t.Parallel()
	for name, pick := range map[string]func(*rig) client.Object{
		"release": func(r *rig) client.Object { return r.release.Get() },
		"record":  func(r *rig) client.Object { return r.plan() },
	} {
		t.Run(name, func(t *testing.T) {
			r := copiedAhead(t)
			deleted := pick(r)
			r.Expect(r.ns.Client.Delete(t.Context(), deleted)).To(Succeed())
			r.ns.Eventually("it to go", func(g Gomega) {
				r.reconcile()
				g.Expect(r.ns.Client.Get(t.Context(), client.ObjectKeyFromObject(deleted), deleted)).To(MatchError(apierrors.IsNotFound, "not found"))
			})
			r.expectNothingKept()
		})
	}
}

func TestUnfinishedCopyGoesOnAfterANewSpec(t *testing.T) {
	r := newRig(t).fail(exclusiveClaim, sharedClaim)
	r.approve(r.reconcile().PlanID)
	r.start()
	finishCopy := r.runToCopy("data", "warm")
	staged := r.stagedVolume()
	r.release.Update(apitest.Values(`{"a": 1}`))
	r.Expect(r.until(inPhase(v1alpha1.PhaseSuperseded))).To(And(withStep("start-warm", v1alpha1.StepUndone), HaveField("Run.Overtaken", 0)))
	r.Expect(r.release.Get()).To(And(HaveField("Spec.Suspend", false), HaveField("Annotations", Not(HaveKey(v1alpha1.SpentAnnotation)))))
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseSuperseded), "until Flux has attempted the new spec")
	finishCopy()
	r.release.FailUpgrade(sharedClaim)
	r.start()
	r.succeed()
	r.Expect(r.claim().Spec.VolumeName).To(Equal(staged))
}

func TestPlanGivesWayToEveryCommitAndBacksOff(t *testing.T) {
	r := failedService(t)
	r.approve(r.reconcile().PlanID)
	// Each commit comes when the Service is deleted. That takes 5 seconds, and so does putting it back.
	commit := on("^DELETE .*/services/peers$", func(*http.Request, http.RoundTripper) (*http.Response, error) {
		r.release.Publish("9.0.0")
		r.clock.Step(5 * time.Second)
		return nil, nil
	})
	for _, pause := range []time.Duration{20 * time.Second, 40 * time.Second, 80 * time.Second, 160 * time.Second} {
		r.start()
		r.server.set(commit)
		status := r.until(And(inPhase(v1alpha1.PhaseSuperseded), saying("Everything was put back")))
		r.Expect(r.service().Spec.ClusterIP).NotTo(Equal(corev1.ClusterIPNone))
		r.Expect(status.Run.NotBefore.Time).To(BeTemporally("~", r.clock.Now().Add(pause), 5*time.Second))
		r.release.FailUpgrade(headless)
		r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), HaveField("WaitReason", v1alpha1.WaitBackOff)))
		r.clock.Step(pause + 5*time.Second)
		r.server.set(nil)
	}
	r.start()
	r.succeed()
	r.Expect(inspect.Remediations(t.Context(), r.ns.Client, r.release.Key)).To(HaveLen(1))
}

func TestOvertakenApprovalLapsesWhenTheReleaseRecovers(t *testing.T) {
	r := failedService(t)
	first := r.reconcile().PlanID
	r.approve(first)
	r.start()
	r.release.Publish("9.0.0")
	r.until(inPhase(v1alpha1.PhaseSuperseded))
	r.release.Upgrade(withAddress)
	r.reconcile()
	r.reconcile()
	r.release.FailUpgrade(headless)
	r.Expect(r.reconcile()).To(And(saying("Approve with"), Not(HaveField("PlanID", first))))
}

func TestRetryPermitsOneMoreAttempt(t *testing.T) {
	r := failedService(t, allowAll)
	abort := func() string {
		r.start()
		r.abort()
		id := r.runToItsEnd().PlanID
		r.release.FailUpgrade(headless)
		return id
	}
	retry := func(id string) v1alpha1.RemediationStatus {
		r.clock.Step(time.Second)
		r.release.Update(apitest.Annotation(v1alpha1.RetryAnnotation, id))
		r.reconcile()
		r.Expect(r.release.Get().Annotations).NotTo(HaveKey(v1alpha1.RetryAnnotation))
		return r.plan().Status
	}
	first := abort()
	r.Expect(r.events()).To(ContainElement(saying("For another attempt: helm-remediator retry app -n " + r.ns.Name)))
	r.Expect(retry("a00000000000")).To(inPhase(v1alpha1.PhaseAborted))
	r.Expect(retry(first)).To(And(inPhase(v1alpha1.PhaseRunning), Not(HaveField("PlanID", first))))
	r.Expect(r.reasons()).To(ContainElement(v1alpha1.ReasonAttemptPermitted))

	second := abort()
	r.Expect(retry(first)).To(inPhase(v1alpha1.PhaseAborted), "the old request does not cover the new failure")
	r.Expect(retry(second)).To(inPhase(v1alpha1.PhaseRunning))
	r.start()
	r.succeed()
	r.Expect(inspect.Remediations(t.Context(), r.ns.Client, r.release.Key)).To(HaveLen(3))
}

func TestRetryHasABlockedPlanMadeAgainAtOnce(t *testing.T) {
	r := failedService(t)
	r.reconciler.Permitted = []v1alpha1.Remedy{v1alpha1.MigratePVC}
	blocked := r.reconcile()
	r.reconciler.Permitted = nil
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseBlocked))
	r.release.Update(apitest.Annotation(v1alpha1.RetryAnnotation, blocked.PlanID))
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), saying("Approve with")))
}

func TestNewBlockerAfterTheRepairIsNoFailure(t *testing.T) {
	r := newRig(t).fail(withAddress+remedytest.Job(""), headless+remedytest.Job(""), allowAll)
	r.start()
	r.until(inStage(v1alpha1.StageVerifying))
	r.release.FailUpgrade(headless + remedytest.Job("hostname: other"))
	r.Expect(r.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseSuperseded), saying("have been refused since")))
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseRunning), HaveField("Remedies", "rerun-job")))
}

func TestWaitingPlanHasFluxAttemptNewValues(t *testing.T) {
	r := newRig(t)
	r.ns.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: values}, data: {values.yaml: "size: 1"}}`)
	r = r.fail(exclusiveClaim, sharedClaim, allowAll, r.windowIn(10*time.Minute), func(hr *helmv2.HelmRelease) {
		hr.Spec.ValuesFrom = []helmv2.ValuesReference{{Kind: "ConfigMap", Name: "values"}}
	})
	r.start()
	r.until(waitsAside)
	requests := []string{""}
	for _, values := range []string{"size: 2", "size: 1"} {
		r.release.FailUpgrade(sharedClaim)
		r.reconcile()
		r.Expect(r.release.Get().Annotations[meta.ReconcileRequestAnnotation]).To(Equal(requests[0]))
		r.setValues(values)
		r.Expect(r.reconcile()).To(waitsAside)
		request := r.release.Get().Annotations[meta.ReconcileRequestAnnotation]
		r.Expect(requests).NotTo(ContainElement(request))
		requests = append([]string{request}, requests...)
	}
}

func TestApprovalOfAPlanThatHasBegunLapsesAfterAnotherFailure(t *testing.T) {
	r := copiedAhead(t)
	first := r.plan().Status.PlanID
	r.release.TimeOut(exclusiveClaim)
	r.Expect(r.runToItsEnd()).To(inPhase(v1alpha1.PhaseSuperseded))
	r.release.Upgrade(exclusiveClaim)
	r.reconcile()
	r.reconcile()
	r.release.FailUpgrade(sharedClaim)
	r.Expect(r.reconcile()).To(And(saying("Approve with"), Not(HaveField("PlanID", first))))
}

func TestRetryIsAnsweredWhileItsPlanRuns(t *testing.T) {
	r := failedService(t, allowAll)
	r.start()
	r.abort()
	id := r.runToItsEnd().PlanID
	r.release.FailUpgrade(headless)
	r.release.Update(apitest.Annotation(v1alpha1.RetryAnnotation, id))
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseRunning))
	// The controller has ended before it could take the request off.
	r.release.Update(apitest.Annotation(v1alpha1.RetryAnnotation, id))
	r.restart()
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseRunning))
	r.Expect(r.release.Get().Annotations).NotTo(HaveKey(v1alpha1.RetryAnnotation))
}
