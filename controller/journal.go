package controller

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// journal keeps one Remediation's status, events and Secrets.
type journal struct {
	*pass
	rem *v1alpha1.Remediation
	// stored is the status as the server has it.
	stored *v1alpha1.RemediationStatus
	// touched is set if the Remediation had been changed or deleted since the controller last saw it.
	touched bool
	// scheduled is set for a plan that is allowed, and starts by itself once its window or its turn has come.
	scheduled bool
}

func (p *pass) journalOf(rem *v1alpha1.Remediation) *journal {
	j := &journal{pass: p, rem: rem, stored: rem.Status.DeepCopy(), touched: rem.Status.ObservedGeneration < rem.Generation}
	clearError(&rem.Status)
	return j
}

// Save writes the status if it has changed. It fails if anyone has written since it was read, which is what makes an abort win.
func (j *journal) Save(ctx context.Context) error {
	status := &j.rem.Status
	j.deliver(ctx)
	if !j.stored.Phase.Finished() {
		status.Installation = new(j.installation())
	}
	status.ObservedGeneration = j.rem.Generation
	j.secrets().Status(status)
	status.Message = kube.Shorten(status.Message, maxEventMessage)
	j.setConditions(j.Clock.Now())
	if equality.Semantic.DeepEqual(status, j.stored) {
		return nil
	}
	sent := j.rem.DeepCopy()
	// An older CRD would otherwise drop fields without which no step may run.
	err := client.WithFieldValidation(j.client, metav1.FieldValidationStrict).Status().Update(ctx, sent)
	if err != nil && strings.Contains(err.Error(), "strict decoding error") {
		const outdated = "the Remediation CRD is older than the controller. Upgrade it"
		return errors.Join(errors.New(outdated), j.warn(ctx, v1alpha1.ReasonStuck, "No plan can run: "+withRunbook(outdated, v1alpha1.StuckOutdatedCRD)))
	}
	if err != nil {
		return fmt.Errorf("saving Remediation %s: %w", j.rem.Name, err)
	}
	j.rem.ObjectMeta, j.stored = sent.ObjectMeta, status.DeepCopy()
	return nil
}

// setConditions derives the kstatus conditions from the phase.
func (j *journal) setConditions(now time.Time) {
	status := &j.rem.Status
	reason, running := string(status.Phase), status.Phase == v1alpha1.PhaseRunning || j.scheduled
	stuck := running && status.Run != nil && status.Run.Stuck != ""
	if stuck {
		reason = v1alpha1.ReasonStuck
	}
	set := func(kind string, holds bool) {
		condition := metav1.Condition{
			Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: status.Message, ObservedGeneration: j.rem.Generation,
			LastTransitionTime: metav1.NewTime(now),
		}
		if holds {
			condition.Status = metav1.ConditionTrue
		}
		if holds || kind == meta.ReadyCondition {
			apimeta.SetStatusCondition(&status.Conditions, condition)
		} else {
			apimeta.RemoveStatusCondition(&status.Conditions, kind)
		}
	}
	set(meta.ReadyCondition, status.Phase == v1alpha1.PhaseSucceeded)
	set(meta.ReconcilingCondition, running && !stuck)
	set(meta.StalledCondition, stuck || !running && status.Phase != v1alpha1.PhaseSucceeded && status.Phase != v1alpha1.PhaseSuperseded)
}

func withRunbook(message string, reason v1alpha1.StuckReason) string {
	return message + ". See " + reason.Runbook()
}

// finish ends the plan.
func (j *journal) finish(ctx context.Context, phase v1alpha1.Phase, message string) error {
	eventType, reason := corev1.EventTypeWarning, v1alpha1.ReasonFailed
	switch phase {
	case v1alpha1.PhaseSucceeded:
		eventType, reason = corev1.EventTypeNormal, v1alpha1.ReasonSucceeded
	case v1alpha1.PhaseSuperseded:
		eventType, reason = corev1.EventTypeNormal, v1alpha1.ReasonSuperseded
	case v1alpha1.PhaseAborted:
		reason = v1alpha1.ReasonAborted
	default:
		phase = v1alpha1.PhaseFailed
	}
	status := &j.rem.Status
	text := fmt.Sprintf("Plan %s %s: %s", status.PlanID, outcomeWords[phase], message)
	if status.Restore != "" {
		if err := j.endRestore(ctx, phase); err != nil {
			return err
		}
	} else if phase == v1alpha1.PhaseFailed || phase == v1alpha1.PhaseAborted {
		text += ". To permit another attempt, delete Remediation " + j.rem.Name
		if TakesSnapshotsAlong(j.rem) {
			text += ", which deletes its snapshots too"
		}
	}
	j.Event(ctx, "end", eventType, reason, text)
	status.Phase, status.Message, status.FinishedAt, status.Progress = phase, message, new(metav1.NewTime(j.Clock.Now())), nil
	if status.Run != nil {
		status.Run.Stuck, status.Run.AwaitsWindow = "", false
	}
	status.ReleaseRecovered = phase == v1alpha1.PhaseSucceeded || policy.HasLapsed(j.rem)
	if err := j.Save(ctx); err != nil {
		return err
	}
	countOutcome(status)
	return nil
}

// endRestore comes before the end is saved, or the request would get another plan. The approval goes too,
// since the next request for this backup may get the same ID.
func (j *journal) endRestore(ctx context.Context, phase v1alpha1.Phase) error {
	if j.Release == nil {
		return nil
	}
	return client.IgnoreNotFound(j.changeRelease(ctx, func(hr *helmv2.HelmRelease) {
		if phase != v1alpha1.PhaseSuperseded && policy.RestoreRequest(hr) == j.rem.Status.Restore {
			delete(hr.Annotations, v1alpha1.RestoreAnnotation)
		}
		policy.Withdraw(hr, j.rem.Status.PlanID)
	}))
}

// refuseRestore drops a request whose plan has ended badly before, since it would stand in front of the release's other plans.
func (j *journal) refuseRestore(ctx context.Context) error {
	status := &j.rem.Status
	j.Event(ctx, "refused/"+j.Release.ResourceVersion, corev1.EventTypeWarning, v1alpha1.ReasonPlanWaiting,
		fmt.Sprintf("The request to restore %s is dropped: plan %s for it %s, and the release has not been Ready since. "+
			"Delete Remediation %s, and ask again", status.Restore, status.PlanID, outcomeWords[status.Phase], j.rem.Name))
	if err := j.Save(ctx); err != nil {
		return err
	}
	return j.endRestore(ctx, status.Phase)
}

var outcomeWords = map[v1alpha1.Phase]string{
	v1alpha1.PhaseSucceeded: "succeeded", v1alpha1.PhaseFailed: "failed",
	v1alpha1.PhaseAborted: "was aborted", v1alpha1.PhaseSuperseded: "is superseded",
}
