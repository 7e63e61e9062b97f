// Package remedy says what a remedy is. Each of the packages below it is one.
package remedy

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/message"
	"github.com/helm-remediator/helm-remediator/remediate/mover"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// Remedy is one way of getting an object out of an upgrade's way.
type Remedy interface {
	// Name is its word of consent.
	Name() v1alpha1.Remedy
	// Kinds lists the fields whose refusal it cures.
	Kinds() []Kind
	// Explain says what error text alone tells of a refusal.
	Explain(message.Refusal) Explanation
	// Plan adds a blocker's repair to the draft, and returns its impact. It changes nothing.
	// An error from step.Failf says why the remedy would not work, and what to change.
	Plan(context.Context, *Draft, *Blocker) (string, error)
	// Steps returns the steps for work that Plan has frozen, in this version or an earlier one.
	Steps(work json.RawMessage, setup Setup) ([]step.Step, error)
}

// Detector is a remedy that finds blockers of its own, which no dry run of an update would show.
type Detector interface {
	// Suspects reports whether a failure's message is worth a look at the cluster.
	Suspects(failure string) bool
	// Detect returns the objects that are in the way. It changes nothing.
	Detect(context.Context, *Draft) ([]*Blocker, error)
}

// Explanation is a remedy in words, for one refusal.
type Explanation struct {
	// Does says what the remedy does, and what it costs.
	Does string
	// Obstacle says why it would not work here.
	Obstacle string
	// Cause names what made the refusal, where it would come back.
	Cause string
	// CoversFaults is set where the other fields that the server has faulted follow from that cause.
	CoversFaults bool
}

// TurnOffForce is the advice for what a replacing update blanks.
const TurnOffForce = "Turn off force (spec.upgrade.force in a HelmRelease, --force or --force-replace in Helm, Replace=true in Argo CD)"

// Setup is what steps are made with, besides their frozen work.
type Setup struct {
	Notes *step.Notes
	Mover mover.Settings
}

// Changes is the work of a remedy that needs to remember no more than its changes.
type Changes []*replace.Change

// ErrDamaged is for frozen work that no version has written. Others can write where it is stored.
var ErrDamaged = errors.New("the stored plan holds a change that no remedy makes")

// EachChange returns the steps for frozen Changes.
func EachChange(work json.RawMessage, steps func(*replace.Change) []step.Step) (all []step.Step, _ error) {
	var changes Changes
	if err := json.Unmarshal(work, &changes); err != nil || slices.ContainsFunc(changes, Incomplete) {
		return nil, ErrDamaged
	}
	for _, change := range changes {
		all = append(all, steps(change)...)
	}
	return all, nil
}

// Incomplete reports whether a stored change lacks what every step relies on.
func Incomplete(change *replace.Change) bool { return change == nil || change.Target == nil }
