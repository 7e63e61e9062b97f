package step

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// Keep says when a step's work outlasts a plan that is set aside, so that the plan can go on from there.
// It is only for work that neither the application nor Helm notices. The zero value keeps nothing.
type Keep struct {
	// Once is the ID of the step that must be done, which may be this one.
	Once string
	// Until is the ID of a step that spoils the work by beginning, or "".
	Until string
	// Basis changes whenever the work would have to be done differently.
	Basis string
	// Notes are the keys of the notes that belong to the work.
	Notes []string
}

// setAside marks the steps that a plan need not undo.
func (c *schedule) setAside() {
	retreating := c.retreating()
	is := func(id string, state v1alpha1.StepState) bool {
		i := c.index(id)
		return i >= 0 && c.record(i).State == state && !slices.Contains(retreating, i)
	}
	for i, s := range c.steps {
		// The frozen plan of an earlier version, which counted no rounds, cannot be compared with the next one.
		c.record(i).Kept = c.status.Run.Round > 0 && !c.committed("") && is(s.ID, v1alpha1.StepDone) && is(s.Keep.Once, v1alpha1.StepDone) &&
			(s.Keep.Until == "" || is(s.Keep.Until, v1alpha1.StepPending))
	}
}

// disruptedAt returns when the plan began the first step that users could notice, or nil.
func (c *schedule) disruptedAt() *metav1.MicroTime {
	for i, s := range c.steps {
		if record := c.record(i); s.Effect != Harmless && record.State != v1alpha1.StepPending {
			return record.StartedAt
		}
	}
	return nil
}

// canWaitAside reports whether the plan can do without its hold, because it has changed nothing that Helm would meet.
func (c *schedule) canWaitAside() bool {
	for i, s := range c.steps {
		if s.Stage > Prepare && begun(*c.record(i)) {
			return false
		}
	}
	return c.status.Run.Round > 0
}

// IsKept reports whether a step's work is being kept for the plan's next round.
func IsKept(record v1alpha1.Step) bool { return record.Kept && record.State == v1alpha1.StepDone }

// OnlyKeepable reports whether all the steps that have begun are ones whose work a plan may keep.
func OnlyKeepable(steps []Step, records []v1alpha1.Step) bool {
	return !slices.ContainsFunc(records, func(record v1alpha1.Step) bool {
		return begun(record) && !slices.ContainsFunc(steps, func(s Step) bool { return s.ID == record.ID && s.Keep.Once != "" })
	})
}

// CarryOver returns the records and the notes with which a plan begins its next round. Before and next are the steps
// of the two rounds. It reports false if some of the kept work is of no use to the next one.
func CarryOver(status *v1alpha1.RemediationStatus, before, next []Step) (records []v1alpha1.Step, notes map[string]string, ok bool) {
	records, notes = Records(next...), map[string]string{}
	for _, record := range status.Steps {
		if !IsKept(record) {
			continue
		}
		same := func(s Step) bool { return s.ID == record.ID && s.Keep.Once != "" }
		i, k := slices.IndexFunc(before, same), slices.IndexFunc(next, same)
		if i < 0 || k < 0 || before[i].Keep.Basis != next[k].Keep.Basis {
			return nil, nil, false
		}
		record.Kept = false
		records[k] = record
		for _, key := range next[k].Keep.Notes {
			if note, stored := status.Run.Notes[key]; stored {
				notes[key] = note
			}
		}
	}
	return records, notes, true
}
