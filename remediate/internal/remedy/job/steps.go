package job

import (
	"context"
	"encoding/json"
	"slices"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/finished"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

func (rerun) Steps(work json.RawMessage, _ remedy.Setup) (steps []step.Step, _ error) {
	var jobs []target
	if json.Unmarshal(work, &jobs) != nil || slices.ContainsFunc(jobs, func(job target) bool { return !job.Is(kube.Jobs) }) {
		return nil, remedy.ErrDamaged
	}
	for _, job := range jobs {
		watch := []kube.Ref{job.Ref}
		steps = append(steps, step.Step{
			ID: "await-job/" + job.ID(), Title: "Wait for " + job.String() + " to end",
			Stage: step.Await, Limit: step.JobLimit, Watch: watch, Do: job.await,
		}, step.Step{
			// Creating it again would run it, so there is no way back.
			ID: "delete-job/" + job.ID(), Title: "Delete " + job.String(), Report: step.Report{Reason: v1alpha1.ReasonJobDeleted},
			Stage: step.Delete, Unit: job.ID(), Effect: step.Commit, Watch: watch, Do: job.delete,
		})
	}
	return steps, nil
}

func (t target) await(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := t.Get(ctx, env.Client)
	if live != nil && kube.JobRunning(kube.As[batchv1.Job](live)) {
		return step.Wait("%s to end", t)
	}
	return step.SkipUnless(err)
}

func (t target) delete(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := t.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, step.Unsure(err)
	}
	if live != nil && live.GetUID() == t.UID && live.GetDeletionTimestamp() == nil {
		if !env.Owner.Owns(live) {
			return step.Result{}, step.Failf("%s is not labelled as this release's", t)
		}
		if kube.JobRunning(kube.As[batchv1.Job](live)) {
			return step.Result{}, step.Failf("%s is running again", t)
		}
		snapshot, err := finished.Snapshot(ctx, env, live)
		if err != nil {
			return step.Result{}, err
		}
		if err := (replace.Handling{Cascade: true}).Remove(ctx, env, t.String(), snapshot...); err != nil {
			return step.Result{}, err
		}
		if live, err = t.Get(ctx, env.Client); err != nil {
			return step.Result{}, step.Unsure(err)
		}
	}
	if live != nil && live.GetUID() == t.UID {
		return replace.WaitGone(live)
	}
	// We store a Job before we delete it.
	switch snapshot, err := env.Snapshot(ctx, t.String()); {
	case err != nil:
		return step.Result{}, step.Unsure(err)
	case len(snapshot) == 0:
		return step.Done("Somebody else has deleted or replaced %s, so it is no longer in the way", t)
	case len(snapshot) > 1:
		return step.Done("Deleted %s, and kept the end of its log in the snapshot. Helm will create it, and it will run again", t)
	}
	return step.Done("Deleted %s. Helm will create it, and it will run again", t)
}
