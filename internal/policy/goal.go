package policy

import (
	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Goal is what a plan is for. All plans go through the same stages, which ask the goal wherever the kinds differ.
type Goal interface {
	// String names the goal in messages, where it follows the words "the request to".
	String() string
	// EmptyPlan returns an empty plan for this goal.
	EmptyPlan() v1alpha1.Plan
	// IsRequested reports whether a person asks for the goal with an annotation. Standing consent never covers such a goal.
	IsRequested() bool
	// RetriesUpgrade reports whether a plan for the goal ends by asking Flux to retry a failed upgrade.
	RetriesUpgrade() bool

	// IsWorthPlanning reports whether the release could get a plan for this goal. It does not call the API server.
	IsWorthPlanning(*helmv2.HelmRelease) bool
	// Planner returns the remediate.Goal that makes and confirms the plan.
	Planner(*helmv2.HelmRelease) remediate.Goal
	// Key changes whenever the goal needs a new plan although the release's failure is the same.
	Key(*helmv2.HelmRelease) string

	// Unwanted says why the release no longer needs such a plan, or returns "".
	Unwanted(*helmv2.HelmRelease) string
	// NotCurrent says why the plan has to wait for Flux before it starts, or returns "".
	NotCurrent(*helmv2.HelmRelease) string
	// RulesOut reports whether the person's request is limited to a different plan.
	RulesOut(*helmv2.HelmRelease, *v1alpha1.Plan) bool
	// IsRevoked reports whether the request behind a running plan has been taken back.
	IsRevoked(*helmv2.HelmRelease) bool

	// Outcome says what the plan has achieved after its hold is lifted. It returns "" until that is known.
	Outcome(*helmv2.HelmRelease, *v1alpha1.RemediationStatus) string
	// CloseRequest removes the person's request from the release when its plan ends in the given phase.
	CloseRequest(hr *helmv2.HelmRelease, planID string, phase v1alpha1.Phase)
	// DropRequest removes the person's request from the release when no plan will run for it.
	DropRequest(*helmv2.HelmRelease)
}

// GoalOf returns what a plan was made for.
func GoalOf(plan *v1alpha1.Plan) Goal {
	if plan.Goal() == v1alpha1.GoalRestore {
		return Restore{Backup: plan.Restore}
	}
	if plan.Goal() == v1alpha1.GoalClaims {
		return Claims{}
	}
	return Upgrade{}
}

// WantedGoal returns what a release needs a plan for, or nil. A person's request comes before a failure.
// Only if there is neither does Subject.WantsClaims count.
func WantedGoal(hr *helmv2.HelmRelease) Goal {
	for _, goal := range []Goal{Restore{Backup: RestoreRequest(hr)}, Upgrade{}} {
		if goal.Unwanted(hr) == "" {
			return goal
		}
	}
	return nil
}
