package controller

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

var (
	allowRetry = apitest.Annotation(v1alpha1.AllowAnnotation, "retry-release")
	mendedSet  = remedytest.Database("mended", "")
)

// timedOut returns a release whose upgrade has failed in its wait.
func timedOut(t *testing.T, from, to string, edits ...apitest.Edit) *rig {
	r := newRig(t)
	// Nothing drains the rig's queue, which would pass for a flood.
	r.reconciler.Concurrent = 4
	r.release = r.ns.Install(from, edits...)
	r.ns.Settle()
	r.release.TimeOut(to)
	return r
}

// withStuckPod returns a release that has timed out on an absent image. Others are further objects of its first chart.
func withStuckPod(t *testing.T, others string, edits ...apitest.Edit) *rig {
	r := timedOut(t, remedytest.Database("main", "")+others, remedytest.Database(apitest.AbsentImage, "")+others, edits...)
	r.ns.AwaitStuckPods(1)
	return r
}

func TestRetryOnceTheCauseHasPassed(t *testing.T) {
	otherWords := strings.NewReplacer("retry-release", "", "[", "", "]", "").Replace(fmt.Sprint(v1alpha1.Remedies()))
	r := timedOut(t, withAddress, withAddress+remedytest.Web("data"), apitest.Annotation(v1alpha1.AllowAnnotation, otherWords))
	r.ns.Eventually("the pod", func(g Gomega) { g.Expect(r.ns.Pods()).To(ConsistOf(HaveField("Status.Conditions", Not(BeEmpty())))) })
	r.Expect(r.reconcile().Phase).To(BeEmpty(), "the release has only timed out")
	r.server.takeWrites()
	r.lookAgain()
	r.Expect(r.server.takeWrites()).To(BeEmpty())

	r.ns.Create(remedytest.Claim("data", corev1.ReadWriteOnce, ""))
	r.ns.Settle()
	r.Expect(r.lookAgain()).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), HaveField("Remedies", "retry-release"), saying("Approve with")))
	r.expectOnlyRecords()
	r.lookAgain()
	r.Expect(r.server.takeWrites()).To(BeEmpty())

	r.server.set(on("^GET .*/pods$", failing(http.StatusInternalServerError)))
	r.clock.Step(lastRecheck)
	r.failToReconcile()
	r.Expect(r.plan().Status).To(inPhase(v1alpha1.PhaseAwaitingApproval))
	r.server.set(nil)

	r.release.Update(allowRetry)
	r.start()
	r.Expect(r.succeed().Message).To(HavePrefix("the release is Ready on revision 3"))
}

func TestNoRetryIsOfferedUnderAnAbandonedHold(t *testing.T) {
	r := failedService(t)
	r.reconciler.Concurrent = 4
	r.Expect(r.ns.Client.Delete(t.Context(), r.service())).To(Succeed())
	r.Expect(r.reconcile()).To(HaveField("Remedies", "retry-release"))
	r.release.Update(func(hr *helmv2.HelmRelease) { flux.Suspend(hr, "app-gone") })
	r.release.ObserveSuspension()
	r.Expect(r.lookAgain()).To(inPhase(v1alpha1.PhaseSuperseded))
}

func TestRetryIsMadeOnlyOnce(t *testing.T) {
	r := timedOut(t, withAddress, withAddress, allowRetry)
	r.start()
	r.until(inStage(v1alpha1.StageVerifying))
	r.release.TimeOut(withAddress)
	r.Expect(r.runToItsEnd()).To(inPhase(v1alpha1.PhaseFailed))
	r.server.takeWrites()
	r.Expect(r.lookAgain()).To(HaveField("WaitReason", v1alpha1.WaitEarlierAttempt))
	r.expectOnlyRecords()
}

func TestRetryIsCheckedBeforeAndUnderItsHold(t *testing.T) {
	r := timedOut(t, withAddress, withAddress)
	id := r.reconcile().PlanID
	r.Expect(r.ns.Client.Delete(t.Context(), r.service())).To(Succeed())
	r.approve(id)
	r.Expect(r.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseSuperseded), HaveField("Run", BeNil())))

	r.release.TimeOut(withAddress)
	r.release.Update(allowRetry)
	r.start()
	r.Expect(r.ns.Client.Delete(t.Context(), r.service())).To(Succeed())
	r.Expect(r.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseFailed), saying("Flux makes one after any suspension")), "the hold has used the one retry")
}

