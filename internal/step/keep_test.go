package step

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

func TestOnlyAPlanThatHasChangedNothingWaitsAside(t *testing.T) {
	for closesAfter, aside := range map[string]bool{"warm1": true, "replace": false, "stop1": false} {
		g := NewWithT(t)
		r, _ := gated(g, closesAfter)
		status := r.runner.Env.Status
		status.Run.Round, r.runner.Steps[0].Keep = 1, Keep{Once: "warm1"}
		pause, err := r.runner.Run(t.Context())
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect([]bool{pause == nil, status.Run.Stop.SetsAside(), IsKept(status.Steps[0])}).To(HaveEach(aside), closesAfter)
		if aside {
			g.Expect(r.traced()).To(Equal("warm1 warm2 -warm2"))
		}
	}
}

func TestKeptWorkIsCarriedOverOnlyOnTheSameBasis(t *testing.T) {
	g := NewWithT(t)
	steps := func(basis string) []Step {
		return []Step{{ID: "copy", Keep: Keep{Once: "copy", Basis: basis, Notes: []string{"volumes"}}}, {ID: "stop"}}
	}
	status := &v1alpha1.RemediationStatus{Run: &v1alpha1.Run{Notes: map[string]string{"volumes": "new", "replicas": "3"}}}
	status.Steps = []v1alpha1.Step{{ID: "copy", State: v1alpha1.StepDone, Kept: true}, {ID: "stop", State: v1alpha1.StepUndone}}

	records, notes, ok := CarryOver(status, steps("a"), steps("a"))
	g.Expect(ok).To(BeTrue())
	g.Expect(records).To(Equal([]v1alpha1.Step{{ID: "copy", State: v1alpha1.StepDone}, {ID: "stop", State: v1alpha1.StepPending}}))
	g.Expect(notes).To(Equal(map[string]string{"volumes": "new"}))
	for _, next := range [][]Step{steps("b"), steps("a")[1:]} {
		_, _, ok = CarryOver(status, steps("a"), next)
		g.Expect(ok).To(BeFalse())
	}

	g.Expect(OnlyKeepable(steps("a"), status.Steps)).To(BeTrue())
	status.Steps[1].State, status.Steps[1].Kept = v1alpha1.StepDone, true
	g.Expect(OnlyKeepable(steps("a"), status.Steps)).To(BeFalse(), "a status alone makes no step one that may be undone without consent")
}
