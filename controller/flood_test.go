package controller

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
)

func TestRunningPlanComesFirstAfterARestart(t *testing.T) {
	r := failedService(t, allowAll)
	r.start()
	queue := priorityqueue.New[reconcile.Request](t.Name())
	defer queue.ShutDown()
	queue.Add(reconcile.Request{NamespacedName: client.ObjectKey{Name: "failing"}})
	putRunningFirst(t.Context(), event.CreateEvent{Object: r.plan()}, queue)
	r.Eventually(queue.Len).Should(Equal(2))
	first, _ := queue.Get()
	r.Expect(first.NamespacedName).To(Equal(r.release.Key))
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
	r.reconciler.lull.begin(other, r.clock.Now())
	r.reconciler.lull.putsOff(r.clock.Now(), true)
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseAwaitingApproval))
	r.reconciler.lull.end(other)
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseRunning))
}

func TestFloodIsPutOffOnlyDuringAStop(t *testing.T) {
	var l lull
	g, now, key := NewWithT(t), time.Now(), client.ObjectKey{Name: "a"}
	g.Expect(l.putsOff(now, true)).To(BeFalse())
	l.begin(key, now)
	g.Expect([]bool{l.putsOff(now, false), l.putsOff(now, true), l.putsOff(now, false)}).To(Equal([]bool{false, true, true}))
	g.Expect(l.putsOff(now.Add(maxLull+time.Second), true)).To(BeFalse())
	l.begin(key, now)
	l.end(key)
	g.Expect(l.putsOff(now, true)).To(BeFalse())

	for passed := time.Duration(0); passed < 2*maxPutOff; passed += maxLull / 2 {
		l.begin(key, now.Add(passed))
		g.Expect(l.putsOff(now.Add(passed), true)).To(Equal(passed < maxPutOff), "while stops overlap")
	}
}
