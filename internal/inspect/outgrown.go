package inspect

import (
	"context"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// Outgrown makes a waiting plan again, and returns the new plan if it would disrupt more and so has another ID. It
// returns nil unless the caller can see all that the controller has seen, and finds the same change.
func (i *Inspector) Outgrown(ctx context.Context, hr *helmv2.HelmRelease, rem *v1alpha1.Remediation) (*v1alpha1.Plan, error) {
	stored := &rem.Status.Plan
	goal := policy.GoalOf(stored)
	if !goal.IsWorthPlanning(hr) {
		return nil, nil
	}
	s, err := i.Site(ctx, hr)
	if err != nil {
		return nil, err
	}
	plan, err := goal.Planner(hr).Plan(ctx, s.requestForController())
	if err != nil {
		return nil, s.secrets(ctx).Error(err)
	}
	subject, err := i.Subject(ctx, hr)
	plan = subject.Choose(plan)
	if err != nil || plan == nil || plan.Summary.Blocked() || plan.Unsure != nil || !subject.IsForChange(stored.PlanID, plan) {
		return nil, err
	}
	plan, err = s.publish(ctx, plan, nil)
	if err != nil || plan.Summary.PlanID == stored.PlanID || !slices.Equal(plan.Summary.Unchecked, stored.Unchecked) {
		return nil, err
	}
	return &plan.Summary, nil
}
