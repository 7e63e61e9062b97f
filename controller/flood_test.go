package controller

import (
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
)

func TestRestartAndAbortPutAPlanFirst(t *testing.T) {
	r := failedService(t, allowAll)
	r.start()
	aborted := r.plan()
	aborted.Spec.Abort = true
	for _, put := range []func(queue){
		func(q queue) { putRunningFirst(t.Context(), event.CreateEvent{Object: r.plan()}, q) },
		func(q queue) {
			putAbortFirst(t.Context(), event.UpdateEvent{ObjectOld: r.plan(), ObjectNew: aborted}, q)
		},
	} {
		q := priorityqueue.New[reconcile.Request](t.Name())
		t.Cleanup(q.ShutDown)
		q.Add(reconcile.Request{NamespacedName: client.ObjectKey{Name: "failing"}})
		put(q)
		r.Eventually(q.Len).Should(Equal(2))
		first, _ := q.Get()
		r.Expect(first.NamespacedName).To(Equal(r.release.Key))
	}
}

func TestPlanThatWaitsForFluxKeepsItsPlaceInTheQueue(t *testing.T) {
	r := failedService(t, allowAll)
	r.start()
	r.until(inStage(v1alpha1.StageVerifying))
	r.Expect(r.try()).To(And(HaveField("RequeueAfter", BeNumerically(">", 0)), HaveField("Priority", HaveValue(Equal(urgent)))))
}

func TestWaitingPlanIsPutOffInAFloodedStop(t *testing.T) {
	r := failedService(t)
	r.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, r.reconcile().PlanID))
	other := client.ObjectKey{Name: "other"}
	r.reconciler.stops.Begin(other, r.clock.Now())
	r.reconciler.stops.PutsOff(r.clock.Now(), true)
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseAwaitingApproval))
	r.reconciler.stops.End(other)
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseRunning))
}
