package copier

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

const (
	// progressInterval is how often a running mover's last line is read.
	progressInterval = time.Second
	logTimeout       = 3 * time.Second
)

// progress reads the last line of the mover's log. The step's time limit is extended only if that line shows more work.
func (c Copy) progress(ctx context.Context, env *step.Env, pod *corev1.Pod) (step.Result, error) {
	result := step.Result{Message: "the mover is running", Again: progressInterval}
	if !env.Due("progress/"+c.ID(), progressInterval) && !env.Late {
		return result, nil
	}
	ctx, cancel := context.WithTimeout(ctx, min(logTimeout, cmp.Or(env.Patience, logTimeout)))
	defer cancel()
	line, err := env.Pods.Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{
		Container: moverContainer, TailLines: new(int64(1)), LimitBytes: new(int64(4096)),
	}).DoRaw(ctx)
	if err != nil {
		// The log cannot be read. If the application still runs, or the account may read no logs, a Ready pod counts as progress.
		// The mover's own stall timeout then ends a copy that hangs.
		result.Progressed = (!c.isInStop() || apierrors.IsForbidden(err)) && env.Late && kube.PodReady(pod)
		return result, nil
	}
	if progress, ok := mover.ReadProgress(line); ok {
		result.Progressed = c.recordProgress(env, progress)
	}
	return result, nil
}

// recordProgress puts progress into the status, and reports whether the mover has got further.
func (c Copy) recordProgress(env *step.Env, progress mover.Progress) bool {
	if progress.Work == c.state.Work {
		return false
	}
	c.state.Work = progress.Work
	env.Status.Progress = &v1alpha1.Progress{Claim: c.Name, Activity: progress.Activity, BytesDone: progress.BytesDone, BytesTotal: progress.BytesTotal}
	return true
}

func (c Copy) clearProgress(env *step.Env) { env.Status.Progress, c.state.Work = nil, 0 }

// explainPending says what keeps the mover from starting.
func (c Copy) explainPending(ctx context.Context, env *step.Env, pod *corev1.Pod, waiting *corev1.ContainerStateWaiting) (step.Result, error) {
	// A mover normally starts within this time. The application may be down, so no request is spent on an explanation yet.
	if env.Since(pod.CreationTimestamp.Time) < 2*time.Second {
		return step.Wait("the mover to start")
	}
	// An inspector mounts no claim of ours, and its move may have none.
	if c.Pass == mover.Inspect {
		return c.explainStart(ctx, env, pod, waiting), nil
	}
	staging, err := c.CheckHelpers(ctx, env, c.isInStop())
	if err != nil {
		return step.Result{}, err
	}
	if c.readsClone() {
		if result, err := c.explainClone(ctx, env, pod); !result.Done {
			return result, err
		}
	}
	if waiting != nil && waiting.Message != "" {
		return c.explainStart(ctx, env, pod, waiting), nil
	}
	if staging.Status.Phase == corev1.ClaimPending {
		return step.Wait("a volume to be provisioned for claim %s (%s)%s%s", staging.Name, kube.DescribeClaim(staging),
			kube.LastWarning(ctx, env.Client, staging), kube.LastWarning(ctx, env.Client, pod))
	}
	if err := c.Reschedule(ctx, env, pod, staging.Name); err != nil {
		return step.Result{}, err
	}
	// Attachments can only be listed for the whole cluster, so that is done only when there is a failure to explain.
	if env.Late {
		if why := volume.Unattached(ctx, env, pod.Spec.NodeName, c.DataVolume(ctx, env), staging.Spec.VolumeName); why != "" {
			return step.Wait("the mover to start: %s", why)
		}
	}
	return c.explainStart(ctx, env, pod, waiting), nil
}

// explainStart repeats what the kubelet or the scheduler says of a mover's pod. Waiting may be nil.
func (c Copy) explainStart(ctx context.Context, env *step.Env, pod *corev1.Pod, waiting *corev1.ContainerStateWaiting) step.Result {
	switch {
	case waiting == nil || waiting.Message == "":
		return step.Waiting("the mover to start%s", kube.LastWarning(ctx, env.Client, pod))
	case waiting.Reason == "CreateContainerError":
		// CRI-O reports a missing command like this. Other causes may pass, so the mover is still waited for.
		return step.Waiting("the mover to start: %s: %s. %s", waiting.Reason, kube.Shorten(waiting.Message, 300), c.imageAdvice())
	}
	return step.Waiting("the mover to start: %s: %s", waiting.Reason, kube.Shorten(waiting.Message, 300))
}
