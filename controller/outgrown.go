package controller

import (
	"context"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Outgrown makes a waiting plan again, and returns it if it would now do more, so that it has another ID.
// It returns nil unless the caller has seen all that the controller has, and has come to the same change.
func (i *Inspector) Outgrown(ctx context.Context, hr *helmv2.HelmRelease, rem *v1alpha1.Remediation) (*v1alpha1.Plan, error) {
	stored := &rem.Status
	if stored.Restore == "" && (!flux.IsRefused(hr) || !remediate.Suspicious(flux.Failure(hr))) {
		return nil, nil
	}
	s, err := i.Site(ctx, hr)
	if err != nil {
		return nil, err
	}
	var change string
	plan, err := s.plan(ctx, func(request remediate.Request) (plan *remediate.Plan, err error) {
		if request.OtherIdentity = true; stored.Restore != "" {
			plan, err = remediate.Restore{Backup: stored.Restore}.Plan(ctx, request)
		} else {
			plan, err = remediate.Upgrade{Failure: flux.Failure(hr)}.Plan(ctx, request)
		}
		if plan != nil {
			change = plan.Summary.PlanID
		}
		return plan, err
	})
	if err != nil || change == "" || plan.Summary.PlanID == stored.PlanID || plan.Summary.Blocked() || plan.Unsure != nil ||
		!slices.Equal(plan.Summary.Unchecked, stored.Unchecked) {
		return nil, err
	}
	// A plan that does nothing outgrows none, so it has the stored ID unless other settings have led to another change.
	idle, err := s.plan(ctx, func(remediate.Request) (*remediate.Plan, error) {
		return &remediate.Plan{Summary: v1alpha1.Plan{PlanID: change}}, nil
	})
	if err != nil || idle.Summary.PlanID != stored.PlanID {
		return nil, err
	}
	return &plan.Summary, nil
}
