package controller

import (
	"context"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/admission"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// advanceStage takes a running plan through as many of its stages as it can. Each of them leaves the next one in the status.
type advanceStage struct {
	pass    *pass.Pass
	records *record.Store
	consent admission.ConsentKeeper

	follow followStage
	hold   holdStage
	repair repairStage
	retry  retryStage
	verify verifyStage
	resume resumeStage
}

func (s advanceStage) run(ctx context.Context, rem *v1alpha1.Remediation) error {
	p, r, status := s.pass, s.records.Open(rem), &rem.Status
	if status.Run == nil {
		return r.Finish(ctx, v1alpha1.PhaseSuperseded, "the controller did not start it")
	}
	if err := r.TakeOver(ctx); err != nil {
		return err
	}
	if p.Release == nil || p.Release.UID != status.ReleaseUID {
		return endOrphan(ctx, r)
	}
	if status.Run.HoldDigest == "" && p.Release.Generation == status.Run.HoldGeneration {
		// Format 1 recorded no digest.
		status.Run.HoldDigest = flux.Digest(p.Release)
	}
	// A Kustomization would strip a window that kubectl has set, and so open it. Failing to prevent that must not lengthen a stop.
	if err := s.consent.Keep(ctx, true); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot keep the release's annotations from its Kustomization")
		p.RequeueAfter(time.Second)
	}
	if err := s.follow.open(ctx, rem); err != nil {
		return err
	}
	for status.Phase == v1alpha1.PhaseRunning {
		stage := status.Run.Stage
		if err := s.stage(stage)(ctx, r); err != nil {
			return err
		}
		if err := r.Save(ctx); err != nil || status.Run == nil || status.Run.Stage == stage {
			return err
		}
	}
	return nil
}

func (s advanceStage) stage(stage v1alpha1.Stage) func(context.Context, *record.Record) error {
	switch stage {
	case v1alpha1.StageHolding:
		return s.hold.run
	case v1alpha1.StageRepairing:
		return s.repair.run
	case v1alpha1.StageRetrying:
		return s.retry.run
	case v1alpha1.StageVerifying:
		return s.verify.run
	}
	return s.resume.run
}

// endOrphan ends a plan whose HelmRelease is gone, and with it the identity to act as.
func endOrphan(ctx context.Context, r *record.Record) error {
	switch run := r.Status.Run; {
	case run.Stage == v1alpha1.StageRepairing && policy.Holds(&r.Status.Plan), policy.HasKeptWork(&r.Status):
		return r.GiveUp(ctx, "the HelmRelease was removed by force in the middle of the repair")
	case run.Stop != nil && !run.Stop.SetsAside():
		return r.Finish(ctx, run.Stop.Phase, stopMessage(&r.Status))
	}
	return r.Finish(ctx, v1alpha1.PhaseAborted, "the HelmRelease was deleted")
}

// stop ends a run that has no step under way. It goes straight to the lifting of the hold, unless a kept copy must be removed.
func stop(status *v1alpha1.RemediationStatus, why *v1alpha1.Stop) {
	run := status.Run
	run.Stage, run.Stop = v1alpha1.StageReleasing, why
	if policy.HasKeptWork(status) && !why.SetsAside() {
		run.Stage = v1alpha1.StageRepairing
	}
}
