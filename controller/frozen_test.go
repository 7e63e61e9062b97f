package controller

import (
	"encoding/json"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// refreeze changes the stored plan, as if another version had written it.
func (r *rig) refreeze(change func(*remediate.Plan)) {
	var plan remediate.Plan
	r.readSecret(planKey, &plan)
	change(&plan)
	r.Expect(r.record().Freeze(r.t.Context(), &plan)).To(Succeed())
	r.restart()
}

// expectHalted asserts that neither the Job's end nor an abort makes the plan touch anything.
func (r *rig) expectHalted(reason v1alpha1.StuckReason, endJob func()) {
	r.server.takeWrites()
	endJob()
	r.ns.Eventually("the Job to end", func(g Gomega) { g.Expect(apitest.Get[batchv1.Job](r.ns, "setup")).NotTo(Satisfy(kube.JobRunning)) })
	steps := r.plan().Status.Steps
	r.expectStuck(reason)
	apitest.Change(r.ns, r.plan().Name, func(rem *v1alpha1.Remediation) { rem.Spec.Abort = true })
	r.expectStuck(reason)
	r.expectOnlyRecords()
	r.Expect(r.plan().Status.Steps).To(Equal(steps))
}

func TestBegunStepThatIsUnknownIsStuck(t *testing.T) {
	r, endJob := awaitingJob(t)
	unknown := v1alpha1.Step{ID: "teleport/peers", Name: "Teleport", State: v1alpha1.StepPending}
	r.refreeze(func(plan *remediate.Plan) { plan.Summary.Steps = slices.Insert(plan.Summary.Steps, 0, unknown) })
	rem := r.plan()
	unknown.State = v1alpha1.StepDone
	rem.Status.Steps = slices.Insert(rem.Status.Steps, 0, unknown)
	r.Expect(r.ns.Client.Status().Update(t.Context(), rem)).To(Succeed())
	r.expectHalted(v1alpha1.StuckUnknownStep, endJob)
}

func TestPlanOfALaterFormatIsStuck(t *testing.T) {
	r, endJob := awaitingJob(t)
	r.refreeze(func(plan *remediate.Plan) { plan.Format++ })
	r.expectHalted(v1alpha1.StuckPlanUnreadable, endJob)
}

func TestFrozenFieldThatTheTableLacksStillRuns(t *testing.T) {
	const field = "spec.publishNotReadyAddresses"
	r, endJob := awaitingJob(t)
	r.refreeze(func(plan *remediate.Plan) {
		part := &plan.Parts[slices.IndexFunc(plan.Parts, func(p remediate.Part) bool { return p.Remedy == v1alpha1.RecreateService })]
		var changes []map[string]any
		r.Expect(json.Unmarshal(part.Work, &changes)).To(Succeed())
		changes[0]["fields"] = append(changes[0]["fields"].([]any), field)
		kube.Set(&kube.Object{Object: changes[0]["target"].(map[string]any)}, field, true)
		var err error
		part.Work, err = json.Marshal(changes)
		r.Expect(err).NotTo(HaveOccurred())
	})
	endJob()
	r.succeed()
	r.Expect(r.service().Spec.PublishNotReadyAddresses).To(BeTrue())
}
