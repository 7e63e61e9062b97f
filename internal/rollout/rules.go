// Package rollout approves the plans of many releases in waves, and halts at the first one that does not succeed.
package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// GroupOf names what a plan has in common with the same change on other clusters: each object, its new values and its remedy.
// It leaves out namespaces, old values and the impact, which differ from cluster to cluster. A restore is in no group.
func GroupOf(rem *v1alpha1.Remediation) string {
	if rem == nil || len(rem.Status.Blockers) == 0 || !isRepair(rem) {
		return ""
	}
	parts := []string{fmt.Sprint(rem.Status.Drift, rem.Status.Blocked())}
	if rem.Status.StartsEmpty {
		parts = append(parts, "starts empty")
	}
	if rem.Status.MayOverrun {
		parts = append(parts, "may overrun")
	}
	for _, b := range rem.Status.Blockers {
		same := []any{b.Kind, b.Name, b.Remedy, b.Fields}
		for _, change := range b.Changes {
			same = append(same, change.New)
		}
		parts = append(parts, fmt.Sprintf("%q", same))
	}
	slices.Sort(parts)
	return "g" + remediate.NewID(parts...)[1:7]
}

// isRepair reports whether a plan is of a goal that many releases can share.
func isRepair(rem *v1alpha1.Remediation) bool {
	return rem.Status.Goal() == v1alpha1.GoalUpgrade || rem.Status.Goal() == v1alpha1.GoalClaims
}

// Request says which plans to approve, and how. An empty Name, Group or PlanIDs matches all.
type Request struct {
	Labels      labels.Selector
	Name, Group string
	PlanIDs     []string
	WaveSize    int
	// PastFailures approves plans even though an equal one, or one of the same earlier rollout, has gone wrong.
	PastFailures bool
}

func (r Request) selects(of *plans.Subject) bool {
	rem := of.Current()
	return of.Release != nil && of.IsOpen(rem) && isRepair(rem) && r.Labels.Matches(labels.Set(of.Release.Labels)) &&
		(r.Name == "" || r.Name == of.Key.Name) && (r.Group == "" || r.Group == GroupOf(rem))
}

// Standing is the part that a selected plan has in a rollout.
type Standing int

const (
	// ToApprove is a plan that waits for its wave.
	ToApprove Standing = iota
	// UnderWay is a plan that runs or is approved already, and so waits for no wave.
	UnderWay
	// NotListed is a plan that the request's PlanIDs leave out.
	NotListed
	// EqualFailed is a plan that is held back because one of its group has failed.
	EqualFailed
	// Halted is a plan that is held back because the earlier rollout which this one continues has gone wrong.
	Halted
	// NotApprovable is a plan that is blocked, has ended, or cannot be approved for another reason.
	NotApprovable
)

// Member is a selected release, with the JSON keys that the command line prints.
type Member struct {
	Namespace string         `json:"namespace"`
	Name      string         `json:"name"`
	PlanID    string         `json:"planID"`
	Approved  bool           `json:"approved"`
	Phase     v1alpha1.Phase `json:"phase"`
	Message   string         `json:"message"`

	Subject     *plans.Subject        `json:"-"`
	Remediation *v1alpha1.Remediation `json:"-"`
	Standing    Standing              `json:"-"`
	// HeldBy is the plan that has gone wrong, if the standing is EqualFailed or Halted.
	HeldBy *v1alpha1.Remediation `json:"-"`
	// joined is set once the Remediation names this rollout.
	joined bool
}

// IsUnderWay reports whether the plan runs, or has an approval by which it will.
func (m *Member) IsUnderWay() bool {
	return m.Phase == v1alpha1.PhaseRunning || m.awaitsStart() && policy.Approves(m.Subject.Release, m.PlanID)
}

func (m *Member) update(rem *v1alpha1.Remediation) {
	m.Remediation, m.PlanID, m.Phase, m.Message = rem, rem.Status.PlanID, rem.Status.Phase, rem.Status.Message
}

// failures are the plans that went wrong before this rollout.
type failures struct {
	byGroup map[string]*v1alpha1.Remediation
	// halt has gone wrong in an earlier rollout that a member is part of.
	halt *v1alpha1.Remediation
}

// failuresAmong also looks at releases that are not selected, so that a script which tries again does not break one more cluster each time.
func failuresAmong(all []*plans.Subject, members []*Member) failures {
	found, continued := failures{byGroup: map[string]*v1alpha1.Remediation{}}, map[string]bool{}
	for _, m := range members {
		continued[m.Remediation.Spec.Rollout] = m.Remediation.Spec.Rollout != ""
	}
	for _, of := range all {
		for _, rem := range of.Remediations {
			failed := rem.Status.Phase == v1alpha1.PhaseFailed
			if failed && of.Release != nil && of.IsOpen(rem) {
				found.byGroup[GroupOf(rem)] = rem
			}
			if continued[rem.Spec.Rollout] && policy.HaltsRollout(rem) && (found.halt == nil || failed) {
				found.halt = rem
			}
		}
	}
	return found
}

