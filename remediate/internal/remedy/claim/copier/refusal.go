package copier

import (
	"context"
	"regexp"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Admission may treat the Job controller, which creates a mover's pod, otherwise than it treated our dry run.

// byPolicy matches the refusals that waiting does not cure. A full quota, or a webhook that is down, is none of them.
var byPolicy = regexp.MustCompile(`violates PodSecurity|denied (the )?request|` + sccWords)

// awaitPod waits for a Job to get its pod. If root is refused before anything has been copied, it goes on without.
func (c Copy) awaitPod(ctx context.Context, env *step.Env, job *batchv1.Job) (step.Result, error) {
	warnings := kube.Warnings(ctx, env.Client, job)
	i := slices.IndexFunc(warnings, func(e corev1.Event) bool { return e.Reason == "FailedCreate" && byPolicy.MatchString(e.Message) })
	if i < 0 {
		result := step.Waiting("the mover's pod to be created")
		if len(warnings) > 0 {
			result.Message += ": " + kube.Shorten(warnings[len(warnings)-1].Message, 250)
		}
		// A refusal changes nothing that is watched.
		result.Again = 2 * time.Second
		return result, nil
	}
	why := kube.Shorten(warnings[i].Message, 300)
	if p := c.Placement; !p.Root || c.state.NoRoot || ptr.Deref(p.User, 0) == 0 || c.Note.Copied && c.Pass != mover.Inspect {
		return step.Result{}, step.Failf("the Job controller may not create the mover's pod: %s", why)
	}
	if err := c.markLost(env, job.UID, &corev1.Pod{}, "it has to do without root, which is refused ("+why+")"); err != nil {
		return step.Result{}, err
	}
	c.state.NoRoot = true
	if err := env.Save(ctx); err != nil {
		return step.Result{}, err
	}
	return c.replace(ctx, env)
}
