package controller

import (
	"context"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/admission"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// retryStage lifts the hold of a plan whose steps are done. In the same patch, it asks Flux for a fresh attempt.
type retryStage struct {
	pass      *pass.Pass
	admission *admission.Admission
}

func (s retryStage) run(ctx context.Context, r *record.Record) error {
	p, status := s.pass, &r.Status
	if p.Release.DeletionTimestamp != nil {
		stop(status, &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted, Cause: "the HelmRelease was deleted"})
		return nil
	}
	// An upgrade that was under way goes on by itself. Should it have failed, the end of the hold resets its failure count.
	token, retries := string(r.UID), policy.GoalOf(&status.Plan).RetriesUpgrade() && !status.Underway
	// Somebody else may have lifted the hold, and the retry is then still owed.
	owed := retries && !flux.RetryRequested(p.Release, token) && policy.ConsentTo(p.Release, &status.Plan) != ""
	if owed || policy.MayLift(p.Release, r.Remediation) {
		if err := p.PatchRelease(ctx, func(hr *helmv2.HelmRelease) {
			policy.Lift(hr, r.Remediation)
			if retries {
				flux.RequestRetry(hr, token)
			}
		}); err != nil {
			return err
		}
	}
	if _, err := unshield(ctx, p, r); err != nil {
		return err
	}
	s.admission.FreeSlot()
	status.Run.Stage = v1alpha1.StageVerifying
	if retries {
		r.Emit(ctx, event.Normal(v1alpha1.ReasonRetryRequested, "Lifted our hold, and asked Flux to retry"))
	} else {
		r.Emit(ctx, event.Normal(v1alpha1.ReasonResumed, "Lifted our hold on the release"))
	}
	return nil
}
