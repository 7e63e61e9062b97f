package step

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clocktesting "k8s.io/utils/clock/testing"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// rehearsal runs steps that only write down that they ran.
type rehearsal struct {
	Journal
	World
	runner  Runner
	trace   []string
	reasons []string
	saved   v1alpha1.RemediationStatus
	// outcomes override what a step does, by its entry in the trace.
	outcomes map[string]Func
	// interruptAfter is the entry of the trace after which the plan is aborted.
	interruptAfter string
	// outdatedAfter is the one after which the change is no longer wanted, and unreadable keeps that from being known.
	outdatedAfter string
	unreadable    error
	clock         *clocktesting.FakePassiveClock
}

func (r *rehearsal) Save(context.Context) error {
	r.saved = *r.runner.Env.Status.DeepCopy()
	return nil
}

func (r *rehearsal) Emit(_ context.Context, e event.Event) {
	reason := e.Reason
	if e.Detail {
		reason = "detail " + reason
	}
	r.reasons = append(r.reasons, reason)
}

func (r *rehearsal) after(entry string) *v1alpha1.Stop {
	if !slices.Contains(r.trace, entry) {
		return nil
	}
	return &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted}
}

func (r *rehearsal) Interrupted(context.Context) (*v1alpha1.Stop, error) {
	return r.after(r.interruptAfter), nil
}

func (r *rehearsal) Outdated(context.Context, bool) (*v1alpha1.Stop, error) {
	return r.after(r.outdatedAfter), r.unreadable
}

// newRehearsal has a replacement, and two units whose warm steps come before it. Undoing "x" is traced as "-x".
func newRehearsal(g Gomega) *rehearsal {
	r := &rehearsal{outcomes: map[string]Func{}, clock: clocktesting.NewFakePassiveClock(time.Now())}
	r.runner = Runner{Limits: Limits{Step: time.Minute}, Env: &Env{
		Journal: r, World: r, PassiveClock: r.clock, Notes: NewNotes(nil), Status: &v1alpha1.RemediationStatus{Run: &v1alpha1.Run{}},
	}}
	for i, name := range strings.Fields("warm1 warm2 replace stop1 cut1 start1 stop2 cut2 start2") {
		traced := func(entry string, state v1alpha1.StepState) Func {
			return func(ctx context.Context, env *Env) (Result, error) {
				g.Expect(r.saved.Steps[i].State).To(Equal(state), "intent is stored before %s", entry)
				r.trace = append(r.trace, entry)
				if outcome := r.outcomes[entry]; outcome != nil {
					return outcome(ctx, env)
				}
				return Skip()
			}
		}
		r.runner.Steps = append(r.runner.Steps, Step{
			ID: name, Title: "Title of " + name, Effect: map[string]Effect{"stop": Disruptive, "cut": Commit}[strings.TrimRight(name, "12")],
			Unit: strings.TrimLeft(name, "abcdefghijklmnopqrstuvwxyz"),
			Do:   traced(name, v1alpha1.StepRunning), Undo: traced("-"+name, v1alpha1.StepUndoing),
		})
	}
	r.runner.Frozen = Records(r.runner.Steps...)
	return r
}

func (r *rehearsal) age() { r.clock.SetTime(r.clock.Now().Add(time.Hour)) }

func (r *rehearsal) traced() string { return strings.Join(r.trace, " ") }

const whole = "warm1 warm2 replace stop1 cut1 start1 stop2 cut2 start2"

func fails(context.Context, *Env) (Result, error) { return Result{}, Failf("no") }
func waits(context.Context, *Env) (Result, error) { return Wait("it") }

func TestWayThroughAPlan(t *testing.T) {
	for name, c := range map[string]struct {
		failing, interruptAfter, trace string
		phase                          v1alpha1.Phase
	}{
		"clean":                  {trace: whole},
		"abort before commit":    {"", "stop1", "warm1 warm2 replace stop1 -stop1 -replace -warm2 -warm1", v1alpha1.PhaseAborted},
		"abort after commit":     {"", "cut1", whole, ""},
		"failure before commit":  {"replace", "", "warm1 warm2 replace -replace -warm2 -warm1", v1alpha1.PhaseFailed},
		"commit takes no effect": {"cut1", "", "warm1 warm2 replace stop1 cut1 -cut1 -stop1 -replace -warm2 -warm1", v1alpha1.PhaseFailed},
		"second unit fails":      {"stop2", "", "warm1 warm2 replace stop1 cut1 start1 stop2 -stop2 -warm2", v1alpha1.PhaseFailed},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			r := newRehearsal(g)
			r.outcomes[c.failing], r.interruptAfter = fails, c.interruptAfter
			g.Expect(r.runner.Run(t.Context())).To(BeNil())
			g.Expect(r.traced()).To(Equal(c.trace))
			g.Expect(ptr.Deref(r.runner.Env.Status.Run.Stop, v1alpha1.Stop{}).Phase).To(Equal(c.phase))
		})
	}
}