func TestRetryThatWouldDeleteDataIsNotMade(t *testing.T) {
	r := timedOut(t, withAddress+spareClaim, withAddress, allowRetry)
	r.setPolicy("spare", "")
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseBlocked), saying("/spare would be deleted")))
	r.expectOnlyRecords()

	// Nothing but the hold would stop that upgrade.
	r.setPolicy("spare", "keep")
	r.clock.Step(lastRecheck)
	r.start()
	r.setPolicy("spare", "")
	r.until(And(HaveField("Run.Stuck", v1alpha1.StuckDataAtStake), saying("/spare would be deleted")))
	r.Expect(r.release.Get().Spec.Suspend).To(BeTrue())
	r.setPolicy("spare", "keep")
	r.runToItsEnd()
	r.Expect(r.release.Get().Spec.Suspend).To(BeFalse())
}

func TestHoldThatCannotBeCheckedAsksForAPerson(t *testing.T) {
	r := timedOut(t, withAddress, withAddress, allowRetry)
	r.start()
	r.server.set(on("^GET .*/secrets$", failing(http.StatusForbidden)))
	r.abort()
	r.until(And(HaveField("Run.Stuck", v1alpha1.StuckDataAtStake), saying("cannot be checked")))
	r.server.set(nil)
	r.Expect(r.runToItsEnd()).To(inPhase(v1alpha1.PhaseAborted))
	r.Expect(r.release.Get().Spec.Suspend).To(BeFalse())
}

func TestAbortSparesTheOtherStuckPods(t *testing.T) {
	set := func(image string) string { return remedytest.Database(image, "replicas: 2") }
	r := timedOut(t, set("main"), set(apitest.AbsentImage), apitest.Annotation(v1alpha1.AllowAnnotation, "delete-stuck-pod"))
	r.ns.AwaitStuckPods(1)
	r.Expect(r.ns.Client.Delete(t.Context(), apitest.Get[corev1.Pod](r.ns, "db-0"))).To(Succeed())
	r.release.TimeOut(set("mended"))
	r.ns.AwaitStuckPods(2)
	second := apitest.Get[corev1.Pod](r.ns, "db-1")
	r.ns.Pause(apitest.Ready)
	r.start()
	r.until(saying("pod db-0 to be Ready"))
	r.abort()
	r.Expect(r.runToItsEnd()).To(inPhase(v1alpha1.PhaseAborted))
	r.Expect(r.reasons()).NotTo(ContainElement(v1alpha1.ReasonGoingForward))
	r.Expect(apitest.Get[corev1.Pod](r.ns, "db-1")).To(Equal(second))
}

func TestStuckPodIsDeletedWhileTheUpgradeWaits(t *testing.T) {
	r := withStuckPod(t, spareClaim, apitest.Annotation(v1alpha1.AllowAnnotation, "delete-stuck-pod"))
	r.Expect(r.reconcile().Phase).To(BeEmpty())
	succeed := r.release.BeginUpgrade(mendedSet)
	r.ns.AwaitStuckPods(1)
	r.setPolicy("spare", "")
	r.Expect(r.try()).To(HaveField("RequeueAfter", firstRecheck))
	r.Expect(r.lookAgain()).To(And(inPhase(v1alpha1.PhaseBlocked), saying("/spare would be deleted")))

	r.setPolicy("spare", "keep")
	r.clock.Step(lastRecheck)
	r.Expect(r.until(inStage(v1alpha1.StageVerifying)).Underway).To(BeTrue())
	r.Expect(r.ns.Pods()).To(ConsistOf(Satisfy(func(pod corev1.Pod) bool { return kube.PodReady(&pod) })))
	r.Expect(r.reasons()).To(ContainElements(v1alpha1.ReasonSuspended, v1alpha1.ReasonPodReplaced, v1alpha1.ReasonResumed))
	r.Expect(r.release.Get().Annotations).NotTo(HaveKey(meta.ForceRequestAnnotation))
	succeed()
	r.until(inPhase(v1alpha1.PhaseSucceeded))
}

func TestStuckPodNeedsItsOwnWord(t *testing.T) {
	r := withStuckPod(t, "", apitest.Annotation(v1alpha1.AllowAnnotation, "rerun-pod, orphan-statefulset, retry-release"))
	r.release.TimeOut(mendedSet)
	r.ns.AwaitStuckPods(1)
	status := r.reconcile()
	r.Expect(status).To(And(HaveField("Remedies", "delete-stuck-pod"), HaveField("WaitReason", v1alpha1.WaitNoConsent)))
	r.expectOnlyRecords()

	// The approval also holds for the attempt that Flux has begun since.
	succeed := r.release.BeginUpgrade(mendedSet)
	r.approve(status.PlanID)
	r.reconcile()
	r.clock.Step(firstRecheck)
	r.until(inStage(v1alpha1.StageVerifying))
	succeed()
	r.Expect(r.until(inPhase(v1alpha1.PhaseSucceeded)).PlanID).To(Equal(status.PlanID))
}
