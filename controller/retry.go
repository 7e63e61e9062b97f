package controller

import (
	"context"
	"fmt"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// retry lifts the hold and asks for a fresh attempt, in one patch.
func (j *journal) retry(ctx context.Context) error {
	status := &j.rem.Status
	if j.release.DeletionTimestamp != nil {
		j.stop(v1alpha1.PhaseAborted, "the HelmRelease was deleted")
		return nil
	}
	token := string(j.rem.UID)
	if j.holds() || j.release.Annotations[helmv2.ResetRequestAnnotation] != token && consentTo(j.release, &status.Plan) != "" {
		if err := j.changeRelease(ctx, func(hr *helmv2.HelmRelease) {
			lift(hr)
			for _, key := range []string{meta.ReconcileRequestAnnotation, helmv2.ResetRequestAnnotation, meta.ForceRequestAnnotation} {
				metav1.SetMetaDataAnnotation(&hr.ObjectMeta, key, token)
			}
		}); err != nil {
			return err
		}
	}
	j.memo.stopWatching()
	j.migrations.release(j.key)
	status.Run.Stage = v1alpha1.StageVerifying
	return j.tell(ctx, v1alpha1.ReasonRetryRequested, "Lifted our hold, and asked Flux to retry")
}

// verify waits for the outcome of Flux's next attempt, however long that takes.
func (j *journal) verify(ctx context.Context) error {
	hr, status := j.release, &j.rem.Status
	if deployed := newerDeployed(hr, status); deployed != nil && isReady(hr) {
		text := fmt.Sprintf("the release is Ready on revision %d, chart %s", deployed.Version, deployed.VersionedChartName())
		if status.Downtime != nil {
			text += fmt.Sprintf(". Consumers were stopped for %s at most", status.Downtime.Duration)
		}
		if len(status.Backups) > 0 {
			var names []string
			for _, backup := range status.Backups {
				names = append(names, backup.Name)
			}
			text += ". Delete the backup claims once you no longer need them: " + strings.Join(names, ", ")
		}
		return j.finish(ctx, v1alpha1.PhaseSucceeded, text)
	}
	switch why := waitingFor(hr); {
	case hr.DeletionTimestamp != nil:
		return j.finish(ctx, v1alpha1.PhaseAborted, "the HelmRelease was deleted after the repair")
	case retryFailed(hr):
		return j.finish(ctx, v1alpha1.PhaseFailed, "the objects were repaired, but Flux's retry failed: "+retryError(hr))
	case j.rem.DeletionTimestamp != nil:
		return j.finish(ctx, v1alpha1.PhaseAborted, "the Remediation was deleted after the repair, so nothing is put back")
	case why != "":
		status.Message = "Repaired, but " + why
		return j.tell(ctx, v1alpha1.ReasonWaitingForFlux, "The retry has to wait: %s", why)
	}
	status.Message = "Waiting for Flux to upgrade the release"
	return nil
}

// newerDeployed returns the revision that proves an upgrade. A token alone does not: Flux can consume it without one.
func newerDeployed(hr *helmv2.HelmRelease, status *v1alpha1.RemediationStatus) *helmv2.Snapshot {
	latest := hr.Status.History.Latest()
	if latest == nil || latest.Status != "deployed" {
		return nil
	}
	// A release that was installed again counts its revisions from 1.
	reinstalled := status.Approval != nil && !latest.FirstDeployed.Before(&status.Approval.Time)
	if latest.Version > status.Run.Revision || reinstalled {
		return latest
	}
	return nil
}

// retryFailed reads the failure count, which Flux resets when it takes up a request. It waits for whichever token
// is on the release, since a policy may have overwritten ours.
func retryFailed(hr *helmv2.HelmRelease) bool {
	token := hr.Annotations[meta.ReconcileRequestAnnotation]
	taken := hr.Status.LastAttemptedGeneration == hr.Generation &&
		(hr.Annotations[meta.ForceRequestAnnotation] != token || hr.Status.LastHandledForceAt == token)
	return taken && hr.Status.Failures > 0 && (conditions.IsFalse(hr, meta.ReadyCondition) || conditions.IsStalled(hr)) && waitingFor(hr) == ""
}

func retryError(hr *helmv2.HelmRelease) string {
	condition := meta.ReadyCondition
	if isFailed(hr) {
		condition = helmv2.ReleasedCondition
	}
	// Helm's errors about a Secret can quote its values.
	if text := conditions.GetMessage(hr, condition); !strings.Contains(strings.ToLower(text), "secret") {
		return step.Shorten(text, 500)
	}
	return "see the HelmRelease's " + condition + " condition"
}
