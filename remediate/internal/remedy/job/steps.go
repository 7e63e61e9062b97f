package job

import (
	"context"
	"encoding/json"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/finished"
)

func steps(work json.RawMessage, _ remedy.Setup) ([]step.Step, error) {
	return remedy.EachItem(work, func(job finished.Target) []step.Step {
		if !job.Is(kube.Jobs) {
			return nil
		}
		return []step.Step{{
			ID: "await-job/" + job.ID(), Title: "Wait for " + job.String() + " to end",
			Stage: step.Await, Limit: step.JobLimit, Watch: []kube.Ref{job.Ref}, Do: awaitEnd(job.Ref),
		}, job.DeleteStep("delete-job", v1alpha1.ReasonJobDeleted, checkEnded)}
	})
}

func awaitEnd(job kube.Ref) step.Func {
	return func(ctx context.Context, env *step.Env) (step.Result, error) {
		live, err := job.Get(ctx, env.Client)
		if live != nil && kube.JobRunning(kube.As[batchv1.Job](live)) {
			return step.Wait("%s to end", job)
		}
		return step.SkipUnless(err)
	}
}

func checkEnded(ctx context.Context, env *step.Env, live *kube.Object) ([]corev1.Pod, error) {
	if !env.Owner.Owns(live) {
		return nil, step.Failf("%s is not labelled as this release's", kube.RefTo(live))
	}
	if kube.JobRunning(kube.As[batchv1.Job](live)) {
		return nil, step.Failf("%s is running again", kube.RefTo(live))
	}
	pods, _, err := finished.PodsOf(ctx, env.Client, live)
	// The plan has not asked for the right to list pods, so it can do without their logs.
	if kube.IsAnswer(err) {
		err = nil
	}
	return pods, err
}
