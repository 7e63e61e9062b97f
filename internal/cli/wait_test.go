package cli

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

const (
	done   = v1alpha1.StepDone
	undone = v1alpha1.StepUndone
)

// watches makes the first watches fail with the errors, and the next one deliver the events.
func (w *world) watches(errs []error, events ...watch.Event) {
	w.intercept(interceptor.Funcs{Watch: func(ctx context.Context, _ client.WithWatch, _ client.ObjectList, _ ...client.ListOption) (watch.Interface, error) {
		if len(errs) > 0 {
			err := errs[0]
			errs = errs[1:]
			return nil, err
		}
		watcher := watch.NewRaceFreeFake()
		for _, event := range events {
			watcher.Action(event.Type, event.Object)
		}
		context.AfterFunc(ctx, watcher.Stop)
		return watcher, nil
	}})
}

func becomes(phase v1alpha1.Phase, edits ...func(*v1alpha1.RemediationStatus)) watch.Event {
	return watch.Event{Type: watch.Modified, Object: remediation("a1", phase, edits...)}
}

func TestWaitExitsWithTheOutcome(t *testing.T) {
	for name, c := range map[string]struct {
		end            watch.Event
		approve, abort exitCode
	}{
		"succeeded":  {becomes(v1alpha1.PhaseSucceeded), 0, exitTooLate},
		"blocked":    {becomes(v1alpha1.PhaseBlocked), exitBlocked, exitBlocked},
		"failed":     {becomes(v1alpha1.PhaseFailed), exitFailed, exitFailed},
		"put back":   {becomes(v1alpha1.PhaseAborted, steps(undone, undone)), exitAborted, 0},
		"stays done": {becomes(v1alpha1.PhaseAborted, steps(done, done, done)), exitAborted, exitTooLate},
		"superseded": {becomes(v1alpha1.PhaseSuperseded), exitSuperseded, exitSuperseded},
		"deleted":    {watch.Event{Type: watch.Deleted, Object: remediation("a1", v1alpha1.PhaseRunning)}, exitAborted, exitAborted},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseAwaitingApproval))
			w.watches(nil, c.end)
			w.Expect(w.run("approve", "shop", "--yes", "--wait")).To(exits(c.approve))
			w.Expect(w.run("status", "shop", "--wait")).To(exits(c.approve))
			w.Expect(w.run("abort", "shop", "--wait")).To(exits(c.abort))
		})
	}
}

func TestWaitTellsEachStepOnce(t *testing.T) {
	stopped := func(status *v1alpha1.RemediationStatus) {
		status.Run = &v1alpha1.Run{Stop: &v1alpha1.Stop{Cause: "no room"}}
	}
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseRunning, steps(done)))
	w.watches([]error{errors.New("connection reset")},
		becomes(v1alpha1.PhaseRunning, steps(done, done)), becomes(v1alpha1.PhaseRunning, steps(done, done), stuck),
		becomes(v1alpha1.PhaseRunning, steps(done, done), stuck), becomes(v1alpha1.PhaseFailed, steps(undone, undone, undone), stopped))
	w.Expect(w.run("status", "shop", "--wait")).To(Equal(result{Code: 5, Out: `✔ Copy and verify data
! The plan is stuck, and needs your help. The controller keeps trying: so it goes
! The plan is stopping: no room
↩ Undone: Cut over data
↩ Undone: Copy and verify data
✗ Failed: so it goes
For what to do next: helm-remediator status shop -n flux
`}))
}

func TestWaitGivesUp(t *testing.T) {
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseRunning))
	w.watches([]error{apierrors.NewForbidden(schema.GroupResource{Resource: "remediations"}, "", errors.New("cannot watch"))})
	w.Expect(w.run("status", "shop", "--wait")).To(exits(exitError, "cannot watch"))
	got := w.run("status", "shop", "--wait", "--timeout", "50ms", "-o", "json")
	w.Expect(got).To(exits(exitTimedOut, "still Running"))
	w.Expect(got.Out).To(And(HavePrefix("{"), ContainSubstring(`"phase": "Running"`)))
}

// narrate plays 15 seconds of a copy at 10 MiB a second.
func narrate(fancy bool) string {
	var out strings.Builder
	now := time.Now()
	n := newNarrator(&screen{w: &out, fancy: fancy}, remediation("a1", v1alpha1.PhaseRunning), false, now)
	for second := range int64(15) {
		n.update(remediation("a1", v1alpha1.PhaseRunning, func(status *v1alpha1.RemediationStatus) {
			activity := []string{"copying", "verifying", "scanning"}[second%3]
			status.Progress = &v1alpha1.Progress{Claim: "data", Activity: activity, BytesDone: second * 10 << 20, BytesTotal: 400 << 20}
		}), now)
		n.draw(now)
		now = now.Add(time.Second)
	}
	n.update(remediation("a1", v1alpha1.PhaseRunning, steps(done, done)), now)
	return out.String()
}

func TestProgressIsABarOnlyOnATerminal(t *testing.T) {
	g := NewWithT(t)
	g.Expect(narrate(false)).To(Equal("► verifying data: 25% 100 MiB of 400 MiB, 10 MiB/s, 31s left\n✔ Copy and verify data\n"))
	g.Expect(narrate(true)).To(And(
		ContainSubstring("\r► verifying data ███░░░░░░░░░░  25% 100 MiB of 400 MiB, 10 MiB/s, 31s left\x1b[K"),
		HaveSuffix("\r\x1b[K✔ \x1b[32mCopy and verify data\x1b[0m\n")))
}

func TestRateStartsAfreshWithTheCount(t *testing.T) {
	g := NewWithT(t)
	var m meter
	start := time.Now()
	at := func(second int, claim string, bytes int64) float64 {
		now := start.Add(time.Duration(second) * time.Second)
		m.observe(&v1alpha1.Progress{Claim: claim, BytesDone: bytes}, now)
		return m.rate(now)
	}
	g.Expect([]float64{
		at(0, "a", 5000), at(2, "a", 5200), at(3, "a", 0), at(4, "a", 50), at(5, "b", 900), at(6, "b", 1000), at(30, "b", 1000), at(60, "b", 1000),
	}).To(Equal([]float64{0, 100, 0, 50, 0, 100, 0, 0}))
}

func TestBarFitsAnyWidthAndFigures(t *testing.T) {
	g := NewWithT(t)
	for _, p := range []v1alpha1.Progress{{}, {BytesDone: 9, BytesTotal: 1}, {BytesDone: -1, BytesTotal: 1 << 62}, {BytesDone: 1000 << 20, BytesTotal: 1000 << 30}} {
		p.Claim = strings.Repeat("c", 60)
		for width := 1; width < 200; width++ {
			if text := describeProgress(&p, 1000<<10, width); width >= 77 {
				g.Expect(utf8.RuneCountInString(text)).To(BeNumerically("<=", width), text)
			}
		}
	}
}

func TestSilentControllerIsNoticed(t *testing.T) {
	now := time.Now()
	n := newNarrator(&screen{}, remediation("a1", v1alpha1.PhaseAwaitingApproval), false, now)
	g := NewWithT(t)
	g.Expect(n.current(now, 0)).To(Equal("Waiting for the controller"))
	g.Expect(n.current(now.Add(time.Minute), 0)).To(ContainSubstring("Is the controller running?"))
}
