// Package record keeps the record of a plan: its Remediation's status, its Secrets and its events.
package record

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	"k8s.io/apimachinery/pkg/api/equality"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// Record is one Remediation, with the means to write it. Changes to its Status are written by Save.
type Record struct {
	*v1alpha1.Remediation
	// Stored is the status as the server has it.
	Stored *v1alpha1.RemediationStatus
	// Touched is set if somebody had changed or deleted the Remediation since the controller last saved it.
	Touched bool

	pass   *pass.Pass
	memory *Memory
	store  *Store
}

// Save writes the status if it has changed. It fails if anybody has written since it was read, so an abort always wins.
func (r *Record) Save(ctx context.Context) error {
	status := &r.Status
	r.deliver(ctx)
	if !r.Stored.Phase.Finished() {
		status.Installation = new(r.store.installation)
	}
	if status.Phase != v1alpha1.PhaseAwaitingApproval {
		status.WaitReason = ""
	}
	status.ObservedGeneration = r.Generation
	r.store.events.Mask().Status(status)
	status.Message = kube.Shorten(status.Message, maxEventMessage)
	SetConditions(r.Remediation, r.pass.Clock.Now())
	if equality.Semantic.DeepEqual(status, r.Stored) {
		return nil
	}
	sent := r.DeepCopy()
	// An older CRD would otherwise drop fields without which no step may run.
	err := client.WithFieldValidation(r.pass.Client, metav1.FieldValidationStrict).Status().Update(ctx, sent)
	// The API server reports an unknown field in words alone.
	if err != nil && strings.Contains(err.Error(), "strict decoding error") {
		const outdated = "the Remediation CRD is older than the controller. Upgrade it"
		warning := event.Warning(v1alpha1.ReasonStuck, "No plan can run: %s", WithRunbook(outdated, v1alpha1.StuckOutdatedCRD))
		return errors.Join(errors.New(outdated), r.store.events.Emit(ctx, r.pass.Release, warning))
	}
	if err != nil {
		return fmt.Errorf("saving Remediation %s: %w", r.Name, err)
	}
	r.ObjectMeta, r.Stored = sent.ObjectMeta, status.DeepCopy()
	return nil
}

// Token identifies the plan's present round. What happens once in a plan may happen again in its next round.
func (r *Record) Token() string {
	if run := r.Status.Run; run != nil && run.Round > 1 {
		return fmt.Sprint(r.UID, "-", run.Round)
	}
	return string(r.UID)
}

// Patch changes the Remediation's metadata or spec, and keeps the changes to its status that are not saved yet.
func (r *Record) Patch(ctx context.Context, change func(*v1alpha1.Remediation)) error {
	sent := r.DeepCopy()
	if err := kube.Patch(ctx, r.pass.Client, sent, func() { change(sent) }); err != nil {
		return err
	}
	r.ObjectMeta, r.Spec = sent.ObjectMeta, sent.Spec
	return nil
}

// TakeOver makes a running plan this installation's. The write also fails the next step of its former owner.
func (r *Record) TakeOver(ctx context.Context) error {
	if owner := r.Status.Installation; owner != nil && *owner == r.store.installation {
		return nil
	}
	return r.Save(ctx)
}

// SetConditions derives the kstatus conditions from the rest of the status.
func SetConditions(rem *v1alpha1.Remediation, now time.Time) {
	status := &rem.Status
	reason := string(status.Phase)
	running := status.Phase == v1alpha1.PhaseRunning || status.WaitReason.IsScheduled() && status.Error == ""
	stuck := running && status.Run != nil && status.Run.Stuck != ""
	if stuck {
		reason = v1alpha1.ReasonStuck
	}
	set := func(kind string, holds bool) {
		condition := metav1.Condition{
			Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: status.Message, ObservedGeneration: rem.Generation,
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
	set(meta.StalledCondition, stuck || !running && !isQuiet(status) && status.Phase != v1alpha1.PhaseSucceeded && status.Phase != v1alpha1.PhaseSuperseded)
}

// isQuiet reports whether a plan raises no alarm, because its release works and the plan waits or has never run.
func isQuiet(status *v1alpha1.RemediationStatus) bool {
	return policy.IsBackground(&status.Plan) && (status.Run == nil || status.Phase == v1alpha1.PhaseAwaitingApproval)
}

// WithRunbook ends a message with the link to the manual's page on a reason.
func WithRunbook(message string, reason v1alpha1.StuckReason) string {
	return message + ". See " + reason.Runbook()
}
