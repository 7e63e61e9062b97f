package policy

import (
	"regexp"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Identify returns the ID for a newly made plan, and the scope that an approval of this ID covers. The plan keeps the
// ID of an earlier plan for the same change, unless it would disrupt more than that one.
func (s Subject) Identify(plan *remediate.Plan) (string, *v1alpha1.Scope) {
	scope := &v1alpha1.Scope{Change: s.freshID(plan.Summary.PlanID), Disruptions: plan.Disruptions}
	var superseded *v1alpha1.Remediation
	outgrown := false
	for _, rem := range slices.Backward(s.Remediations) {
		shown := scopeOf(rem)
		switch {
		case shown == nil || shown.Change != scope.Change || s.freshID(rem.Status.PlanID) != rem.Status.PlanID:
		case !covers(shown, scope):
			outgrown = true
		case rem.Status.Phase != v1alpha1.PhaseSuperseded || IsSetAside(rem):
			return rem.Status.PlanID, shown
		case superseded == nil:
			superseded = rem
		}
	}
	switch {
	case superseded != nil:
		return superseded.Status.PlanID, scopeOf(superseded)
	// The ID includes the disruptions if the plan does more than was shown, or stops workloads from outside the chart.
	// Such workloads can appear at any time, and an approval given before the failure has no Remediation to compare
	// with.
	case outgrown || plan.StopsOthers:
		return s.freshID(remediate.NewID(append([]string{scope.Change}, scope.Disruptions...)...)), scope
	case plan.Summary.Blocked():
		return scope.Change, nil
	}
	return scope.Change, scope
}

// IsForChange reports whether a plan ID is for the same change as a newly made plan, whatever that plan would disrupt.
func (s Subject) IsForChange(planID string, plan *remediate.Plan) bool {
	// A plan without disruptions never exceeds an earlier one, so it gets the ID that its change already has.
	id, _ := s.Identify(&remediate.Plan{Summary: v1alpha1.Plan{PlanID: plan.Summary.PlanID}})
	return id == planID
}

// scopeOf returns the scope that a Remediation has shown to users, or nil. Earlier versions stored no scope, so it is
// rebuilt from their steps.
func scopeOf(rem *v1alpha1.Remediation) *v1alpha1.Scope {
	if rem.Status.Scope != nil || len(rem.Status.Steps) == 0 {
		return rem.Status.Scope
	}
	scope := &v1alpha1.Scope{Change: rem.Status.PlanID}
	for _, step := range rem.Status.Steps {
		scope.Disruptions = append(scope.Disruptions, step.ID)
	}
	return scope
}

// covers reports whether every wanted disruption has been shown. Steps stored in format 1 have no IDs, and cover everything.
func covers(shown, wanted *v1alpha1.Scope) bool {
	return slices.Contains(shown.Disruptions, "") ||
		!slices.ContainsFunc(wanted.Disruptions, func(id string) bool { return !slices.Contains(shown.Disruptions, id) })
}

// freshID skips the IDs that have been used, so that the same change needs a new approval when it comes again. A failed
// or aborted plan keeps its ID as long as its Remediation exists, its release has not recovered, and nobody has retried it.
func (s Subject) freshID(id string) string {
	spent := spentIDs(s.Release)
	for range len(s.Remediations) + len(spent) {
		i := slices.IndexFunc(s.Remediations, func(rem *v1alpha1.Remediation) bool {
			return rem.Status.PlanID == id && (rem.Status.Phase != v1alpha1.PhaseSuperseded || HasLapsed(rem))
		})
		k := slices.IndexFunc(spent, func(entry spentID) bool { return entry.id == id })
		switch {
		case i >= 0 && !s.Remediations[i].Status.ReleaseRecovered && !s.Remediations[i].Status.Retried, i < 0 && k < 0:
			return id
		case k >= 0:
			id = spent[k].next
		default:
			id = nextID(s.Remediations[i])
		}
	}
	return id
}

func nextID(rem *v1alpha1.Remediation) string {
	return remediate.NewID(rem.Status.PlanID, string(rem.UID))
}

// spentID is a plan ID whose approval has been used, with the ID that the same change gets next.
type spentID struct{ id, next string }

// maxSpent limits the entries in the spent annotation. An ID that the release still approves is never dropped.
const maxSpent = 200

func spentIDs(hr *helmv2.HelmRelease) (spent []spentID) {
	if hr == nil {
		return nil
	}
	for entry := range strings.SplitSeq(hr.Annotations[v1alpha1.SpentAnnotation], ",") {
		if id, next, ok := strings.Cut(entry, ":"); ok && planIDPattern.MatchString(next) {
			spent = append(spent, spentID{id, next})
		}
	}
	return spent
}

var planIDPattern = regexp.MustCompile(`^[0-9a-f]{12}$`)

// Spend records on a release that the approvals of its finished plans are used up. The record is needed because Git may
// keep an approval, or bring it back, after the Remediation has been deleted.
func Spend(hr *helmv2.HelmRelease, remediations []*v1alpha1.Remediation) {
	spend(hr, remediations, func(phase v1alpha1.Phase) bool { return phase.Finished() && phase != v1alpha1.PhaseSuperseded })
}

// SpendNow records that one plan's approval is used up, whatever its phase. It is called before the plan's hold is
// lifted, and before a Remediation whose approval has lapsed is deleted.
func SpendNow(hr *helmv2.HelmRelease, rem *v1alpha1.Remediation) {
	spend(hr, []*v1alpha1.Remediation{rem}, func(v1alpha1.Phase) bool { return true })
}

// HasLapsed reports whether a plan was approved, and its release then recovered without it. Such an approval must not
// apply to a later failure.
func HasLapsed(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase == v1alpha1.PhaseSuperseded && rem.Status.ReleaseRecovered
}

func spend(hr *helmv2.HelmRelease, remediations []*v1alpha1.Remediation, counts func(v1alpha1.Phase) bool) {
	spent, changed := spentIDs(hr), false
	for _, rem := range remediations {
		status := &rem.Status
		// An approval counts even if it has been removed from the release since. The status could be forged, so its
		// record of the approval is trusted only if a plan holds the release or keeps a copy for it, or if an earlier version wrote it.
		approved := Approves(hr, status.PlanID) || HasLapsed(rem) || status.Retried || status.Approval != nil && status.Approval.Annotation != v1alpha1.AllowAnnotation &&
			(flux.Holder(hr) == rem.Name || flux.KeepsCopy(hr) || status.Installation == nil)
		if approved && counts(status.Phase) && status.ReleaseUID == hr.UID &&
			!slices.ContainsFunc(spent, func(entry spentID) bool { return entry.id == status.PlanID }) {
			spent, changed = append(spent, spentID{status.PlanID, nextID(rem)}), true
		}
	}
	if !changed {
		return
	}
	var entries []string
	for i, entry := range spent {
		if i >= len(spent)-maxSpent || Approves(hr, entry.id) ||
			slices.ContainsFunc(remediations, func(rem *v1alpha1.Remediation) bool { return rem.Status.PlanID == entry.id }) {
			entries = append(entries, entry.id+":"+entry.next)
		}
	}
	metav1.SetMetaDataAnnotation(&hr.ObjectMeta, v1alpha1.SpentAnnotation, strings.Join(entries, ","))
}