// standingOf also returns the plan that holds the member back, if one does.
func (r Request) standingOf(m *Member, earlier failures) (Standing, *v1alpha1.Remediation) {
	waits, runs := m.awaitsStart(), m.Phase == v1alpha1.PhaseRunning
	canBeHeld := !r.PastFailures && (waits || runs) && !policy.IsStuck(m.Remediation)
	switch equal := earlier.byGroup[GroupOf(m.Remediation)]; {
	case len(r.PlanIDs) > 0 && !slices.Contains(r.PlanIDs, m.PlanID):
		return NotListed, nil
	case canBeHeld && equal != nil:
		return EqualFailed, equal
	case canBeHeld && earlier.halt != nil:
		return Halted, earlier.halt
	case !runs && (!waits || plans.WhyNotApprove(plans.Approval{Subject: m.Subject}) != nil):
		return NotApprovable, nil
	case m.IsUnderWay():
		return UnderWay, nil
	}
	return ToApprove, nil
}

// Rollout is the order in which the selected plans are approved.
type Rollout struct {
	Members []*Member `json:"releases"`
	// Waves begin with the plans that are under way. Unless one of those may go on, a single plan then goes first as a trial.
	Waves [][]*Member `json:"-"`
	// Skipped is the outcome of the first plan that is held back or cannot be approved, or nil.
	Skipped error `json:"-"`
	// id is that of the earlier rollout which this one continues, if any, so that its plans still hold each other back.
	id string
}

// New selects plans among all the releases, and puts them into waves. It makes no request.
func New(all []*plans.Subject, request Request) *Rollout {
	r := &Rollout{}
	for _, of := range all {
		if request.selects(of) {
			m := &Member{Namespace: of.Key.Namespace, Name: of.Key.Name, Subject: of}
			m.update(of.Current())
			r.Members = append(r.Members, m)
		}
	}
	var first, waiting []*Member
	earlier := failuresAmong(all, r.Members)
	for _, m := range r.Members {
		m.Standing, m.HeldBy = request.standingOf(m, earlier)
		switch {
		case m.Standing == ToApprove:
			waiting = append(waiting, m)
		// A plan that is held back goes into the first wave to lose the approval that it has.
		case m.Standing == UnderWay, m.HeldBy != nil && m.IsUnderWay():
			first = append(first, m)
		}
		if m.HeldBy != nil || m.Standing == NotApprovable {
			r.Skipped = cmp.Or(r.Skipped, plans.OutcomeOf(cmp.Or(m.HeldBy, m.Remediation)))
		}
	}
	if len(first) > 0 {
		r.Waves = append(r.Waves, first)
	}
	if len(waiting) > 0 && !slices.ContainsFunc(first, func(m *Member) bool { return m.HeldBy == nil }) {
		r.Waves, waiting = append(r.Waves, waiting[:1]), waiting[1:]
	}
	r.Waves = slices.AppendSeq(r.Waves, slices.Chunk(waiting, request.WaveSize))
	if len(r.Waves) > 0 && !request.PastFailures {
		for _, m := range r.Waves[0] {
			if m.HeldBy == nil {
				r.id = cmp.Or(r.id, m.Remediation.Spec.Rollout)
			}
		}
	}
	return r
}

// awaitsStart also holds for a plan that a commit has overtaken, since that may go on.
func (m *Member) awaitsStart() bool {
	return m.Phase == v1alpha1.PhaseAwaitingApproval || m.Remediation != nil && policy.IsSetAside(m.Remediation)
}

// Event is something that has happened to a member.
type Event int

const (
	// Approved means that the rollout has written the plan's approval.
	Approved Event = iota + 1
	// NotJoined means that the Remediation does not name the rollout, so the controller cannot hold the plan back.
	NotJoined
	// Waits means that the plan has a new reason to wait.
	Waits
	// Succeeded means that the plan has ended well.
	Succeeded
	// WentWrong means that the plan is stuck or blocked, or has ended without success.
	WentWrong
	// Deleted means that the Remediation is gone.
	Deleted
	// Dropped means that the controller has taken the plan out of the rollout.
	Dropped
	// Withdrawn means that the rollout has taken the plan's approval back.
	Withdrawn
	// NotWithdrawn means that the approval could not be taken back.
	NotWithdrawn
	// StillAllowed means that the plan has consent which is not the rollout's to take back.
	StillAllowed
)

// judge returns what an update means for a member, or 0 for nothing new. An error halts the rollout.
func judge(m *Member, update plans.Update) (Event, error) {
	switch rem := update.Remediation; {
	case errors.Is(update.Err, plans.ErrDeleted):
		return Deleted, plans.Aborted
	case update.EndsWatch():
		return 0, update.Err
	case rem == nil:
	case rem.Status.Phase == v1alpha1.PhaseSucceeded:
		return Succeeded, nil
	case plans.HasEnded(rem) || policy.IsStuck(rem):
		return WentWrong, plans.OutcomeOf(rem)
	case m.joined && rem.Spec.Rollout == "" && rem.Status.Phase == v1alpha1.PhaseAwaitingApproval:
		return Dropped, plans.Failed
	case rem.Status.Message != m.Message && policy.IsWaiting(rem):
		return Waits, nil
	}
	return 0, nil
}
