package controller

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func (r *rig) approve(planID string) {
	r.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, planID))
}

func (r *rig) abort() {
	apitest.Change(r.ns, r.plan().Name, func(rem *v1alpha1.Remediation) { rem.Spec.Abort = true })
}

func TestApprovalIsSpentForGood(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*rig){
		"aborted":                func(r *rig) { r.abort(); r.runToItsEnd() },
		"withdrawn":              func(r *rig) { r.approve(""); r.runToItsEnd() },
		"deleted while it ran":   func(r *rig) { r.deletePlan(metav1.DeletePropagationBackground) },
		"deleted once it failed": func(r *rig) { r.abort(); r.runToItsEnd(); r.deletePlan(metav1.DeletePropagationBackground) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).fail(exclusiveClaim, sharedClaim)
			first := r.reconcile().PlanID
			r.approve(first)
			r.start()
			r.runToCopy("data", "warm")
			end(r)

			// A revert takes the approval along, and the revert of that brings it back.
			r.approve("")
			r.release.Upgrade(exclusiveClaim)
			r.reconcile()
			r.clock.Step(r.reconciler.Retention + time.Minute)
			r.Expect(r.reconcile().PlanID).To(BeEmpty(), "the record is pruned")
			r.approve(first)
			r.release.FailUpgrade(sharedClaim)
			r.restart()
			r.server.takeWrites()
			again := r.reconcile()
			r.Expect(again).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), saying("Approve with"), Not(HaveField("PlanID", first))))
			r.expectOnlyRecords()
			r.approve(again.PlanID)
			r.start()
		})
	}
}

func TestApprovalLapsesWhenTheReleaseRecovers(t *testing.T) {
	r := newRig(t)
	r = r.fail(withAddress, headless, r.windowIn(time.Hour))
	first := r.reconcile().PlanID
	r.approve(first)
	r.Expect(r.reconcile()).To(saying("the maintenance window"))
	r.release.Upgrade(withAddress)
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseSuperseded))
	r.release.FailUpgrade(headless)
	again := r.reconcile()
	r.Expect(again).To(And(saying("Approve with"), Not(HaveField("PlanID", first))))
	r.expectOnlyRecords()

	r.clock.Step(r.reconciler.Retention + time.Minute)
	r.reconcile()
	r.Expect(inspect.Remediations(t.Context(), r.ns.Client, r.release.Key)).To(HaveLen(1), "the first record is pruned")
	r.restart()
	r.Expect(r.reconcile().PlanID).To(Equal(again.PlanID))
}

func TestPlanThatWouldDoMoreNeedsANewApproval(t *testing.T) {
	reader := remedytest.Workload("Deployment", "reader", "old", "", "data")
	t.Parallel()
	for name, grow := range map[string]func(*rig){
		"another's Deployment": func(r *rig) { r.ns.Create(reader) },
		"a newer chart":        func(r *rig) { r.release.FailUpgrade(sharedClaim + reader) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).fail(exclusiveClaim, sharedClaim)
			shown := r.reconcile()
			r.Expect(r.lookAgain().PlanID).To(Equal(shown.PlanID))
			grow(r)
			r.ns.Settle()
			r.approve(shown.PlanID)
			grown := r.reconcile()
			r.Expect(grown).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), saying("Approve with"), Not(HaveField("PlanID", shown.PlanID))))
			r.Expect(grown.Blockers[0].Impact).To(And(ContainSubstring("Deployment web"), ContainSubstring("Deployment reader")))
			r.expectOnlyRecords()

			// The plan keeps its ID without its predecessor's record.
			r.clock.Step(r.reconciler.Retention + time.Minute)
			r.restart()
			r.Expect(r.reconcile().PlanID).To(Equal(grown.PlanID))
			r.approve(grown.PlanID)
			r.start()
			r.succeed()
		})
	}
}

func TestWaitingPlanIsKeptCurrent(t *testing.T) {
	r := newRig(t).fail(exclusiveClaim, sharedClaim)
	r.Expect(r.try()).To(HaveField("RequeueAfter", consumerRecheck))
	r.ns.Create(remedytest.Workload("Deployment", "reader", "old", "", "data"))
	grown := r.lookAgain()
	r.Expect(grown.Blockers[0].Impact).To(ContainSubstring("Deployment reader"))

	r.Expect(r.ns.Client.Delete(t.Context(), apitest.Get[appsv1.Deployment](r.ns, "reader"))).To(Succeed())
	r.ns.Eventually("the plan to shrink", func(g Gomega) {
		shrunk := r.lookAgain()
		g.Expect(shrunk.Blockers[0].Impact).NotTo(ContainSubstring("reader"))
		g.Expect(shrunk.PlanID).To(Equal(grown.PlanID), "an approval covers less than was shown")
	})
}

func TestConsumerThatComesUnderTheHoldIsNotStopped(t *testing.T) {
	r := newRig(t).fail(exclusiveClaim, sharedClaim)
	r.approve(r.reconcile().PlanID)
	r.start()
	r.ns.Create(remedytest.Workload("Deployment", "reader", "old", "", "data"))
	r.Expect(r.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseSuperseded), saying("Nothing was changed")))
}

func TestApprovalAheadOfTheFailureCoversNoNewConsumer(t *testing.T) {
	r := newRig(t).fail(exclusiveClaim, sharedClaim)
	foretold := r.reconcile().PlanID
	r.Expect(r.ns.Client.Delete(t.Context(), r.plan())).To(Succeed())
	r.ns.Create(remedytest.Workload("Deployment", "reader", "old", "", "data"))
	r.approve(foretold)
	r.restart()
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), saying("Approve with")))
}

func TestRestoreWaitsForItsWindowThroughANewChart(t *testing.T) {
	r, backup := migrated(t)
	volume := r.claim().Spec.VolumeName
	r.release.Update(r.windowIn(10 * time.Hour))
	r.approve(r.askToRestore(backup.Name).PlanID)
	r.start()
	r.until(HaveField("Run.AwaitsWindow", true))
	staged := r.stagedVolume()
	r.release.Upgrade(sharedClaim)
	r.Expect(r.reconcile()).To(waitsAside)
	r.Expect(r.claim().Spec.VolumeName).To(Equal(volume))
	r.clock.Step(10 * time.Hour)
	r.start()
	r.until(inPhase(v1alpha1.PhaseSucceeded))
	r.Expect(r.claim().Spec.VolumeName).To(Equal(staged))
}

func TestRestoreWaitsForValuesThatFluxHasNotApplied(t *testing.T) {
	r, backup := migrated(t)
	r.release.Update(apitest.Values(`{"hook": true}`))
	r.approve(r.askToRestore(backup.Name).PlanID)
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), saying("the values have changed")))
}
