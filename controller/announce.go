package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/admission"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// announce tells what blocks the release, and what would be done, unless the stored status shows that it has been told.
func announce(ctx context.Context, r *record.Record, hr *helmv2.HelmRelease, consent admission.Decision) {
	plan := &r.Status.Plan
	if equality.Semantic.DeepEqual(plan, &r.Stored.Plan) {
		return
	}
	if !policy.GoalOf(plan).IsRequested() {
		for _, b := range plan.Blockers {
			r.Emit(ctx, event.Warning(v1alpha1.ReasonBlockerFound, "%s", describeBlocker(b, plan.LaggingClaims || b.Remedy == v1alpha1.ExpandPVC)))
		}
	}
	for _, outage := range plan.Outages {
		r.Emit(ctx, event.Warning(v1alpha1.ReasonOutage, "%s", outage))
	}
	if !plan.Blocked() {
		r.Emit(ctx, planReady(plan, hr, consent))
		return
	}
	obstacles := slices.Concat(plan.Deletions, plan.Problems)
	if len(obstacles) == 0 {
		obstacles = []string{firstObstacle(plan)}
	}
	for _, obstacle := range obstacles {
		r.Emit(ctx, event.Warning(v1alpha1.ReasonPlanBlocked, "Plan %s is blocked, and nothing is touched. %s", plan.PlanID, obstacle))
	}
}

func planReady(plan *v1alpha1.Plan, hr *helmv2.HelmRelease, consent admission.Decision) event.Event {
	text := fmt.Sprintf("Plan %s is ready: %s.", plan.PlanID, strings.ReplaceAll(plan.Remedies, ",", ", "))
	text = kube.Sentences(kube.Shorten(strings.Join(plan.Warnings, " "), 500), text)
	if len(plan.Unchecked) > 0 {
		text += fmt.Sprintf(" Objects that we may not read, and have not checked: %d.", len(plan.Unchecked))
	}
	if policy.GoalOf(plan).IsRequested() {
		// No event about a blocker has told what the plan costs.
		text = kube.Sentences(text, plan.Blockers[0].String()+":", plan.Blockers[0].Impact)
	}
	// The advice is no part of the cause, so that a change of consent does not announce the plan again.
	switch consent.Reason {
	case v1alpha1.WaitDiagnoseOnly:
		return event.Warning(v1alpha1.ReasonPlanReady, "%s %s", text, consent.Message).For(text)
	case v1alpha1.WaitNoConsent, v1alpha1.WaitEarlierAttempt:
		return event.Warning(v1alpha1.ReasonPlanReady, "%s To approve it: %s", text, policy.ApproveCommand(hr, plan.PlanID)).For(text)
	}
	return event.Normal(v1alpha1.ReasonPlanReady, "%s", text)
}

func describeBlocker(b v1alpha1.Blocker, lags bool) string {
	what := b.Fields
	if len(b.Changes) > 0 {
		what = nil
		for _, change := range b.Changes {
			what = append(what, fmt.Sprintf("%s from %s to %s", change.Field, change.Old, change.New))
		}
	}
	var text string
	switch {
	case b.Remedy == v1alpha1.MoveClaim:
		text = b.String() + " gets a new name."
	case b.Remedy == v1alpha1.RetryRelease:
		text = b.String() + " has stalled."
	case lags:
		text = fmt.Sprintf("%s lags behind its StatefulSet's template, which has changed %s.", b, strings.Join(what, "; "))
	case len(what) == 0:
		text = b.String() + " is in the way."
	default:
		text = fmt.Sprintf("%s cannot change %s.", b, strings.Join(what, "; "))
	}
	if b.Remedy == "" {
		return kube.Sentences(text, b.Cause, b.Advice)
	}
	return kube.Sentences(text, b.Cause, "Remedy: "+string(b.Remedy)+".", b.Impact)
}

func firstObstacle(plan *v1alpha1.Plan) string {
	if len(plan.Deletions) > 0 {
		return plan.Deletions[0]
	}
	for _, b := range plan.Blockers {
		if b.Remedy == "" {
			return kube.Sentences(b.String()+" has no remedy.", b.Cause, b.Advice)
		}
	}
	return plan.Problems[0]
}
