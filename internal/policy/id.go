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

// Identify returns the ID that a new diagnosis has among the release's plans, and what that ID stands for.
// The diagnosis keeps the ID of a plan that was shown for the same change, unless it would do more than that one.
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
		case rem.Status.Phase != v1alpha1.PhaseSuperseded:
			return rem.Status.PlanID, shown
		case superseded == nil:
			superseded = rem
		}
	}
	switch {
	case superseded != nil:
		return superseded.Status.PlanID, scopeOf(superseded)
	// An approval that was given ahead of the failure has no record to compare with, and others' workloads come and go unseen.
	case outgrown || plan.StopsOthers:
		return s.freshID(remediate.NewID(append([]string{scope.Change}, scope.Disruptions...)...)), scope
	case plan.Summary.Blocked():
		return scope.Change, nil
	}
	return scope.Change, scope
}

// scopeOf returns what a plan has shown that it would do, or nil. Earlier versions recorded only the steps.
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

// covers takes the steps of format 1, which have no IDs, to cover any.
func covers(shown, wanted *v1alpha1.Scope) bool {
	return slices.Contains(shown.Disruptions, "") ||
		!slices.ContainsFunc(wanted.Disruptions, func(id string) bool { return !slices.Contains(shown.Disruptions, id) })
}

// freshID moves an ID past those that have had their run, so that meeting the same change again is a new plan.
// A plan that has ended badly keeps its ID while its Remediation stands for the failure.
func (s Subject) freshID(id string) string {
	spent := spentOn(s.Release)
	for range len(s.Remediations) + len(spent) {
		i := slices.IndexFunc(s.Remediations, func(rem *v1alpha1.Remediation) bool {
			return rem.Status.PlanID == id && (rem.Status.Phase != v1alpha1.PhaseSuperseded || HasLapsed(rem))
		})
		k := slices.IndexFunc(spent, func(entry spentID) bool { return entry.id == id })
		switch {
		case i >= 0 && !s.Remediations[i].Status.ReleaseRecovered, i < 0 && k < 0:
			return id
		case k >= 0:
			id = spent[k].next
		default:
			id = successorOf(s.Remediations[i])
		}
	}
	return id
}

func successorOf(rem *v1alpha1.Remediation) string {
	return remediate.NewID(rem.Status.PlanID, string(rem.UID))
}

// spentID is a plan ID whose approval has been used, with the ID that the same change gets next.
type spentID struct{ id, next string }

// maxSpent bounds the annotation. An ID that the release still approves is never dropped from it.
const maxSpent = 200

func spentOn(hr *helmv2.HelmRelease) (spent []spentID) {
	if hr == nil {
		return nil
	}
	for entry := range strings.SplitSeq(hr.Annotations[v1alpha1.SpentAnnotation], ",") {
		if id, next, ok := strings.Cut(entry, ":"); ok && planID.MatchString(next) {
			spent = append(spent, spentID{id, next})
		}
	}
	return spent
}

var planID = regexp.MustCompile(`^[0-9a-f]{12}$`)

// Spend records on a release that the approvals of its ended plans are used up. Git may keep an approval or bring it back,
// and a Remediation does not last.
func Spend(hr *helmv2.HelmRelease, remediations []*v1alpha1.Remediation) {
	spend(hr, remediations, func(phase v1alpha1.Phase) bool { return phase.Finished() && phase != v1alpha1.PhaseSuperseded })
}

// SpendNow does so for a plan whose hold is about to be lifted, or whose approval has lapsed and whose record is about to go.
func SpendNow(hr *helmv2.HelmRelease, rem *v1alpha1.Remediation) {
	spend(hr, []*v1alpha1.Remediation{rem}, func(v1alpha1.Phase) bool { return true })
}

// HasLapsed reports whether a plan was approved, and its release then recovered without it. The approval was for that failure alone.
func HasLapsed(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase == v1alpha1.PhaseSuperseded && rem.Status.ReleaseRecovered
}

func spend(hr *helmv2.HelmRelease, remediations []*v1alpha1.Remediation, counts func(v1alpha1.Phase) bool) {
	spent, changed := spentOn(hr), false
	for _, rem := range remediations {
		status := &rem.Status
		// An approval may have been withdrawn. A status alone proves nothing, unless our hold bears it out or an earlier version wrote it.
		approved := Approves(hr, status.PlanID) || HasLapsed(rem) || status.Approval != nil && status.Approval.Annotation != v1alpha1.AllowAnnotation &&
			(flux.Holder(hr) == rem.Name || status.Installation == nil)
		if approved && counts(status.Phase) && status.ReleaseUID == hr.UID &&
			!slices.ContainsFunc(spent, func(entry spentID) bool { return entry.id == status.PlanID }) {
			spent, changed = append(spent, spentID{status.PlanID, successorOf(rem)}), true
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
