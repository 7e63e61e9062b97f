// Package remedy defines what a remedy is. The packages below it implement the remedies.
package remedy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/moverpod"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Remedy is one way of getting an object out of a goal's way. Every remedy has a Name, Explain and Plan.
// It comes by its blockers through any of Kinds, Examine, Detect and Locate. Only its steps change the cluster.
type Remedy struct {
	// Name is the word by which users allow the remedy.
	Name v1alpha1.Remedy
	// NeedsApproval keeps Name out of the words of standing consent, so that only an approval starts the remedy.
	NeedsApproval bool

	// Kinds lists the fields whose refusal the remedy cures.
	Kinds []Kind
	// Examine is offered each refused update that no row of the table describes.
	// It returns a blocker if it accounts for the whole refusal, and otherwise nil.
	Examine func(context.Context, *Draft, Refused) (*Blocker, error)
	// Detect finds the blockers of an upgrade that no dry run of an update would show.
	Detect func(context.Context, *Draft) (Findings, error)
	// Suspects reports whether a failure's message is reason enough to run Detect.
	// It is nil if the message would lead to a look at the cluster anyway.
	Suspects func(failure string) bool
	// Locate returns the blocker for an object that a user or a cause has named, where nothing is refused.
	Locate func(context.Context, *Draft, client.ObjectKey) (*Blocker, error)

	// Explain says what error text alone tells about a refusal.
	Explain func(message.Refusal) Explanation
	// Plan adds a blocker's repair to the draft, and returns its impact. If the remedy would not work,
	// Plan says why and what to change, in an error from step.Failf or in the blocker's Advice.
	Plan func(context.Context, *Draft, *Blocker) (string, error)
	// Steps returns the steps for work that Plan has frozen, in this version or an earlier one. It is nil if Plan adds no work.
	Steps func(work json.RawMessage, setup Setup) ([]step.Step, error)
}

// Findings are what a remedy's Detect has found. With an error, only the Problems count.
type Findings struct {
	Blockers []*Blocker
	// Problems describe what is in the way and has no remedy, and say what to change.
	Problems []string
	// Unchecked says what a preview could not look at.
	Unchecked []string
	// Unrelated is set if the upgrade has failed for a reason that no repair would change.
	Unrelated bool
}

// Problemf adds a problem.
func (f *Findings) Problemf(format string, args ...any) {
	f.Problems = append(f.Problems, fmt.Sprintf(format, args...))
}

// Refused is an update that the server has refused in a dry run, although it would create the same object.
type Refused struct {
	release.Object
	Live *kube.Object
	// Paths are those that the server has named.
	Paths []string
}

// Explanation describes a remedy for one refusal.
type Explanation struct {
	// Does says what the remedy does, and what it costs.
	Does string
	// Obstacle says why it would not work here.
	Obstacle string
	// Cause names what has led to the refusal, if that would make it happen again.
	Cause string
	// CoversFaults is set if that cause also explains the other fields that the server has called invalid.
	CoversFaults bool
}

// TurnOffForce is the advice for a field that is blanked because the update replaces the whole object.
const TurnOffForce = "Turn off force (spec.upgrade.force in a HelmRelease, --force or --force-replace in Helm, Replace=true in Argo CD)"

// AllKindsOptIn is the advice for a kind that a default installation has no rights to.
const AllKindsOptIn = "Rights to further kinds are opt-in (the all-kinds component)."

// HookAdvice says how to keep an old hook from being in the way again.
const HookAdvice = "Give it the annotation helm.sh/hook-delete-policy: before-hook-creation, so that Helm deletes the old one first."

// Setup is what steps are made with, besides their frozen work.
type Setup struct {
	Notes *step.Notes
	Mover moverpod.Settings
}

// ErrDamaged is returned for frozen work that no version would have written. That can happen because others can write where it is stored.
var ErrDamaged = errors.New("the stored plan holds a change that no remedy makes")

// EachItem returns the steps for frozen work that is a list. The function steps returns nil for an item that is damaged.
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

// EachChange is EachItem for a list of changes, each of which takes one step.
func EachChange(work json.RawMessage, stepFor func(*replace.Change) step.Step) ([]step.Step, error) {
	return EachItem(work, func(change *replace.Change) []step.Step {
		if Incomplete(change) {
			return nil
		}
		return []step.Step{stepFor(change)}
	})
}

// Incomplete reports whether a stored change lacks what every step relies on.
func Incomplete(change *replace.Change) bool { return change == nil || change.Target == nil }
