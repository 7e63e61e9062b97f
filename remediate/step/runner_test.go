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
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// rehearsal runs steps that only write down that they ran.
type rehearsal struct {
	Journal
	runner  Runner
	trace   []string
	reasons []string
	saved   v1alpha1.RemediationStatus
	// outcomes override what a step does, by its entry in the trace.
	outcomes map[string]Func
	// interruptAfter is the entry of the trace after which the plan is aborted.
	interruptAfter string
}

func (r *rehearsal) Save(context.Context) error {
	r.saved = *r.runner.Env.Status.DeepCopy()
	return nil
}

func (r *rehearsal) Event(_ context.Context, _, _, reason, _ string) error {
	r.reasons = append(r.reasons, reason)
	return nil
}

// newRehearsal has a replacement, and two units whose warm steps come before it. Undoing "x" is traced as "-x".
func newRehearsal(g Gomega) *rehearsal {
	r := &rehearsal{outcomes: map[string]Func{}}
	r.runner = Runner{
		Env:    &Env{Journal: r, Status: &v1alpha1.RemediationStatus{Run: &v1alpha1.Run{}}},
		Limits: Limits{Step: time.Minute},
		Interrupted: func(context.Context) (*v1alpha1.Stop, error) {
			if slices.Contains(r.trace, r.interruptAfter) {
				return &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted}, nil
			}
			return nil, nil
		},
	}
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
			Name: name, Unit: strings.TrimLeft(name, "abcdefghijklmnopqrstuvwxyz"), Commit: strings.HasPrefix(name, "cut"),
			Do: traced(name, v1alpha1.StepRunning), Undo: traced("-"+name, v1alpha1.StepUndoing),
		})
	}
	return r
}

func (r *rehearsal) age() {
	for i := range r.runner.Env.Status.Steps {
		if at := r.runner.Env.Status.Steps[i].UpdatedAt; at != nil {
			at.Time = at.Add(-time.Hour)
		}
	}
}

func fails(context.Context, *Env) (Result, error) { return Result{}, Failf("no") }
func waits(context.Context, *Env) (Result, error) { return Wait("it") }

func TestWayThroughAPlan(t *testing.T) {
	const whole = "warm1 warm2 replace stop1 cut1 start1 stop2 cut2 start2"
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
			g.Expect(strings.Join(r.trace, " ")).To(Equal(c.trace))
			g.Expect(ptr.Deref(r.runner.Env.Status.Run.Stop, v1alpha1.Stop{}).Phase).To(Equal(c.phase))
		})
	}
}

func TestTimeLimit(t *testing.T) {
	g := NewWithT(t)
	r := newRehearsal(g)
	r.outcomes["warm1"] = func(context.Context, *Env) (Result, error) { return Result{Progressed: true}, nil }
	for range 2 {
		g.Expect(r.runner.Run(t.Context())).To(HaveField("Stuck", false), "progress restarts the limit")
		r.age()
	}
	r.outcomes["warm1"] = func(context.Context, *Env) (Result, error) { return Result{}, errors.New("connection refused") }
	g.Expect(r.runner.Run(t.Context())).To(BeNil())
	g.Expect(r.saved.Run.Stop.Cause).To(Equal("warm1: no progress in 1m0s: connection refused"))
}

func TestWhatCannotBeGivenUpKeepsTrying(t *testing.T) {
	for entry, outcome := range map[string]Func{"cut1": waits, "start1": fails, "-warm1": fails} {
		g := NewWithT(t)
		r := newRehearsal(g)
		if r.outcomes[entry] = outcome; entry == "-warm1" {
			r.interruptAfter = "warm1"
		}
		g.Expect(r.runner.Run(t.Context())).NotTo(BeNil())
		r.age()
		g.Expect(r.runner.Run(t.Context())).To(HaveField("Stuck", true))
		g.Expect(r.trace[len(r.trace)-2:]).To(HaveEach(entry))
		g.Expect(r.reasons).To(ContainElement(v1alpha1.ReasonStuck))

		delete(r.outcomes, entry)
		g.Expect(r.runner.Run(t.Context())).To(BeNil())
	}
}

func TestRedactKeepsSecretsOut(t *testing.T) {
	g := NewWithT(t)
	invalid := apierrors.NewInvalid(schema.GroupKind{Kind: "Secret"}, "s", field.ErrorList{field.Invalid(field.NewPath("data"), "hunter2", "bad")})
	denied := apierrors.NewBadRequest(`admission webhook "w" denied the request: hunter2 is too short`)
	for _, err := range []error{invalid, denied, apierrors.NewInternalError(errors.New("cannot convert hunter2"))} {
		redacted := Redact("Secret", err)
		g.Expect(redacted.Error()).NotTo(ContainSubstring("hunter2"))
		g.Expect(IsFinal(redacted)).To(Equal(IsFinal(err)))
		g.Expect(Redact("Service", err).Error()).To(ContainSubstring("hunter2"))
	}
}
