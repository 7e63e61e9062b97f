package cli

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
)

const (
	// logEvery is the time between progress lines when the output is not a terminal.
	logEvery = 10 * time.Second
	// patience is how long the controller may take to react before the user is told.
	patience = 15 * time.Second
)

// narrator turns a Remediation's states into lines that stay, and one last line that is redrawn.
type narrator struct {
	s        *screen
	allSteps bool
	rem      *v1alpha1.Remediation
	meter    meter
	// printed has what must not be printed twice.
	printed map[string]bool
	// connectionErr is set while the cluster cannot be reached.
	connectionErr error

	began, logged time.Time
	firstVersion  string
	drawn         bool
	lastLog       string
}

func newNarrator(s *screen, rem *v1alpha1.Remediation, allSteps bool, now time.Time) *narrator {
	return &narrator{s: s, allSteps: allSteps, rem: rem, printed: map[string]bool{}, began: now, logged: now, firstVersion: rem.ResourceVersion}
}

// listen returns nil once the plan has ended. Its ticker only redraws, and makes no request.
func (n *narrator) listen(ctx context.Context, updates <-chan plans.Update) error {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		case update := <-updates:
			if update.EndsWatch() {
				return update.Err
			}
			n.connectionErr = update.Err
			if rem := update.Remediation; rem != nil {
				n.update(rem, time.Now())
				if plans.HasEnded(rem) {
					return nil
				}
			}
		}
		n.draw(time.Now())
	}
}

func (n *narrator) update(rem *v1alpha1.Remediation, now time.Time) {
	n.rem = rem
	status := &rem.Status
	n.meter.observe(status.Progress, now)
	n.printSteps(slices.All(status.Steps), v1alpha1.StepDone)
	if run := status.Run; run != nil && run.Stop != nil && n.first(fmt.Sprint("stop", run.Round)) {
		lead := "The plan is stopping: "
		if run.Stop.SetsAside() {
			lead = "The plan is giving the release back to Flux for now: "
		}
		n.s.item(yellow, "! ", lead+run.Stop.Cause)
	}
	if run := status.Run; run != nil && run.Retreat != nil && n.first(fmt.Sprint("retreat", run.Retreats)) {
		n.s.item(yellow, "! ", "The plan is going back some steps, and will try them again later: "+run.Retreat.Cause)
	}
	n.printSteps(slices.Backward(status.Steps), v1alpha1.StepUndone)
	if !policy.IsStuck(rem) {
		delete(n.printed, "stuck")
	} else if n.first("stuck") {
		n.s.item(red, "! ", "The plan is stuck, and needs your help. The controller keeps trying: "+status.Message)
	}
}

func (n *narrator) printSteps(steps iter.Seq2[int, v1alpha1.Step], state v1alpha1.StepState) {
	for _, step := range steps {
		if step.State == state && (n.allSteps || step.Left || !remediate.IsRoutine(step)) && n.first(fmt.Sprint(state, step.Name, step.StartedAt)) {
			writeStep(n.s, "", step)
		}
	}
}

// first reports whether something has not been printed yet, and then makes room for it.
func (n *narrator) first(key string) bool {
	if n.printed[key] {
		return false
	}
	n.printed[key] = true
	n.erase()
	return true
}

func (n *narrator) erase() {
	if n.drawn {
		n.s.write("\r\x1b[K")
		n.drawn = false
	}
}

func (n *narrator) draw(now time.Time) {
	if !n.s.fancy {
		if text := n.current(now, 0); text != n.lastLog && now.Sub(n.logged) >= logEvery {
			n.s.line(plain, "► %s", text)
			n.lastLog, n.logged = text, now
		}
		return
	}
	// A line that wrapped could not be erased.
	width := cmp.Or(n.s.width(), 80) - 3
	n.s.write("\r► " + printable(cut(n.current(now, width), width)) + "\x1b[K")
	n.drawn = true
}

// current says what is going on, with a bar if a width is given.
func (n *narrator) current(now time.Time, width int) string {
	status := &n.rem.Status
	unanswered := n.rem.ResourceVersion == n.firstVersion && (status.Phase != v1alpha1.PhaseRunning || status.ObservedGeneration < n.rem.Generation)
	switch {
	case n.connectionErr != nil:
		return oneLine("Reconnecting: " + plans.Clarify(n.connectionErr).Error())
	case status.Progress != nil:
		return describeProgress(status.Progress, n.meter.rate(now), width)
	case unanswered && now.Sub(n.began) > patience:
		return oneLine("Nothing has changed yet. Is the controller running? It last said: " + status.Message)
	case unanswered:
		return "Waiting for the controller"
	}
	return oneLine(status.Message)
}
