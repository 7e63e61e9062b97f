package policy

import (
	"fmt"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
)

// RetryRequest returns the ID of the plan that somebody wants tried again, or "". A request from Git is ignored, because
// Flux would put it back each time that the controller has answered it.
func RetryRequest(hr *helmv2.HelmRelease) string {
	if hr == nil || hr.Annotations[v1alpha1.RetryAnnotation] == "" || flux.SetInGit(hr, "metadata", "annotations", v1alpha1.RetryAnnotation) {
		return ""
	}
	return normalised(hr.Annotations[v1alpha1.RetryAnnotation])
}

// RetryCommand returns the command that permits another attempt after a plan.
func RetryCommand(rem *v1alpha1.Remediation) string {
	return fmt.Sprintf("helm-remediator retry %s -n %s", rem.Spec.Release, rem.Namespace)
}

// Failures returns the plans for a goal that keep the release from another attempt, in the order in which they ended.
func (s Subject) Failures(goal v1alpha1.Goal) []*v1alpha1.Remediation {
	failures := slices.DeleteFunc(slices.Clone(s.Remediations), func(rem *v1alpha1.Remediation) bool {
		return !s.BlocksStandingConsent(rem) || rem.Status.Goal() != goal
	})
	slices.SortStableFunc(failures, func(a, b *v1alpha1.Remediation) int {
		if a.Status.FinishedAt == nil || b.Status.FinishedAt == nil {
			return 0
		}
		return a.Status.FinishedAt.Compare(b.Status.FinishedAt.Time)
	})
	return failures
}

// FailuresUpTo returns the Failures that a request to retry a plan covers. Its author has seen no later one, and none for another goal.
func (s Subject) FailuresUpTo(planID string) []*v1alpha1.Remediation {
	i := slices.IndexFunc(s.Remediations, func(rem *v1alpha1.Remediation) bool { return rem.Status.PlanID == planID })
	if i < 0 {
		return nil
	}
	failures := s.Failures(s.Remediations[i].Status.Goal())
	return failures[:1+slices.IndexFunc(failures, func(rem *v1alpha1.Remediation) bool { return rem.Status.PlanID == planID })]
}

// Repeats reports whether a plan is for the same change as an earlier one, and would disrupt no more.
func (s Subject) Repeats(next, earlier *v1alpha1.Remediation) bool {
	now, then := scopeOf(next), scopeOf(earlier)
	return now != nil && then != nil && (now.Change == then.Change || now.Change == s.freshID(then.Change)) && covers(then, now)
}
