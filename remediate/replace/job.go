package replace

import (
	"context"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// JobRunning reports whether a Job has pods at work, or will have.
func JobRunning(job *batchv1.Job) bool {
	ended := slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) && c.Status == corev1.ConditionTrue
	})
	return !ended && (job.Status.Active > 0 || !ptr.Deref(job.Spec.Suspend, false))
}

// AwaitJob returns the step that waits for the Job to end.
func (c *Change) AwaitJob() step.Step {
	return step.Step{
		Name: "Wait for " + c.String() + " to end", WaitsForJob: true, Watch: []step.Watch{c.Watch()},
		Do: func(ctx context.Context, env *step.Env) (step.Result, error) {
			live, err := c.Get(ctx, env.Client)
			if err != nil {
				return step.Result{}, err
			}
			if live != nil && JobRunning(As[batchv1.Job](live)) {
				return step.Wait("%s to end", c)
			}
			return step.Skip()
		},
	}
}

// DeleteJob returns the step that deletes the Job for Helm to create. Creating it again would run it,
// so there is no way back.
func (c *Change) DeleteJob() step.Step {
	return step.Step{
		Name: "Delete " + c.String(), Reason: v1alpha1.ReasonJobDeleted, Unit: c.String(), Commit: true,
		Watch: []step.Watch{c.Watch()}, Do: c.deleteJob,
	}
}

func (c *Change) deleteJob(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := c.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, step.Unsure(err)
	}
	if live != nil && live.GetUID() == c.UID && live.GetDeletionTimestamp() == nil {
		if !env.Owner.Owns(live) {
			return step.Result{}, step.Failf("%s is not labelled as this release's", c)
		}
		if JobRunning(As[batchv1.Job](live)) {
			return step.Result{}, step.Failf("%s is running again", c)
		}
		if err := Remove(ctx, env, c.String(), false, live); err != nil {
			return step.Result{}, err
		}
		if live, err = c.Get(ctx, env.Client); err != nil {
			return step.Result{}, step.Unsure(err)
		}
	}
	if live != nil && live.GetUID() == c.UID {
		return waitGone(live)
	}
	return step.Done("Deleted %s. Helm will create it, and it will run again", c)
}
