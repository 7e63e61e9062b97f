package controller

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// No command waits for the answers here, as when it has been killed after its one write.
func TestRestoreRunsOnlyThePlanThatWasShown(t *testing.T) {
	r := migrating(t)
	backup := r.ns.Name + "/" + r.succeed().Backups[0].Name
	inspector, err := inspect.NewInspector(r.ns.Config, access.Settings{Mover: remedytest.Mover})
	r.Expect(err).NotTo(HaveOccurred())
	show := func() *v1alpha1.Plan {
		plan, err := inspector.Restore(t.Context(), r.release.Get(), backup)
		r.Expect(err).NotTo(HaveOccurred())
		return &plan.Summary
	}
	ask := func(shown *v1alpha1.Plan, approved bool) {
		edits := []apitest.Edit{apitest.Annotation(v1alpha1.RestoreAnnotation, policy.PinnedRestoreRequest(backup, shown))}
		if approved {
			edits = append(edits, apitest.Annotation(v1alpha1.ApproveAnnotation, shown.PlanID))
		}
		r.release.Update(edits...)
	}

	before := show()
	r.ns.Create(remedytest.Workload("Deployment", "worker", "old", "", "data"))
	r.ns.Settle()
	now, elsewhere := show(), show()
	elsewhere.PlanID = "a00000000000"
	r.Expect(now.Blockers[0].Impact).To(ContainSubstring("worker"))
	for name, request := range map[string]func(){
		"the plan only":    func() { ask(nil, false) },
		"an outdated plan": func() { ask(before, true) },
		"another ID":       func() { ask(elsewhere, true) },
		"no approval":      func() { ask(now, false) },
	} {
		request()
		r.ns.Eventually("the request to be dropped", func(g Gomega) {
			r.Expect(r.reconcile().Phase).NotTo(BeElementOf(v1alpha1.PhaseRunning, v1alpha1.PhaseAwaitingApproval), name)
			g.Expect(r.release.Get().Annotations).NotTo(Or(HaveKey(v1alpha1.RestoreAnnotation), HaveKey(v1alpha1.ApproveAnnotation)), name)
		})
		answer := apitest.Get[v1alpha1.Remediation](r.ns, r.release.Key.Name+"-"+now.PlanID).Status
		r.Expect(answer).To(And(inPhase(v1alpha1.PhaseSuperseded), HaveField("Run", BeNil())), name)
		r.Expect(policy.Fingerprint(&answer.Plan)).To(Equal(policy.Fingerprint(now)), name)
	}

	ask(now, true)
	r.ns.Eventually("the restore to start", func(g Gomega) { g.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseRunning)) })
	r.release.ObserveSuspension()
	r.Expect(r.runToItsEnd()).To(inPhase(v1alpha1.PhaseSucceeded))
	r.Expect(r.release.Get().Annotations).NotTo(HaveKey(v1alpha1.RestoreAnnotation))
}
