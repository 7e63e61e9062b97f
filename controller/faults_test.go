package controller

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
)

// eachBadMoment has each kind of request that planning makes get each answer that judges nothing.
func (r *rig) eachBadMoment(check func()) {
	for _, code := range []int{http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusServiceUnavailable} {
		for _, request := range []string{
			"^GET .*/secrets", "^GET .*/services/peers$", "^PATCH .*/services/peers$", "^POST .*/services$", "webhookconfigurations$", "accessreviews$",
		} {
			r.t.Logf("%s answers %d", request, code)
			r.server.set(on(request, failing(code)))
			r.failToReconcile()
			check()
		}
	}
	r.server.set(nil)
}

func TestBadMomentSupersedesNoWaitingPlan(t *testing.T) {
	r := failedService(t)
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseAwaitingApproval))
	before := r.plan()
	r.restart()
	r.eachBadMoment(func() { r.Expect(r.plan()).To(Equal(before)) })
	r.Expect(r.reconcile()).To(Equal(before.Status))
}

func TestSecondLookIsRetried(t *testing.T) {
	r := failedService(t, allowAll)
	r.start()
	r.eachBadMoment(func() {
		r.Expect(r.plan().Status).To(And(inPhase(v1alpha1.PhaseRunning), inStage(v1alpha1.StageHolding)))
	})
	r.succeed()
}

func TestSecondLookHasALimit(t *testing.T) {
	r := failedService(t, allowAll)
	r.start()
	r.server.set(on("^PATCH .*/services/peers$", failing(http.StatusServiceUnavailable)))
	r.clock.Step(time.Hour)
	r.Expect(r.try()).Error().NotTo(HaveOccurred())
	r.Expect(r.events()).To(ContainElement(And(HaveField("Reason", v1alpha1.ReasonFailed), saying("could not be confirmed"))))
	r.Expect(r.release.Get().Spec.Suspend).To(BeFalse())
}

func TestFirstPlanRecoversFromABadMoment(t *testing.T) {
	r := failedService(t, allowAll)
	r.server.set(on("^PATCH .*/services/peers$", failing(http.StatusTooManyRequests)))
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseBlocked), saying("cannot be checked")))
	r.expectOnlyRecords()
	r.server.set(nil)
	r.clock.Step(firstRecheck)
	r.Expect(r.reconcile()).To(inStage(v1alpha1.StageHolding))
}

func TestEventsHoldNoApplicationDown(t *testing.T) {
	var hung atomic.Bool
	for name, f := range map[string]fault{
		"an error": failing(http.StatusInternalServerError),
		"a lost answer": func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
			if response, err := next.RoundTrip(request); err == nil {
				_ = response.Body.Close()
			}
			return nil, io.ErrUnexpectedEOF
		},
		"no answer": func(request *http.Request, _ http.RoundTripper) (*http.Response, error) {
			// Only the first takes its time.
			if !hung.Swap(true) {
				<-request.Context().Done()
			}
			return nil, context.DeadlineExceeded
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := migrating(t)
			finishCopy := r.runToCopy("data", "final")
			r.Expect(r.replicas()).To(BeZero())
			written := len(r.events())
			r.server.set(on("^POST .*/events$", f))
			finishCopy()
			waiting := r.succeed().Undelivered
			r.Expect(r.replicas()).To(Equal(1))
			r.Expect(waiting).To(ContainElement(HaveField("Reason", v1alpha1.ReasonConsumerStarted)))
			r.Expect(waiting[len(waiting)-1].Reason).To(Equal(v1alpha1.ReasonSucceeded))

			r.restart()
			r.Expect(r.try()).To(HaveField("RequeueAfter", record.RedeliverAfter))
			r.Expect(r.plan().Finalizers).NotTo(BeEmpty(), "the events are kept from a delete")

			r.server.set(nil)
			r.Expect(r.reconcile().Undelivered).To(BeEmpty())
			r.Expect(r.plan().Finalizers).To(BeEmpty())
			var want []any
			for _, e := range waiting {
				want = append(want, And(HaveField("Message", e.Message), HaveField("EventTime", e.Time)))
			}
			r.Expect(r.events()[written:]).To(HaveExactElements(want...))
		})
	}
}

func TestRefusedStopIsNoDowntime(t *testing.T) {
	r := migrating(t)
	r.server.set(on("^PATCH .*/scale$", failing(http.StatusForbidden)))
	r.Expect(r.until(inPhase(v1alpha1.PhaseFailed)).Downtime).To(BeNil())
	r.Expect(r.events()).NotTo(ContainElement(saying("Scaled")))
}
