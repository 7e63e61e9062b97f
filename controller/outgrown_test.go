package controller

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func TestInspectorForeseesThePlanThatOutgrowsAStoredOne(t *testing.T) {
	r := newRig(t).fail(exclusiveClaim, sharedClaim)
	r.reconcile()
	stored := r.plan()
	look := func(drivers terms.Drivers) *v1alpha1.Plan {
		inspector, err := inspect.NewInspector(r.ns.Config, access.Settings{Mover: remedytest.Mover, Drivers: drivers})
		r.Expect(err).NotTo(HaveOccurred())
		plan, err := inspector.Outgrown(t.Context(), r.release.Get(), stored)
		r.Expect(err).NotTo(HaveOccurred())
		return plan
	}
	r.Expect(look(terms.Drivers{})).To(BeNil())
	otherSettings := terms.Drivers{Rebind: []string{r.claim().Annotations["volume.kubernetes.io/storage-provisioner"]}}
	r.Expect(look(otherSettings)).To(BeNil(), "other settings are no change in the cluster")

	r.ns.Create(remedytest.Workload("Deployment", "worker", "old", "", "data"))
	r.ns.Settle()
	next := look(terms.Drivers{})
	r.Expect(next).To(HaveField("Blockers", ConsistOf(HaveField("Impact", ContainSubstring("worker")))))
	r.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, next.PlanID))
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseRunning), HaveField("PlanID", next.PlanID)))
}
