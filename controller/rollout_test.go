package controller

import (
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func TestFailureHoldsBackItsRolloutWithNoCommandRunning(t *testing.T) {
	r := newRig(t)
	approve := func(r *rig, rollout string) {
		r.reconcile()
		rem := r.plan()
		rem.Spec.Rollout = rollout
		r.Expect(r.ns.Client.Update(t.Context(), rem)).To(Succeed())
		r.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, rem.Status.PlanID))
	}
	claim := func(name string) *rig {
		return r.fail(remedytest.Claim(name, corev1.ReadWriteOnce, ""), remedytest.Claim(name, corev1.ReadWriteMany, ""),
			func(hr *helmv2.HelmRelease) { hr.Name = name }, apitest.Annotation(v1alpha1.WindowAnnotation, "never"))
	}
	copied := r.fail(exclusiveClaim, sharedClaim, r.windowIn(10*time.Minute))
	waiting := r.fail(withAddress, headless, r.windowIn(10*time.Minute), func(hr *helmv2.HelmRelease) { hr.Name = "waiting" })
	first, apart := claim("first"), claim("apart")
	for member, rollout := range map[*rig]string{copied: "one", waiting: "one", first: "one", apart: "another"} {
		approve(member, rollout)
	}
	copied.start()
	copied.until(HaveField("Run.AwaitsWindow", true))
	r.Expect(waiting.reconcile()).To(saying("the maintenance window opens on"))

	apitest.Change(r.ns, first.plan().Name, func(rem *v1alpha1.Remediation) { rem.Spec.Abort = true })
	r.Expect(first.reconcile()).To(inPhase(v1alpha1.PhaseAborted))
	r.clock.Step(10 * time.Minute)

	r.Expect(copied.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseAborted), withStep("stop", v1alpha1.StepPending)))
	r.Expect(waiting.reconcile()).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), saying("Approve with")))
	r.Expect(waiting.events()).To(ContainElement(saying(first.plan().Name + ", of the same rollout")))
	r.Expect(apart.reconcile()).To(HaveField("WaitReason", v1alpha1.WaitWindowInvalid))

	waiting.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, waiting.plan().Status.PlanID))
	r.Expect(waiting.reconcile()).To(inPhase(v1alpha1.PhaseRunning), "a person can approve it again")
}

func TestFailureHoldsBackAnOvertakenPlanOfItsRollout(t *testing.T) {
	r := newRig(t)
	overtaken := r.fail(withAddress, headless)
	failing := r.fail(remedytest.Job(""), remedytest.Job("hostname: other"), func(hr *helmv2.HelmRelease) { hr.Name = "failing" })
	for _, member := range []*rig{overtaken, failing} {
		member.reconcile()
		apitest.Change(r.ns, member.plan().Name, func(rem *v1alpha1.Remediation) { rem.Spec.Rollout = "one" })
	}
	overtaken.approve(overtaken.plan().Status.PlanID)
	overtaken.start()
	overtaken.release.Publish("9.0.0")
	overtaken.until(inPhase(v1alpha1.PhaseSuperseded))
	failing.abort()
	failing.runToItsEnd()

	overtaken.release.FailUpgrade(headless)
	overtaken.reconcile()
	r.Expect(overtaken.reconcile()).To(And(inPhase(v1alpha1.PhaseAborted), saying("consent was withdrawn")))
	r.Expect(overtaken.service().Spec.ClusterIP).NotTo(Equal(corev1.ClusterIPNone))
}

func TestPlanThatWasBlockedMeanwhileKeepsNoApprovalOfItsRollout(t *testing.T) {
	r := copiedAhead(t)
	id := r.plan().Status.PlanID
	apitest.Change(r.ns, r.plan().Name, func(rem *v1alpha1.Remediation) { rem.Spec.Rollout = "one" })
	r.release.FailUpgrade(sharedClaim)
	r.reconciler.Permitted = []v1alpha1.Remedy{v1alpha1.RerunJob}
	r.until(inPhase(v1alpha1.PhaseBlocked))
	r.reconciler.Permitted = nil
	r.Expect(r.lookAgain()).To(And(HaveField("PlanID", id), HaveField("WaitReason", v1alpha1.WaitNoConsent)))
}
