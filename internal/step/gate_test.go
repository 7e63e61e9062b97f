package step

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// gated is a rehearsal whose window closes once an entry is in the trace, until it is opened again.
// The second unit's stop has a step that leads to it.
func gated(g Gomega, closesAfter string) (r *rehearsal, open func()) {
	r = newRehearsal(g)
	steps := r.runner.Steps
	for i := range steps {
		steps[i].Stage = Prepare
		if !strings.HasPrefix(steps[i].ID, "warm") {
			steps[i].Stage = CutOver
		}
	}
	steps[3].Window.Role, steps[6].Window.Role, steps[7].Window.Role = PreparesStop, PreparesStop, BeginsStop
	r.runner.Gate = func(context.Context) (string, time.Duration, error) {
		if slices.Contains(r.trace, closesAfter) {
			return "closed", time.Minute, nil
		}
		return "", 0, nil
	}
	return r, func() { closesAfter = "" }
}

func TestPlanWaitsForItsWindow(t *testing.T) {
	for closesAfter, until := range map[string]string{
		"warm1":   "warm1 warm2",
		"replace": "warm1 warm2 replace",
		"stop1":   "warm1 warm2 replace stop1 cut1 start1",
		"stop2":   "warm1 warm2 replace stop1 cut1 start1 stop2 -stop2",
	} {
		g := NewWithT(t)
		r, open := gated(g, closesAfter)
		for range 2 {
			g.Expect(r.runner.Run(t.Context())).To(And(HaveField("After", time.Minute), HaveField("Stuck", BeEmpty())))
			g.Expect(r.traced()).To(Equal(until))
			r.age()
		}
		open()
		g.Expect(r.runner.Run(t.Context())).To(BeNil())
		g.Expect(r.traced()).To(HaveSuffix("stop2 cut2 start2"))
		g.Expect(r.runner.Env.Status.Run.Stop).To(BeNil())
	}
}

func TestPlanThatWaitsForItsWindowGivesWay(t *testing.T) {
	for _, set := range []func(*rehearsal){func(r *rehearsal) { r.interruptAfter = "cut1" }, func(r *rehearsal) { r.outdatedAfter = "cut1" }} {
		g := NewWithT(t)
		r, _ := gated(g, "stop1")
		set(r)
		g.Expect(r.runner.Run(t.Context())).To(BeNil())
		g.Expect(r.traced()).To(Equal("warm1 warm2 replace stop1 cut1 start1 -warm2"))
		g.Expect(r.runner.Env.Status.Run.Stop.Phase).To(Equal(v1alpha1.PhaseAborted))
	}
}

func TestLikeStepsAreToldOfOnce(t *testing.T) {
	g := NewWithT(t)
	r := newRehearsal(g)
	for i := range r.runner.Steps[:2] {
		s := &r.runner.Steps[i]
		s.Report = Report{Reason: "Copied", Visibility: Listed, Summary: Summary{"Copied %s", s.ID}}
		r.outcomes[s.ID] = func(context.Context, *Env) (Result, error) { return Done("one") }
	}
	g.Expect(r.runner.Run(t.Context())).To(BeNil())
	g.Expect(r.reasons).To(HaveExactElements("detail Copied", "detail Copied", "Copied"))
}

func TestRoutineMarkFollowsVisibility(t *testing.T) {
	for visibility, routine := range map[Visibility]bool{Prominent: false, Listed: false, Routine: true, Hidden: true} {
		NewWithT(t).Expect(Records(Step{Report: Report{Visibility: visibility}})).To(ConsistOf(HaveField("Routine", routine)))
	}
}
