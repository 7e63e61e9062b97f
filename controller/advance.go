package controller

import (
	"context"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// advance takes a running plan through as many stages as it can.
func (p *pass) advance(ctx context.Context, rem *v1alpha1.Remediation) error {
	j, status := p.journalOf(rem), &rem.Status
	if status.Run == nil {
		return j.finish(ctx, v1alpha1.PhaseSuperseded, "the controller did not start it")
	}
	if p.release == nil || p.release.UID != status.ReleaseUID {
		return j.orphaned(ctx)
	}
	for status.Phase == v1alpha1.PhaseRunning {
		stage := status.Run.Stage
		var err error
		switch stage {
		case v1alpha1.StageHolding:
			err = j.hold(ctx)
		case v1alpha1.StageRepairing:
			err = j.repair(ctx)
		case v1alpha1.StageRetrying:
			err = j.retry(ctx)
		case v1alpha1.StageVerifying:
			err = j.verify(ctx)
		default:
			err = j.letGo(ctx)
		}
		if err != nil {
			return err
		}
		if err := j.Save(ctx); err != nil || status.Run == nil || status.Run.Stage == stage {
			return err
		}
	}
	return nil
}

// orphaned ends a plan whose HelmRelease is gone, and with it the identity to act as.
func (j *journal) orphaned(ctx context.Context) error {
	run := j.rem.Status.Run
	switch {
	case run.Stage == v1alpha1.StageRepairing:
		return j.finish(ctx, v1alpha1.PhaseFailed, "the HelmRelease was removed by force in the middle of the repair. "+
			"See which steps are done, and recover by hand as docs/safety.md describes")
	case run.Stop != nil:
		return j.finish(ctx, run.Stop.Phase, j.stopMessage())
	}
	return j.finish(ctx, v1alpha1.PhaseAborted, "the HelmRelease was deleted")
}

// interruption returns a reason to stop the plan, or nil.
func (j *journal) interruption(plan *v1alpha1.Plan) *v1alpha1.Stop {
	cause := j.holdLost()
	switch {
	case j.rem.DeletionTimestamp != nil:
		cause = "the Remediation was deleted"
	case j.rem.Spec.Abort:
		cause = "spec.abort was set"
	case cause == "" && consentTo(j.release, plan) == "":
		cause = "consent was withdrawn"
	case cause == "":
		return nil
	}
	return &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted, Cause: cause}
}

func (j *journal) stop(phase v1alpha1.Phase, cause string) {
	j.rem.Status.Run.Stage, j.rem.Status.Run.Stop = v1alpha1.StageReleasing, &v1alpha1.Stop{Phase: phase, Cause: cause}
}

// letGo lifts the hold of a plan that has ended early.
func (j *journal) letGo(ctx context.Context) error {
	stop := ptr.Deref(j.rem.Status.Run.Stop, v1alpha1.Stop{})
	deleting := j.release.DeletionTimestamp != nil
	if deleting {
		// Without our finalizer the release goes, and no event can be put on it.
		if err := j.tell(ctx, v1alpha1.ReasonAborted, "The HelmRelease is being deleted while suspended, so Flux leaves its objects in place"); err != nil {
			return err
		}
	}
	if j.holds() {
		if err := j.changeRelease(ctx, func(hr *helmv2.HelmRelease) {
			lift(hr)
			// Otherwise the consent that is still there would start the plan again at once.
			if j.rem.DeletionTimestamp != nil && stop.Phase != v1alpha1.PhaseSuperseded {
				metav1.SetMetaDataAnnotation(&hr.ObjectMeta, v1alpha1.AbortedAnnotation, j.rem.Status.PlanID)
			}
		}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if !deleting {
		text := "Lifted our hold on the release"
		if j.release.Spec.Suspend {
			text += ". It stays suspended, because somebody else has suspended it too"
		}
		if err := j.tell(ctx, v1alpha1.ReasonResumed, "%s", text); err != nil {
			return err
		}
	}
	return j.finish(ctx, stop.Phase, j.stopMessage())
}

// stopMessage gives the cause of an early end, and says what has stayed changed.
func (j *journal) stopMessage() string {
	status := &j.rem.Status
	cause := step.Shorten(ptr.Deref(status.Run.Stop, v1alpha1.Stop{}).Cause, 700)
	count := map[v1alpha1.StepState]int{}
	for _, s := range status.Steps {
		count[s.State]++
	}
	switch {
	case count[v1alpha1.StepDone] > 0:
		return cause + ". The steps that are marked Done stay done"
	case count[v1alpha1.StepUndone] > 0:
		return cause + ". Everything was put back"
	}
	return cause + ". Nothing was changed"
}
