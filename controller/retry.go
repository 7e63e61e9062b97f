package controller

import (
	"context"
	"fmt"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/flux"
	"github.com/helm-remediator/helm-remediator/controller/policy"
)

// retry lifts the hold and asks for a fresh attempt, in one patch.
func (j *journal) retry(ctx context.Context) error {
	status := &j.rem.Status
	if j.Release.DeletionTimestamp != nil {
		j.stop(v1alpha1.PhaseAborted, "the HelmRelease was deleted")
		return nil
	}
	token := string(j.rem.UID)
	if j.mayLift() || !flux.RetryRequested(j.Release, token) && policy.ConsentTo(j.Release, &status.Plan) != "" {
		if err := j.changeRelease(ctx, func(hr *helmv2.HelmRelease) {
			flux.Lift(hr)
			flux.RequestRetry(hr, token)
		}); err != nil {
			return err
		}
	}
	j.migrations.release(j.key)
	status.Run.Stage = v1alpha1.StageVerifying
	j.tell(ctx, v1alpha1.ReasonRetryRequested, "Lifted our hold, and asked Flux to retry")
	return nil
}

// verify waits for the outcome of Flux's next attempt, however long that takes.
func (j *journal) verify(ctx context.Context) error {
	hr, status := j.Release, &j.rem.Status
	if !j.follow(ctx) {
		return nil
	}
	j.memo.stopWatching()
	if deployed := flux.NewerDeployed(hr, status); deployed != nil && flux.IsReady(hr) {
		text := fmt.Sprintf("the release is Ready on revision %d, chart %s", deployed.Version, deployed.VersionedChartName())
		if status.Downtime != nil {
			text += fmt.Sprintf(". Consumers were stopped for %s, start-up included", status.Downtime.Duration)
		}
		if len(status.Backups) > 0 {
			var names []string
			for _, backup := range status.Backups {
				names = append(names, backup.Name)
			}
			text += ". Delete the backup claims once you no longer need them: " + strings.Join(names, ", ")
		}
		if left := leftAlone(status); left != "" {
			text += ". Note: " + left
		}
		return j.finish(ctx, v1alpha1.PhaseSucceeded, text)
	}
	switch why := flux.WaitingFor(hr); {
	case hr.DeletionTimestamp != nil:
		return j.finish(ctx, v1alpha1.PhaseAborted, "the HelmRelease was deleted after the repair")
	case flux.RetryFailed(hr):
		return j.finish(ctx, v1alpha1.PhaseFailed, "the objects were repaired, but Flux's retry failed: "+flux.RetryError(hr))
	case j.rem.DeletionTimestamp != nil:
		return j.finish(ctx, v1alpha1.PhaseAborted, "the Remediation was deleted after the repair, so nothing is put back")
	case why != "":
		status.Message = "Repaired, but " + why
		j.tell(ctx, v1alpha1.ReasonWaitingForFlux, "The retry has to wait: %s", why)
		return nil
	}
	status.Message = "Waiting for Flux to upgrade the release"
	return nil
}
