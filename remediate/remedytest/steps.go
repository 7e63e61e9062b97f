package remedytest

import (
	"slices"
	"strings"

	"github.com/onsi/gomega"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Is reports whether a step goes by a name.
func Is(s v1alpha1.Step, name string) bool { return strings.HasPrefix(s.ID+"/", name+"/") }

// Record returns the record of the first step of that name.
func (r *Run) Record(name string) *v1alpha1.Step {
	r.t.Helper()
	i := slices.IndexFunc(r.Status.Steps, func(s v1alpha1.Step) bool { return Is(s, name) })
	if i < 0 {
		r.t.Fatalf("the plan has no step %s: %+v", name, r.Status.Plan)
	}
	return &r.Status.Steps[i]
}

// runner makes the steps anew from what is stored, as each pass of the controller does.
func (r *Run) runner() *step.Runner {
	r.t.Helper()
	r.Clock.Step(Tick)
	if r.Attach != nil {
		r.request.Cluster.Attach = r.Attach
	}
	notes := step.NewNotes(r.Status.Run.Notes)
	steps, err := r.Frozen.Steps(notes, Mover)
	r.Expect(err).NotTo(gomega.HaveOccurred())
	return &step.Runner{Frozen: r.Frozen.Summary.Steps, Steps: steps, Gate: r.Gate, Limits: step.Limits{Step: StepLimit, Job: 2 * StepLimit}, Env: &step.Env{
		Cluster: r.request.Cluster, Journal: &r.Memory, World: &r.Memory, PassiveClock: r.Clock, Owner: r.request.Owner,
		Remediation: r.NS.Name + "/plan", Status: &r.Status, Notes: notes, Timers: r.timers,
	}}
}

// Try runs a step once.
func (r *Run) Try(name string) (step.Result, error) { return r.once(name, false) }

// TryUndo runs a step's undo once.
func (r *Run) TryUndo(name string) (step.Result, error) { return r.once(name, true) }

func (r *Run) once(name string, back bool) (step.Result, error) {
	r.t.Helper()
	record, runner := r.Record(name), r.runner()
	s := runner.Steps[slices.IndexFunc(runner.Steps, func(s step.Step) bool { return s.ID == record.ID })]
	run, after := s.Do, v1alpha1.StepDone
	if back {
		run, after = s.Undo, v1alpha1.StepUndone
	}
	// Kubernetes' controllers write the same objects, so a step that meets a conflict is run again, as the runner would do.
	var result step.Result
	err := retry.RetryOnConflict(apitest.Conflicts, func() (err error) {
		result, err = run(r.t.Context(), runner.Env)
		return err
	})
	runner.Env.Notes.Store(r.Status.Run)
	if result.Done {
		record.State = after
	}
	return result, err
}

// Do runs a step until it is done.
func (r *Run) Do(name string) step.Result {
	r.t.Helper()
	return r.repeat(name, false)
}

// Undo runs a step's undo until it is done.
func (r *Run) Undo(name string) step.Result {
	r.t.Helper()
	return r.repeat(name, true)
}

func (r *Run) repeat(name string, back bool) (result step.Result) {
	r.t.Helper()
	r.NS.Eventually("step "+name, func(g gomega.Gomega) {
		var err error
		if result, err = r.once(name, back); step.IsFinal(err) || result.Retreat != "" {
			r.t.Fatalf("step %s cannot go on: %v %s", name, err, result.Message)
		}
		g.Expect(result.Done, err).To(gomega.BeTrue(), result.Message)
	})
	return result
}

// DoUpTo does what is left of the steps before one.
func (r *Run) DoUpTo(name string) {
	r.t.Helper()
	for _, s := range r.Status.Steps[:slices.Index(r.Status.Steps, *r.Record(name))] {
		if s.State != v1alpha1.StepDone {
			r.Do(s.ID)
		}
	}
}

// Until has the real runner go on from where the steps are, until it ends, is stuck, or pauses in a state that reached accepts.
// It returns the last pause, which is nil at the end.
func (r *Run) Until(reached func(*step.Pause) bool) (pause *step.Pause) {
	r.t.Helper()
	r.NS.Eventually("the plan", func(g gomega.Gomega) {
		var err error
		pause, err = r.runner().Run(r.t.Context())
		g.Expect(pause == nil || pause.Stuck != "" || reached(pause), err).To(gomega.BeTrue(), r.Status.Message)
	})
	return pause
}

// Play runs the plan until it ends or is stuck, and returns why it is stuck.
func (r *Run) Play() v1alpha1.StuckReason {
	r.t.Helper()
	return ptr.Deref(r.Until(func(*step.Pause) bool { return false }), step.Pause{}).Stuck
}

// Follow looks once at the outcome of a plan whose steps are done, and returns nil if there is nothing left to wait for.
func (r *Run) Follow() *step.Pause { return r.runner().Follow(r.t.Context()) }

// Finish runs the plan to a good end, and has Helm's upgrade accepted.
func (r *Run) Finish() {
	r.t.Helper()
	r.Expect(r.Play()).To(gomega.BeEmpty(), r.Status.Message)
	r.Expect(r.Status.Run.Stop).To(gomega.BeNil())
	r.Expect(r.Status.Steps).To(gomega.HaveEach(gomega.HaveField("Left", false)))
	r.Release.Retry()
}

// Abort takes the plan back, and asserts that it leaves nothing.
func (r *Run) Abort() {
	r.t.Helper()
	r.Status.Run.Stop = &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted, Cause: "the test aborts"}
	r.Expect(r.Play()).To(gomega.BeEmpty(), r.Status.Message)
	r.Expect(r.Status.Steps).To(gomega.HaveEach(gomega.And(
		gomega.HaveField("Left", false), gomega.HaveField("State", gomega.BeElementOf(v1alpha1.StepPending, v1alpha1.StepUndone)))))
}

// ExpectFailure asserts that a step fails for good, in these words.
func (r *Run) ExpectFailure(name, words string) {
	r.t.Helper()
	_, err := r.Try(name)
	r.Expect(err).To(gomega.And(gomega.MatchError(gomega.ContainSubstring(words)), gomega.Satisfy(step.IsFinal)))
}

// ExpectLeft asserts that a step's undo leaves something, in these words.
func (r *Run) ExpectLeft(name, words string) {
	r.t.Helper()
	r.Expect(r.Undo(name)).To(gomega.And(gomega.HaveField("Left", true), gomega.HaveField("Message", gomega.ContainSubstring(words))))
}
