package policy

import (
	"fmt"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/runtime/conditions"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// KeepsClaims reports whether a StatefulSet's existing claims are to stay as they are. A word that is not understood keeps them too.
func KeepsClaims(hr *helmv2.HelmRelease) bool {
	value, set := hr.Annotations[v1alpha1.StatefulSetClaimsAnnotation]
	return set && normalised(value) != v1alpha1.ClaimsExpand && !MigratesClaims(hr)
}

// MayLag reports whether there is a reason to look for lagging claims: the release asks for that, or a plan has recreated one of its
// StatefulSets. Other releases are never looked at, so that a healthy fleet costs no request. The same look finds the moves to arm.
func (s Subject) MayLag() bool {
	if AsksForMoves(s.Release) || slices.ContainsFunc(s.Remediations, isUnrecoveredMove) {
		return true
	}
	if KeepsClaims(s.Release) {
		return false
	}
	_, asks := s.Release.Annotations[v1alpha1.StatefulSetClaimsAnnotation]
	return asks || allowsExpansion(s.Release) || slices.ContainsFunc(s.Remediations, func(rem *v1alpha1.Remediation) bool {
		return rem.Status.LaggingClaims || Uses(&rem.Status.Plan, v1alpha1.OrphanStatefulSet)
	})
}

func allowsExpansion(hr *helmv2.HelmRelease) bool {
	grants, _ := parseAllow(hr.Annotations[v1alpha1.AllowAnnotation])
	return slices.ContainsFunc(grants, func(g grant) bool { return g.remedy == v1alpha1.ExpandPVC })
}

// WantsClaims reports whether the release's claims are to be looked at now.
func (s Subject) WantsClaims() bool { return s.MayLag() && Claims{}.Unwanted(s.Release) == "" }

// IsBackground reports whether a plan is for a release that works without it. Such a plan waits without raising an alarm, and gives
// way to any other. That its release is Ready does not make up for its failure.
func IsBackground(plan *v1alpha1.Plan) bool { return plan.Goal() == v1alpha1.GoalClaims }

// Holds reports whether a plan suspends its release. Helm never writes a StatefulSet's claims, so growing them needs no hold.
func Holds(plan *v1alpha1.Plan) bool {
	return !IsBackground(plan) || plan.Remedies != string(v1alpha1.ExpandPVC)
}

// Choose returns the plan to offer: the one that was made, or its Lesser, which leaves the claims to a later plan. The Lesser is for
// a release whose consent covers no more than that, and for claims that cannot grow now. It must come before Identify.
func (s Subject) Choose(plan *remediate.Plan) *remediate.Plan {
	if plan == nil || plan.Lesser == nil {
		return plan
	}
	full, lesser := plan.Summary, plan.Lesser.Summary
	full.PlanID, _ = s.Identify(plan)
	lesser.PlanID, _ = s.Identify(plan.Lesser)
	approved, blocked := Approves(s.Release, full.PlanID), full.Blocked() && plan.Unsure == nil
	switch {
	case approved && blocked && !lesser.Blocked():
		// A plan that does less than was approved keeps its ID.
		less := *plan.Lesser
		less.Summary.PlanID = plan.Summary.PlanID
		return &less
	case approved:
		return plan
	case blocked, Approves(s.Release, lesser.PlanID), ConsentTo(s.Release, &full) == "" && ConsentTo(s.Release, &lesser) != "":
		return plan.Lesser
	}
	return plan
}

// Claims is the goal of making the claims of a deployed release's StatefulSets follow their templates, and of arming the moves of claims.
type Claims struct{}

func (Claims) String() string { return "make the claims follow their template" }

// EmptyPlan implements Goal.
func (Claims) EmptyPlan() v1alpha1.Plan { return v1alpha1.Plan{LaggingClaims: true} }

// IsRequested is false, because standing consent covers this goal.
func (Claims) IsRequested() bool { return false }

// RetriesUpgrade implements Goal.
func (Claims) RetriesUpgrade() bool { return false }

// IsWorthPlanning rules out a release whose inventory has no StatefulSet. Older versions of Flux keep no inventory.
func (Claims) IsWorthPlanning(hr *helmv2.HelmRelease) bool {
	return AsksForMoves(hr) || hr.Status.Inventory == nil || slices.ContainsFunc(hr.Status.Inventory.Entries, func(entry helmv2.ResourceRef) bool {
		return strings.HasSuffix(entry.ID, "_apps_"+kube.StatefulSets.Kind)
	})
}

// Planner implements Goal.
func (Claims) Planner(*helmv2.HelmRelease) remediate.Goal { return remediate.Claims{} }

// Key includes the annotations that ask for a look, so that setting one has the claims looked at again.
func (Claims) Key(hr *helmv2.HelmRelease) string {
	return fmt.Sprint(v1alpha1.GoalClaims, hr.Annotations[v1alpha1.StatefulSetClaimsAnnotation], hr.Annotations[v1alpha1.AllowAnnotation], OpenMoves(hr))
}

// Unwanted gives way to every other goal. It also rules out a release that Flux would attempt again after a hold.
func (Claims) Unwanted(hr *helmv2.HelmRelease) string {
	switch {
	case KeepsClaims(hr) && !AsksForMoves(hr):
		return "the annotation " + v1alpha1.StatefulSetClaimsAnnotation + " now keeps the claims"
	case WantedGoal(hr) != nil:
		return "a repair or a restore goes first"
	case !conditions.IsTrue(hr, helmv2.ReleasedCondition) || flux.RetriesOnResume(hr):
		return "the release has failed"
	}
	return ""
}

// NotCurrent makes the plan wait until the release is Ready, since an upgrade that is under way may change the templates.
func (Claims) NotCurrent(hr *helmv2.HelmRelease) string {
	if why := flux.NotCurrent(hr); why != "" || flux.IsReady(hr) {
		return why
	}
	return "the release is not Ready"
}

// RulesOut is always false, because no request names a plan.
func (Claims) RulesOut(*helmv2.HelmRelease, *v1alpha1.Plan) bool { return false }

// IsRevoked is always false. Interruption asks Unwanted instead, which says why.
func (Claims) IsRevoked(*helmv2.HelmRelease) bool { return false }

// Outcome is known at once, since the claims do not depend on Flux.
func (Claims) Outcome(_ *helmv2.HelmRelease, status *v1alpha1.RemediationStatus) string {
	var names []string
	for _, b := range status.Blockers {
		names = append(names, b.Name)
	}
	if status.MovesClaims && remediate.Arms(&status.Plan) {
		return "the upgrade may be merged, since the moves of these claims are armed: " + kube.Shorten(strings.Join(names, ", "), 250)
	}
	if status.MovesClaims {
		return "the data of these claims is under their new names: " + kube.Shorten(strings.Join(names, ", "), 250)
	}
	return "these claims were changed to follow their template: " + kube.Shorten(strings.Join(names, ", "), 250)
}

// CloseRequest does nothing, because the annotation that asks for a migration is a lasting setting.
func (Claims) CloseRequest(*helmv2.HelmRelease, string, v1alpha1.Phase) {}

// DropRequest does nothing, for the same reason.
func (Claims) DropRequest(*helmv2.HelmRelease) {}

// backgroundMark ends the value of the annotation aborted if that is about a background plan.
const backgroundMark = " " + string(v1alpha1.GoalClaims)

// AbortMarkFor returns the value of the annotation aborted for a plan.
func AbortMarkFor(plan *v1alpha1.Plan) string {
	if IsBackground(plan) {
		return plan.PlanID + backgroundMark
	}
	return plan.PlanID
}

// HasBackgroundAbortMark reports whether the annotation aborted is about a background plan.
// It then holds back only such plans, and stays although the release is Ready.
func HasBackgroundAbortMark(hr *helmv2.HelmRelease) bool {
	return strings.HasSuffix(hr.Annotations[v1alpha1.AbortedAnnotation], backgroundMark)
}

// HasAbortMarkFor reports whether the annotation aborted holds a plan back.
func HasAbortMarkFor(hr *helmv2.HelmRelease, plan *v1alpha1.Plan) bool {
	return hr.Annotations[v1alpha1.AbortedAnnotation] != "" && (IsBackground(plan) || !HasBackgroundAbortMark(hr))
}

// repetition keeps standing consent from starting a claim's change that an earlier plan has had. If that plan has failed or was aborted,
// its release may be Ready all the same. If it has succeeded, something changes the claim back, and would have it migrated for ever.
func repetition(c candidate) string {
	plan := &c.rem.Status.Plan
	if c.consent != v1alpha1.AllowAnnotation || !plan.LaggingClaims {
		return ""
	}
	for _, earlier := range c.Remediations {
		if phase := earlier.Status.Phase; !phase.Finished() || phase == v1alpha1.PhaseSuperseded || earlier.Status.Retried {
			continue
		}
		for _, b := range plan.Blockers {
			if slices.ContainsFunc(earlier.Status.Blockers, func(then v1alpha1.Blocker) bool { return then.String() == b.String() && sharesTarget(then, b) }) {
				return fmt.Sprintf("Remediation %s had the same change of %s, and ended as %s. To approve this plan: %s",
					earlier.Name, b, earlier.Status.Phase, ApproveCommand(c.Release, plan.PlanID))
			}
		}
	}
	return ""
}

// unprompted keeps consent to migrate-pvc from changing the claims of a Ready release, unless a repair has said that it would.
// Earlier versions, which counted no rounds, used that consent only in a stall.
func unprompted(c candidate) string {
	plan := &c.rem.Status.Plan
	if c.consent != v1alpha1.AllowAnnotation || !plan.LaggingClaims || !Uses(plan, v1alpha1.MigratePVC) && allowsExpansion(c.Release) ||
		slices.ContainsFunc(c.Remediations, func(rem *v1alpha1.Remediation) bool {
			return Uses(&rem.Status.Plan, v1alpha1.OrphanStatefulSet) && rem.Status.Run != nil && rem.Status.Run.Round > 0
		}) {
		return ""
	}
	return fmt.Sprintf("no recent repair has left these claims behind, so standing consent to %s does not cover them. To approve the plan: %s",
		v1alpha1.MigratePVC, ApproveCommand(c.Release, plan.PlanID))
}

func sharesTarget(a, b v1alpha1.Blocker) bool {
	return slices.ContainsFunc(a.Changes, func(one v1alpha1.Change) bool {
		return slices.ContainsFunc(b.Changes, func(other v1alpha1.Change) bool { return one.Field == other.Field && one.New == other.New })
	})
}
