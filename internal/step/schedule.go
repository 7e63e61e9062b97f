package step

import (
	"fmt"
	"slices"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// schedule pairs a frozen plan's steps with their records. It decides what comes next, and makes no requests.
type schedule struct {
	// steps are in the order of status.Steps. A step that this version does not know has only its ID.
	steps  []Step
	known  []bool
	status *v1alpha1.RemediationStatus
}

// newSchedule gives each frozen step its record. A record that has begun and belongs to no step is an error:
// something may have been changed that nothing here would finish or put back.
func newSchedule(frozen []v1alpha1.Step, catalogue []Step, status *v1alpha1.RemediationStatus) (*schedule, error) {
	byID, stored := map[string]Step{}, map[string]v1alpha1.Step{}
	for _, s := range catalogue {
		byID[s.ID] = s
	}
	for _, record := range status.Steps {
		stored[record.ID] = record
	}
	c, records, listed := &schedule{status: status}, slices.Clone(frozen), map[string]bool{}
	for i, planned := range frozen {
		if record, ok := stored[planned.ID]; ok {
			records[i] = record
		}
		s, known := byID[planned.ID]
		s.ID, listed[planned.ID] = planned.ID, known
		c.steps, c.known = append(c.steps, s), append(c.known, known)
	}
	for _, record := range status.Steps {
		if begun(record) && !listed[record.ID] {
			return nil, fmt.Errorf("the step %q has begun, and this version of the controller does not know it", record.Name)
		}
	}
	status.Steps = records
	return c, nil
}

func begun(record v1alpha1.Step) bool {
	return record.State != v1alpha1.StepPending && record.State != v1alpha1.StepUndone
}

func (c *schedule) record(i int) *v1alpha1.Step { return &c.status.Steps[i] }

func (c *schedule) index(id string) int {
	return slices.IndexFunc(c.steps, func(s Step) bool { return s.ID == id })
}

// committed reports whether a unit has reached its point of no return. For "", it reports whether any unit has.
func (c *schedule) committed(unit string) bool {
	for i, s := range c.steps {
		state := c.record(i).State
		if s.Effect == Commit && (unit == "" || s.Unit == unit) && (state == v1alpha1.StepRunning || state == v1alpha1.StepDone) {
			return true
		}
	}
	return false
}

// mayBeLeftOut reports whether the plan can still skip a unit.
// Once any unit has committed, that holds only for a unit whose own point of no return is yet to come.
func (c *schedule) mayBeLeftOut(unit string) bool {
	return !c.committed("") || !c.committed(unit) && slices.ContainsFunc(c.steps, func(s Step) bool { return s.Effect == Commit && s.Unit == unit })
}

// retreating returns the steps that are being undone in order to be tried again.
func (c *schedule) retreating() (steps []int) {
	if retreat := c.status.Run.Retreat; retreat != nil {
		for from, i := c.index(retreat.To), 0; from >= 0 && i < len(c.steps); i++ {
			if i >= from && c.steps[i].Unit == c.steps[from].Unit {
				steps = append(steps, i)
			}
		}
	}
	return steps
}

// next returns the index of the step to run, or -1. A stopped plan first undoes what it can, since something may be down.
// It then finishes the units that are past their point of no return.
func (c *schedule) next() (index int, back bool) {
	stopped, retreating := c.status.Run.Stop != nil, c.retreating()
	for i, s := range slices.Backward(c.steps) {
		if c.status.Run.Stop.SetsAside() && IsKept(*c.record(i)) {
			continue
		}
		if begun(*c.record(i)) && (stopped || slices.Contains(retreating, i)) && !c.committed(s.Unit) {
			return i, true
		}
	}
	if !stopped {
		for _, i := range retreating {
			c.reset(i, v1alpha1.StepPending)
		}
	}
	c.status.Run.Retreat = nil
	for i, s := range c.steps {
		if c.record(i).State != v1alpha1.StepDone && (!stopped || c.committed(s.Unit)) {
			return i, false
		}
	}
	return -1, false
}

func (c *schedule) reset(i int, state v1alpha1.StepState) {
	record := c.record(i)
	*record = v1alpha1.Step{ID: record.ID, Name: record.Name, Routine: record.Routine, State: state}
}
