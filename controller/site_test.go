package controller

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
)

func TestPauseStartsNoPlanAndLetsOneFinish(t *testing.T) {
	r := failedService(t, allowAll)
	r.reconciler.Paused = true
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), saying("--paused")))
	r.expectOnlyRecords()
	r.reconciler.Paused = false
	r.start()
	r.restart()
	r.reconciler.Paused = true
	r.succeed()
}

func TestNoAnnotationOverridesPermittedRemedies(t *testing.T) {
	r := failedService(t, allowAll)
	r.reconciler.Permitted = []v1alpha1.Remedy{v1alpha1.MigratePVC}
	blocked := r.reconcile()
	r.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, blocked.PlanID))
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseBlocked), saying("--permitted-remedies")))
	r.expectOnlyRecords()
}

func TestDiagnoseOnlyStartsNoPlanAndTellsOfOneThatItStrands(t *testing.T) {
	r := failedService(t, allowAll)
	r.reconciler.DiagnoseOnly = true
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), saying("--diagnose-only")))
	r.expectOnlyRecords()

	r.restart()
	r.reconciler.LeaderElection.Enable = true
	r.start()
	r.restart()
	r.reconciler.LeaderElection.Enable, r.reconciler.DiagnoseOnly = true, true
	r.server.takeWrites()
	r.Expect(r.reconcile()).To(inStage(v1alpha1.StageHolding))
	r.expectOnlyRecords()
	alerts := r.reconciler.concerns.Has(r.release.Key, v1alpha1.ReasonStuck)
	r.Expect(alerts).To(BeTrue())
}

func TestNoRootMoversBlocksWhatOnlyRootCouldCopy(t *testing.T) {
	r := newRig(t).fail(exclusiveClaim, sharedClaim, allowAll)
	r.reconciler.Mover.NoRoot = true
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseBlocked), saying("--no-root-movers"), saying("set runAsUser")))
	r.expectOnlyRecords()
}

func TestSignatureGoesWithItsApproval(t *testing.T) {
	r := failedService(t)
	r.reconciler.Paused = true
	id := r.reconcile().PlanID
	r.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, id), apitest.Annotation(v1alpha1.ApprovedByAnnotation, id+" night"))
	r.reconcile()
	r.Expect(r.release.Get().Annotations).To(HaveKey(v1alpha1.ApprovedByAnnotation))
	r.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, "other"))
	r.reconcile()
	r.Expect(r.release.Get().Annotations).NotTo(HaveKey(v1alpha1.ApprovedByAnnotation))
}

func TestSignatureProvesNothingWithoutThePolicy(t *testing.T) {
	r := failedService(t)
	id := r.reconcile().PlanID
	r.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, id), apitest.Annotation(v1alpha1.ApprovedByAnnotation, id+" night"))
	r.Expect(r.until(inStage(v1alpha1.StageHolding)).Approval.User).To(BeEmpty())
}
