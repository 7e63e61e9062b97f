package controller

import (
	"context"
	"slices"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// asideStage ends the plans that are set aside, once a person stops them. The stage propose decides whether the release
// still needs them.
type asideStage struct {
	pass    *pass.Pass
	records *record.Store
}

func (s asideStage) run(ctx context.Context) error {
	p := s.pass
	for _, rem := range p.Remediations {
		var err error
		switch {
		case !policy.IsSetAside(rem) || p.DiagnoseOnly:
		case p.Release != nil && p.Release.UID == rem.Status.ReleaseUID:
			if why := policy.AbortAside(p.Release, rem); why != "" {
				err = endPlan(ctx, p, s.records.Open(rem), v1alpha1.PhaseAborted, why)
			}
		case policy.KeepsCopy(rem):
			err = s.records.Open(rem).GiveUp(ctx, "the HelmRelease was removed by force, so the plan's staging claims cannot be removed")
		default:
			err = s.records.Open(rem).Finish(ctx, v1alpha1.PhaseSuperseded, "the HelmRelease has been deleted")
		}
		if err != nil || p.Running() != nil {
			return err
		}
	}
	if p.Release == nil || slices.ContainsFunc(p.Remediations, policy.KeepsCopy) {
		return nil
	}
	return client.IgnoreNotFound(p.PatchRelease(ctx, func(hr *helmv2.HelmRelease) { controllerutil.RemoveFinalizer(hr, v1alpha1.StagingFinalizer) }))
}

// endPlan ends a plan that is not running. One that is set aside runs once more, without a hold, to remove what it has kept.
func endPlan(ctx context.Context, p *pass.Pass, r *record.Record, phase v1alpha1.Phase, why string) error {
	if !policy.IsSetAside(r.Remediation) {
		return r.Finish(ctx, phase, why)
	}
	if p.DiagnoseOnly {
		return nil
	}
	status := &r.Status
	status.Phase, status.Message, status.Run = v1alpha1.PhaseRunning, "Ending, because "+why, nextRound(status.Run)
	stop(status, &v1alpha1.Stop{Phase: phase, Cause: why})
	p.RequeueAfter(time.Millisecond)
	return r.Save(ctx)
}

// nextRound returns a run with all that outlasts the round before, which may be nil.
func nextRound(before *v1alpha1.Run) *v1alpha1.Run {
	if before == nil {
		return &v1alpha1.Run{Round: 1}
	}
	return &v1alpha1.Run{
		Round: max(before.Round, 1) + 1, Overtaken: before.Overtaken, Retreats: before.Retreats, Flags: before.Flags, Revision: before.Revision, Notes: before.Notes,
	}
}
