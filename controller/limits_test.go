package controller

import (
	"net/http"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func TestOnlyProgressIsNews(t *testing.T) {
	r := migrating(t)
	r.server.set(moverSays(1))
	r.runToCopy("data", "warm")
	r.clock.Step(time.Second)
	r.Expect(r.reconcile()).To(HaveField("Progress.BytesDone", int64(1)))
	r.server.takeWrites()
	for range 10 {
		r.clock.Step(2 * time.Second)
		r.reconcile()
	}
	r.Expect(r.server.takeWrites()).To(BeEmpty())

	r.server.set(moverSays(2))
	r.clock.Step(time.Second)
	r.Expect(r.reconcile()).To(HaveField("Progress.BytesDone", int64(2)))
	r.Expect(r.server.takeWrites()).To(ConsistOf(HaveSuffix("/status")))
}

func TestDeadKubeletInTheFinalCopyHitsTheLimit(t *testing.T) {
	r := migrating(t)
	// Without a limit of its own, the stop would be tried again long before the step's limit.
	r.release.Update(apitest.Annotation(v1alpha1.MaxDowntimeAnnotation, "2h"))
	before := r.claim()
	r.runToCopy("data", "final")
	for work := range 3 {
		r.server.set(moverSays(work + 1))
		r.clock.Step(remedytest.StepLimit - time.Minute)
		r.Expect(r.reconcile().Run.Stop).To(BeNil(), "progress extends the limit")
	}

	revive := r.ns.Pause(apitest.Kubelet, apitest.Movers)
	r.server.set(on("^GET .*/log$", failing(http.StatusInternalServerError)))
	r.clock.Step(remedytest.StepLimit)
	r.Expect(r.reconcile()).To(HaveField("Run.Stop.Cause", ContainSubstring("no progress in")))
	r.until(withStep("stop", v1alpha1.StepUndone))
	r.Expect(r.replicas()).To(Equal(1), "the application does not wait for the dead node")
	r.Expect(r.claim()).To(And(HaveField("UID", before.UID), HaveField("Status.Phase", corev1.ClaimBound)))

	revive()
	r.until(And(inPhase(v1alpha1.PhaseFailed), saying("Everything was put back")))
}

// runToShutdown keeps the application's pod from stopping, and returns the end of its grace period.
func (r *rig) runToShutdown() (graceEnds time.Time, shutDown func()) {
	application := apitest.Labelled("app", "web")
	shutDown = r.ns.Pause(apitest.Shutdown, application)
	r.runTo("await-stopped")
	r.ns.Eventually("the pod to be deleted", func(g Gomega) {
		g.Expect(r.ns.Pods(application)).To(ConsistOf(HaveField("DeletionTimestamp", Not(BeNil()))))
	})
	r.reconcile()
	return r.ns.Pods(application)[0].DeletionTimestamp.Time, shutDown
}

// runToStuck lets the pod outlast the limits of the stop and of its undo.
func (r *rig) runToStuck() (shutDown func()) {
	graceEnds, shutDown := r.runToShutdown()
	r.clock.SetTime(graceEnds.Add(remedytest.StepLimit))
	r.until(withStep("stop", v1alpha1.StepUndoing))
	r.clock.Step(remedytest.StepLimit)
	r.expectStuck(v1alpha1.StuckPodNotStopping)
	return shutDown
}

func (r *rig) expectStuck(reason v1alpha1.StuckReason) {
	r.t.Helper()
	r.Expect(r.reconcile()).To(HaveField("Run.Stuck", reason))
	r.Expect(r.plan()).To(Satisfy(policy.IsStuck))
	r.Expect(r.events()).To(ContainElement(And(HaveField("Reason", v1alpha1.ReasonStuck), HaveField("Message", HaveSuffix(reason.Runbook())))))
	r.Expect(flux.HoldOf(r.release.Get(), r.plan())).To(Equal(flux.HoldKept))
}

func TestLimitAllowsForTheGracePeriod(t *testing.T) {
	r := migrating(t)
	graceEnds, shutDown := r.runToShutdown()
	r.Expect(graceEnds).To(BeTemporally(">", r.clock.Now().Add(2*remedytest.StepLimit)))
	r.clock.SetTime(graceEnds.Add(remedytest.StepLimit - time.Minute))
	r.Expect(r.reconcile()).To(And(withStep("await-stopped", v1alpha1.StepRunning), HaveField("Run.Stop", BeNil())))
	shutDown()
	r.succeed()
}

func TestPodPastItsGracePeriodGetsNoSuccessor(t *testing.T) {
	r := migrating(t)
	shutDown := r.runToStuck()
	r.Expect(r.replicas()).To(BeZero())
	shutDown()
	r.until(And(inPhase(v1alpha1.PhaseFailed), saying("Everything was put back"), HaveField("Run.Stuck", BeEmpty())))
	r.Expect(r.replicas()).To(Equal(1))
}

// runPastTheRetry has Flux upgrade the release while the application's new pod is not Ready.
func (r *rig) runPastTheRetry() (ready func()) {
	ready = r.ns.Pause(apitest.Ready, apitest.Labelled("app", "web"))
	r.until(inStage(v1alpha1.StageVerifying))
	r.release.Retry()
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseRunning), saying("to be Ready")))
	return ready
}

func TestDowntimeCountsUntilReady(t *testing.T) {
	r := migrating(t)
	ready := r.runPastTheRetry()
	untilStart := r.plan().Status.Downtime.Duration
	r.clock.Step(5 * time.Minute)
	ready()
	r.Expect(r.until(inPhase(v1alpha1.PhaseSucceeded)).Downtime.Duration).To(BeNumerically(">=", untilStart+5*time.Minute))
}

func TestConsumerThatIsNeverReadyDelaysOnlyTheEnd(t *testing.T) {
	r := migrating(t)
	r.runPastTheRetry()
	r.clock.Step(remedytest.StepLimit)
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseSucceeded), saying("is not Ready yet")))
	r.Expect(r.reasons()).To(ContainElement(v1alpha1.ReasonLeftAlone))
}

func TestSlowStartAfterAnAbortIsStillAPutBack(t *testing.T) {
	r := migrating(t)
	r.runToCopy("data", "final")
	r.ns.Pause(apitest.Ready, apitest.Labelled("app", "web"))
	apitest.Change(r.ns, r.plan().Name, func(rem *v1alpha1.Remediation) { rem.Spec.Abort = true })
	r.until(inStage(v1alpha1.StageReleasing))
	r.clock.Step(remedytest.StepLimit)
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseAborted), saying("Everything was put back")))
	r.Expect(r.events()).To(ContainElement(saying("is not Ready yet")))
}

func TestAccountThatMayReadNoLogsStillCopies(t *testing.T) {
	r := migrating(t)
	r.server.set(on("^GET .*/log$", failing(http.StatusForbidden)))
	finish := r.runToCopy("data", "final")
	r.ns.Eventually("the mover to be Ready", func(g Gomega) { g.Expect(kube.PodReady(&r.ns.Pods(apitest.Movers)[0])).To(BeTrue()) })
	r.clock.Step(2 * remedytest.StepLimit)
	r.Expect(r.reconcile().Run.Stop).To(BeNil())
	finish()
	r.succeed()
}
