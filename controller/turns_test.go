package controller

import (
	"net/http"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// twoPlans returns the plans of two releases, a and b, whose claims have one consumer. The first has stopped it.
func twoPlans(t *testing.T) (a, b *rig, finishCopy func()) {
	r := newRig(t)
	failed := func(name string) *rig {
		return r.fail(remedytest.Claim(name, corev1.ReadWriteOnce, ""), remedytest.Claim(name, corev1.ReadWriteMany, ""),
			allowAll, func(hr *helmv2.HelmRelease) { hr.Name = name })
	}
	a, b = failed("a"), failed("b")
	r.ns.Create(remedytest.Web("a", "b"))
	r.ns.Settle()
	a.start()
	b.start()
	return a, b, a.runToCopy("a", "final")
}

func (r *rig) locks() []coordinationv1.Lease {
	var list coordinationv1.LeaseList
	r.list(&list, client.MatchingLabels{v1alpha1.RoleLabel: v1alpha1.RoleLock})
	return list.Items
}

func TestPlansTakeTurns(t *testing.T) {
	a, b, finishCopy := twoPlans(t)
	waiting := saying("waiting for Remediation " + a.ns.Name + "/" + a.plan().Name)
	b.runTo("lock")
	b.server.takeWrites()
	b.clock.Step(remedytest.StepLimit / 2)
	b.Expect(b.reconcile()).To(And(waiting, withStep("retain-old", v1alpha1.StepPending)))
	b.Expect(b.server.takeWrites()).To(BeEmpty())
	b.Expect(b.events()).To(ContainElement(And(HaveField("Reason", v1alpha1.ReasonPlanWaiting), waiting)))

	finishCopy()
	a.succeed()
	b.succeed()
	b.Expect(b.replicas()).To(Equal(1))
	b.Expect(b.locks()).To(BeEmpty())
}

func TestLockOfAPlanThatHasEndedIsVoid(t *testing.T) {
	a, b, finishCopy := twoPlans(t)
	stale := a.locks()
	a.Expect(stale).To(HaveLen(2))
	finishCopy()
	a.succeed()
	for _, lease := range stale {
		lease.ResourceVersion = ""
		a.Expect(a.ns.Client.Create(t.Context(), &lease)).To(Succeed())
	}
	b.succeed()
	b.Expect(b.reasons()).NotTo(ContainElement(v1alpha1.ReasonPlanWaiting))
}

func TestDeletedLockLeavesNoConsumerStopped(t *testing.T) {
	a, b, finishCopy := twoPlans(t)
	for _, lease := range a.locks() {
		a.Expect(a.ns.Client.Delete(t.Context(), &lease)).To(Succeed())
	}
	b.Expect(b.runTo("stop")).To(saying("waiting for plan " + a.plan().Status.PlanID + " to start Deployment"))
	finishCopy()
	a.succeed()
	b.succeed()
	b.Expect(b.replicas()).To(Equal(1))
}

func TestAccountThatMayTakeNoLockStillWaits(t *testing.T) {
	a, b, finishCopy := twoPlans(t)
	b.server.set(on("/leases", failing(http.StatusForbidden)))
	b.Expect(b.runTo("stop")).To(saying("waiting for plan " + a.plan().Status.PlanID + " to start Deployment"))
	finishCopy()
	a.succeed()
	b.succeed()
	b.Expect(b.replicas()).To(Equal(1))
}
