package controller

import (
	"context"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// advance takes a running plan through as many stages as it can.
func (p *pass) advance(ctx context.Context, rem *v1alpha1.Remediation) error {
	j, status := p.journalOf(rem), &rem.Status
	if status.Run == nil {
		return j.finish(ctx, v1alpha1.PhaseSuperseded, "the controller did not start it")
	}
	if err := j.takeOver(ctx); err != nil {
		return err
	}
	if p.Release == nil || p.Release.UID != status.ReleaseUID {
		return j.orphaned(ctx)
	}
	if status.Run.HoldDigest == "" && p.Release.Generation == status.Run.HoldGeneration {
		// The first release recorded none.
		status.Run.HoldDigest = flux.Digest(p.Release)
	}
	// A window that kubectl has put off would otherwise be stripped, which opens it. That is no reason to hold up a stop.
	if err := p.keepConsent(ctx, true); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot keep the release's annotations from its Kustomization")
		p.lookAgain(time.Second)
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
		return j.giveUp(ctx, "the HelmRelease was removed by force in the middle of the repair")
	case run.Stop != nil:
		return j.finish(ctx, run.Stop.Phase, j.stopMessage())
	}
	return j.finish(ctx, v1alpha1.PhaseAborted, "the HelmRelease was deleted")
}

func (j *journal) stop(phase v1alpha1.Phase, cause string) {
	j.rem.Status.Run.Stage, j.rem.Status.Run.Stop = v1alpha1.StageReleasing, &v1alpha1.Stop{Phase: phase, Cause: cause}
}

// letGo lifts the hold of a plan that has ended early.
func (j *journal) letGo(ctx context.Context) error {
	stop := ptr.Deref(j.rem.Status.Run.Stop, v1alpha1.Stop{})
	deleting := j.Release.DeletionTimestamp != nil
	if deleting {
		// Without our finalizer the release goes, and no event can be put on it.
		j.tell(ctx, v1alpha1.ReasonAborted, "The HelmRelease is being deleted while suspended, so Flux leaves its objects in place")
	}
	if j.mayLift() {
		if err := j.changeRelease(ctx, func(hr *helmv2.HelmRelease) {
			if stop.Phase != v1alpha1.PhaseSuperseded {
				policy.SpendNow(hr, j.rem)
			}
			flux.Lift(hr)
			// Otherwise the consent that is still there would start the plan again at once.
			if j.rem.DeletionTimestamp != nil && stop.Phase != v1alpha1.PhaseSuperseded {
				metav1.SetMetaDataAnnotation(&hr.ObjectMeta, v1alpha1.AbortedAnnotation, j.rem.Status.PlanID)
			}
		}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if err := j.giveBack(ctx); err != nil {
		return err
	}
	if !deleting {
		text := "Lifted our hold on the release"
		if flux.SuspendedByUsAlone(j.Release) {
			text = "The release stays suspended, because it bears neither this plan's hold nor consent. Resume it by hand"
		} else if j.Release.Spec.Suspend {
			text += ". It stays suspended, because somebody else has suspended it too"
		}
		j.tell(ctx, v1alpha1.ReasonResumed, "%s", text)
	}
	if !j.follow(ctx) {
		return nil
	}
	return j.finish(ctx, stop.Phase, j.stopMessage())
}

// stopMessage gives the cause of an early end, and says what has stayed changed.
func (j *journal) stopMessage() string {
	status := &j.rem.Status
	cause := kube.Shorten(ptr.Deref(status.Run.Stop, v1alpha1.Stop{}).Cause, 500)
	count := map[v1alpha1.StepState]int{}
	for _, s := range status.Steps {
		count[s.State]++
	}
	switch left := leftAlone(status); {
	case count[v1alpha1.StepDone] > 0 && left != "":
		return cause + ". The steps that are marked Done stay done. Note: " + left
	case count[v1alpha1.StepDone] > 0:
		return cause + ". The steps that are marked Done stay done"
	case left != "":
		return cause + ". Put back, but for this: " + left
	case count[v1alpha1.StepUndone] > 0:
		return cause + ". Everything was put back"
	}
	return cause + ". Nothing was changed"
}

// leftovers are what a plan has left for a person to see to. Each is an event too.
func leftovers(status *v1alpha1.RemediationStatus) (left []string) {
	if run := status.Run; run != nil && run.Shield != nil && run.Shield.Unpruned {
		left = append(left, "Kustomization "+run.Shield.Kustomization+" has not pruned the HelmRelease")
	}
	for _, s := range status.Steps {
		if s.Left {
			left = append(left, s.Message)
		}
	}
	return left
}

func leftAlone(status *v1alpha1.RemediationStatus) string {
	return kube.Shorten(strings.Join(leftovers(status), ". "), 450)
}
