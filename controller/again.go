package controller

import (
	"context"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// againStage answers a person's request for another attempt.
type againStage struct {
	pass    *pass.Pass
	records *record.Store
	planner planner
}

// permit takes the failures that the request covers out of the way, and has the next plan made afresh.
func (s againStage) permit(ctx context.Context) error {
	p, planID := s.pass, policy.RetryRequest(s.pass.Release)
	if planID == "" || p.DiagnoseOnly {
		return nil
	}
	s.planner.forget()
	author := policy.Author(*policy.ApprovalBy(p.Release, v1alpha1.RetryAnnotation, p.Clock.Now()))
	for _, rem := range p.FailuresUpTo(planID) {
		r := s.records.Open(rem)
		r.Emit(ctx, event.Normal(v1alpha1.ReasonAttemptPermitted, "Plan %s %s, and %s permits another attempt: %q, %s",
			r.Status.PlanID, r.Ending(), v1alpha1.RetryAnnotation, planID, author).For("again"))
		r.Status.Retried = true
		if err := r.Save(ctx); err != nil {
			return err
		}
	}
	return nil
}

// close removes the request once the release has been looked at, which tells the command line that the answer is there.
func (s againStage) close(ctx context.Context) error {
	p := s.pass
	if policy.RetryRequest(p.Release) == "" {
		return nil
	}
	if p.Running() == nil && (policy.WantedGoal(p.Release) != nil || p.WantsClaims()) && !s.planner.hasLooked() {
		return nil
	}
	return p.PatchRelease(ctx, func(hr *helmv2.HelmRelease) { delete(hr.Annotations, v1alpha1.RetryAnnotation) })
}
