package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// announce tells what blocks the release, and what would be done, unless the stored status shows that it has been told.
func (j *journal) announce(ctx context.Context) {
	plan := &j.rem.Status.Plan
	if equality.Semantic.DeepEqual(plan, &j.stored.Plan) {
		return
	}
	for _, b := range plan.Blockers {
		if plan.Restore == "" {
			j.alarm(ctx, v1alpha1.ReasonBlockerFound, "%s", describeBlocker(b))
		}
	}
	for _, outage := range plan.Outages {
		j.alarm(ctx, v1alpha1.ReasonOutage, "%s", outage)
	}
	if !plan.Blocked() {
		text := fmt.Sprintf("Plan %s is ready: %s.", plan.PlanID, strings.ReplaceAll(plan.Remedies, ",", ", "))
		text = kube.Sentences(kube.Shorten(strings.Join(plan.Warnings, " "), 500), text)
		if len(plan.Unchecked) > 0 {
			text += fmt.Sprintf(" Objects that we may not read, and have not checked: %d.", len(plan.Unchecked))
		}
		if plan.Restore != "" {
			text = kube.Sentences(text, plan.Blockers[0].String()+":", plan.Blockers[0].Impact)
		}
		key, waits := text, j.MayStart(j.rem, j.Clock.Now()).NeedsApproval()
		if j.DiagnoseOnly {
			text, waits = text+" "+diagnosesOnly, true
		} else if waits {
			text += " To approve it: " + policy.ApproveCommand(j.Release, plan.PlanID)
		}
		j.Event(ctx, key, typeFor(waits), v1alpha1.ReasonPlanReady, text)
		return
	}
	obstacles := slices.Concat(plan.Deletions, plan.Problems)
	if len(obstacles) == 0 {
		obstacles = []string{firstObstacle(plan)}
	}
	for _, obstacle := range obstacles {
		j.alarm(ctx, v1alpha1.ReasonPlanBlocked, "Plan %s is blocked, and nothing is touched. %s", plan.PlanID, obstacle)
	}
}

func describeBlocker(b v1alpha1.Blocker) string {
	what := b.Fields
	if len(b.Changes) > 0 {
		what = nil
		for _, change := range b.Changes {
			what = append(what, fmt.Sprintf("%s from %s to %s", change.Field, change.Old, change.New))
		}
	}
	text := fmt.Sprintf("%s cannot change %s.", b, strings.Join(what, "; "))
	if len(what) == 0 {
		text = b.String() + " is in the way."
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
