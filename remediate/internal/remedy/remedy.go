// Package remedy says what a remedy is. Each of the packages below it is one.
package remedy

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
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
	// An error from step.Failf says why the remedy would not work, and what to change. So does Advice that it sets.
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

// Examiner is a remedy for refused updates that no row of the table describes.
type Examiner interface {
	// Examine returns a blocker if it accounts for the whole refusal, and else nil. It changes nothing.
	Examine(context.Context, *Draft, Refused) (*Blocker, error)
}

// Refused is an update that the server has refused in a dry run, of an object that it would create.
type Refused struct {
	release.Object
	Live *kube.Object
	// Paths are those that the server has named.
	Paths []string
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

// AllKindsOptIn is the advice for a kind that a default installation has no rights to.
const AllKindsOptIn = "Rights to further kinds are opt-in (the all-kinds component)."

// HookAdvice is the lasting cure for a hook that is in its own way.
const HookAdvice = "Give it the annotation helm.sh/hook-delete-policy: before-hook-creation, so that Helm deletes the old one first."

// Setup is what steps are made with, besides their frozen work.
type Setup struct {
	Notes *step.Notes
	Mover mover.Settings
}

// Changes is the work of a remedy that needs to remember no more than its changes.
type Changes []*replace.Change

// ErrDamaged is for frozen work that no version has written. Others can write where it is stored.
var ErrDamaged = errors.New("the stored plan holds a change that no remedy makes")

// EachItem returns the steps for frozen work that is a list. Steps returns none for an item that is damaged.
func EachItem[T any](work json.RawMessage, steps func(T) []step.Step) (all []step.Step, _ error) {
	var items []T
	if json.Unmarshal(work, &items) != nil {
		return nil, ErrDamaged
	}
	for _, item := range items {
		some := steps(item)
		if some == nil {
			return nil, ErrDamaged
		}
		all = append(all, some...)
	}
	return all, nil
}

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
