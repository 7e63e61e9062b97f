package controller

import (
	"context"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// writerRecheck is how often we look whether whatever writes the release has ended its reconcile.
const writerRecheck = 200 * time.Millisecond

// shield hides a release from Flux if Git sets spec.suspend. It reports whether the release can now be suspended
// without Git resuming it.
func (s holdStage) shield(ctx context.Context, r *record.Record) (bool, error) {
	p, status := s.pass, &r.Status
	if !flux.SetInGit(p.Release, "spec", "suspend") {
		return true, nil
	}
	if err := p.PatchRelease(ctx, func(hr *helmv2.HelmRelease) { flux.Shield(hr, status.Run.Shield != nil) }); err != nil {
		return false, err
	}
	writer, err := flux.UnitOf(p.Release).Writer(ctx, p.Client)
	if err != nil {
		return false, err
	}
	parent, _ := writer.Object.(*helmv2.HelmRelease)
	busy := parent != nil && flux.IsReconciling(parent) && !flux.IsAttempting(parent) || status.Run.Shield != nil && kube.MayBeApplying(ctx, p.Client, p.Release)
	// The wait has a limit, since a later resume would still be noticed and would stop the plan.
	if !busy || status.Approval == nil || p.Clock.Since(status.Approval.Time.Time) > s.stepLimit {
		return true, nil
	}
	status.Message = "Waiting for " + writer.String() + " to end its reconcile"
	p.RequeueAfter(writerRecheck)
	return false, nil
}

// unshield has a Kustomization from which the release was hidden apply it again.
// It reports false if the Kustomization may not be asked, and so gets to the release only at its next interval.
func unshield(ctx context.Context, p *pass.Pass, r *record.Record) (bool, error) {
	run := r.Status.Run
	if run.Shield == nil || p.Release.DeletionTimestamp != nil {
		return true, nil
	}
	writer, err := flux.ShieldedKustomization(ctx, p.Client, run.Shield)
	switch {
	case err != nil:
		return false, err
	case writer.Lists(flux.UnitOf(p.Release).UnitRef):
		err := writer.RequestReconcile(ctx, p.Client, r.Token()+"-lifted")
		return err == nil, step.IgnoreFinal(err)
	}
	run.Shield.Unpruned = true
	r.Emit(ctx, event.Warning(v1alpha1.ReasonLeftAlone, "%s has let go of the release while our hold hid it, and so has not pruned it. "+
		"If you have removed it from Git, delete the HelmRelease", writer))
	return true, nil
}