func TestTimeLimit(t *testing.T) {
	g := NewWithT(t)
	r := newRehearsal(g)
	r.outcomes["warm1"] = func(context.Context, *Env) (Result, error) { return Result{Progressed: true}, nil }
	for range 2 {
		g.Expect(r.runner.Run(t.Context())).To(HaveField("Stuck", BeEmpty()), "progress restarts the limit")
		r.age()
	}
	r.outcomes["warm1"] = func(context.Context, *Env) (Result, error) { return Result{}, errors.New("connection refused") }
	g.Expect(r.runner.Run(t.Context())).To(BeNil())
	g.Expect(r.saved.Run.Stop.Cause).To(Equal("Title of warm1: no progress in 1m0s: connection refused"))
}

func TestWhatCannotBeGivenUpKeepsTrying(t *testing.T) {
	for entry, outcome := range map[string]Func{"cut1": waits, "start1": fails, "-warm1": fails} {
		g := NewWithT(t)
		r := newRehearsal(g)
		r.outcomes[entry] = outcome
		if entry == "-warm1" {
			r.interruptAfter = "warm1"
		}
		g.Expect(r.runner.Run(t.Context())).NotTo(BeNil())
		r.age()
		want := map[bool]v1alpha1.StuckReason{false: v1alpha1.StuckCannotFinish, true: v1alpha1.StuckCannotPutBack}[entry == "-warm1"]
		g.Expect(r.runner.Run(t.Context())).To(HaveField("Stuck", want))
		g.Expect(r.trace[len(r.trace)-2:]).To(HaveEach(entry))

		delete(r.outcomes, entry)
		g.Expect(r.runner.Run(t.Context())).To(BeNil())
	}
}

func TestRedactKeepsSecretsOut(t *testing.T) {
	g := NewWithT(t)
	invalid := apierrors.NewInvalid(schema.GroupKind{Kind: "Secret"}, "s", field.ErrorList{field.Invalid(field.NewPath("data"), "hunter2", "bad")})
	denied := apierrors.NewBadRequest(`admission webhook "w" denied the request: hunter2 is too short`)
	for _, err := range []error{invalid, denied, apierrors.NewInternalError(errors.New("cannot convert hunter2"))} {
		redacted := kube.Redact("Secret", err)
		g.Expect(redacted.Error()).NotTo(ContainSubstring("hunter2"))
		g.Expect(IsFinal(redacted)).To(Equal(IsFinal(err)))
		g.Expect(kube.Redact("Service", err).Error()).To(ContainSubstring("hunter2"))
	}
}

func TestLimitCountsFromTheEndOfAGracePeriod(t *testing.T) {
	g := NewWithT(t)
	r := newRehearsal(g)
	grace := r.clock.Now().Add(90 * time.Minute)
	r.outcomes["stop1"] = func(context.Context, *Env) (Result, error) { return Result{Grace: grace}, nil }
	for range 2 {
		g.Expect(r.runner.Run(t.Context())).To(HaveField("Stuck", BeEmpty()))
		r.age()
	}
	g.Expect(r.runner.Run(t.Context())).To(BeNil())
	g.Expect(r.saved.Run.Stop.Cause).To(ContainSubstring("no progress"))
}

func TestAGracePeriodEndsWithItsPod(t *testing.T) {
	g := NewWithT(t)
	r := newRehearsal(g)
	r.outcomes["stop1"] = func(context.Context, *Env) (Result, error) {
		return Result{Grace: r.clock.Now().Add(24 * time.Hour)}, nil
	}
	g.Expect(r.runner.Run(t.Context())).NotTo(BeNil())
	r.outcomes["stop1"] = waits
	g.Expect(r.runner.Run(t.Context())).NotTo(BeNil())
	r.age()
	g.Expect(r.runner.Run(t.Context())).To(BeNil())
	g.Expect(r.saved.Run.Stop.Cause).To(ContainSubstring("no progress"))
}

func TestAChangeThatIsNoLongerWanted(t *testing.T) {
	for after, trace := range map[string]string{
		"warm1": "warm1 warm2 replace -replace -warm2 -warm1",
		"stop1": "warm1 warm2 replace stop1 -stop1 -replace -warm2 -warm1",
		"cut1":  "warm1 warm2 replace stop1 cut1 start1 -warm2",
		"cut2":  whole,
	} {
		g := NewWithT(t)
		r := newRehearsal(g)
		r.outdatedAfter = after
		g.Expect(r.runner.Run(t.Context())).To(BeNil())
		g.Expect(r.traced()).To(Equal(trace), "outdated after %s", after)
	}
}

