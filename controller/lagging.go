package controller

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// rest ends the plans of a release that has not failed and asks for nothing. It returns the goal Claims if its claims lag.
func (s proposeStage) rest(ctx context.Context) (policy.Goal, error) {
	p, goal := s.pass, policy.Claims{}
	var waiting *v1alpha1.Remediation
	// A Remediation has no status yet if the controller has ended right after creating it.
	if i := slices.IndexFunc(p.Remediations, func(rem *v1alpha1.Remediation) bool {
		return isWaitingInBackground(rem) || rem.Status.Phase == "" && p.WantsClaims()
	}); i >= 0 {
		waiting = p.Remediations[i]
	}
	// This comes first, so that it does not wait for a cluster that is slow to answer.
	if err := s.dismiss(ctx, waiting, "the release no longer fails"); err != nil || p.Running() != nil {
		return nil, err
	}
	why, settled := cmp.Or(goal.Unwanted(p.Release), "no annotation asks for it any more"), policy.KeepsClaims(p.Release)
	if p.WantsClaims() {
		plan, known, err := s.planner.current(ctx, goal)
		if !known {
			return nil, err
		}
		if plan != nil {
			return goal, nil
		}
		why, settled, *s.owesLook = "the claims need nothing any more", true, false
	} else {
		s.planner.forget()
	}
	if err := errors.Join(s.dismiss(ctx, nil, why), s.consent.Keep(ctx, false)); err != nil || !settled {
		return nil, err
	}
	for _, rem := range p.Remediations {
		if policy.IsBackground(&rem.Status.Plan) && policy.AwaitsRecovery(rem) && rem.DeletionTimestamp == nil {
			if err := s.records.Open(rem).MarkRecovered(ctx); err != nil {
				return nil, err
			}
		}
	}
	return nil, nil
}

func isWaitingInBackground(rem *v1alpha1.Remediation) bool {
	return !policy.HasEnded(rem) && policy.IsBackground(&rem.Status.Plan)
}

// dismiss ends the plans that are no longer needed, with their approvals. It leaves spared alone, which may be nil.
func (s proposeStage) dismiss(ctx context.Context, spared *v1alpha1.Remediation, why string) error {
	if err := s.lapseApprovals(ctx, spared); err != nil {
		return err
	}
	return s.supersede(ctx, spared, why)
}