func TestNothingIsStoppedWhileItCannotBeToldWhatIsWanted(t *testing.T) {
	g := NewWithT(t)
	r := newRehearsal(g)
	r.unreadable = errors.New("no artifact")
	g.Expect(r.runner.Run(t.Context())).NotTo(BeNil())
	r.age()
	g.Expect(r.runner.Run(t.Context())).To(BeNil())
	g.Expect(r.traced()).To(Equal("warm1 warm2 replace -replace -warm2 -warm1"))
	g.Expect(r.saved.Run.Stop).To(And(HaveField("Phase", v1alpha1.PhaseFailed), HaveField("Cause", ContainSubstring("no artifact"))))
}

func TestRetreatUndoesOnlyItsUnit(t *testing.T) {
	g := NewWithT(t)
	r := newRehearsal(g)
	r.outcomes["stop1"] = func(context.Context, *Env) (Result, error) {
		delete(r.outcomes, "stop1")
		return Retreat("warm1", "a Job")
	}
	g.Expect(r.runner.Run(t.Context())).To(BeNil())
	g.Expect(r.traced()).To(Equal("warm1 warm2 replace stop1 -stop1 -warm1 warm1 stop1 cut1 start1 stop2 cut2 start2"))
	g.Expect(r.reasons).To(ContainElement(v1alpha1.ReasonPostponed))
	g.Expect(r.saved.Run.Stop).To(BeNil())
}

func TestNoRetreatPastThePointOfNoReturn(t *testing.T) {
	g := NewWithT(t)
	r := newRehearsal(g)
	r.outcomes["start1"] = func(context.Context, *Env) (Result, error) {
		delete(r.outcomes, "start1")
		return Retreat("warm1", "a Job")
	}
	g.Expect(r.runner.Run(t.Context())).NotTo(BeNil())
	g.Expect(r.traced()).To(Equal("warm1 warm2 replace stop1 cut1 start1"))
}

func TestRetreatsComeToAnEnd(t *testing.T) {
	g := NewWithT(t)
	r := newRehearsal(g)
	r.outcomes["stop1"] = func(context.Context, *Env) (Result, error) { return Retreat("stop1", "a Job") }
	g.Expect(r.runner.Run(t.Context())).To(BeNil())
	g.Expect(strings.Count(r.traced(), " stop1")).To(Equal(maxRetreats + 1))
	g.Expect(r.traced()).To(HaveSuffix("-stop1 -replace -warm2 -warm1"))
}

func TestAPlanRunsAsItWasFrozen(t *testing.T) {
	g := NewWithT(t)
	r := newRehearsal(g)
	r.outcomes["stop1"] = waits
	g.Expect(r.runner.Run(t.Context())).NotTo(BeNil())

	// A later version has other titles, another order and a further step.
	delete(r.outcomes, "stop1")
	for i := range r.runner.Steps {
		r.runner.Steps[i].Title = "Renamed"
	}
	slices.Reverse(r.runner.Steps)
	r.runner.Steps = append(r.runner.Steps, Step{ID: "further", Do: fails})
	g.Expect(r.runner.Run(t.Context())).To(BeNil())
	g.Expect(r.traced()).To(Equal(strings.Replace(whole, "stop1", "stop1 stop1", 1)))
}

func TestStepsThatThisVersionDoesNotKnow(t *testing.T) {
	for name, c := range map[string]struct {
		waitsAt, forgotten, then string
		stuck                    bool
	}{
		"done":                   {"stop1", "replace", "", true},
		"running":                {"stop1", "stop1", "", true},
		"pending":                {"stop1", "start2", " -stop1 -replace -warm2 -warm1", false},
		"pending after a commit": {"start1", "start2", "", true},
	} {
		g := NewWithT(t)
		r := newRehearsal(g)
		r.outcomes[c.waitsAt] = waits
		g.Expect(r.runner.Run(t.Context())).NotTo(BeNil())
		before := r.traced()
		r.runner.Steps = slices.DeleteFunc(r.runner.Steps, func(s Step) bool { return s.ID == c.forgotten })

		pause, err := r.runner.Run(t.Context())
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(pause != nil && pause.Stuck == v1alpha1.StuckUnknownStep).To(Equal(c.stuck), name)
		g.Expect(r.traced()).To(Equal(before+c.then), name)
		g.Expect(r.runner.Env.Status.Steps).To(HaveLen(9), "no record is dropped")
	}
}

func TestNoStepRunsOnADamagedNote(t *testing.T) {
	g := NewWithT(t)
	r := newRehearsal(g)
	r.runner.Env.Status.Run.Notes = map[string]string{"size": `{"replicas":"many"}`}
	r.runner.Env.Notes = NewNotes(r.runner.Env.Status.Run.Notes)
	Note[struct{ Replicas int }](r.runner.Env.Notes, "size")
	g.Expect(r.runner.Run(t.Context())).To(HaveField("Stuck", v1alpha1.StuckPlanUnreadable))
	g.Expect(r.trace).To(BeEmpty())
	g.Expect(r.runner.Env.Status.Run.Notes).To(HaveKeyWithValue("size", `{"replicas":"many"}`))
}
