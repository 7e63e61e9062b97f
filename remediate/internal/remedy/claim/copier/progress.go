package copier

import (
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

// progress reads the mover's last line. Only work that it shows extends the step's time limit.
func (c Copy) progress(ctx context.Context, env *step.Env, pod *corev1.Pod) (step.Result, error) {
	result := step.Result{Message: "the mover is running", Again: progressInterval}
	if !env.Due("progress/"+c.ID(), progressInterval) && !env.Late {
		return result, nil
	}
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	line, err := env.Pods.Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{
		Container: moverContainer, TailLines: new(int64(1)), LimitBytes: new(int64(4096)),
	}).DoRaw(ctx)
	if err != nil {
		// While the application runs, or where the account may read no logs, the mover's own stall timeout has to do,
		// for as long as its node vouches for it.
		result.Progressed = (!c.isInStop() || apierrors.IsForbidden(err)) && env.Late && kube.PodReady(pod)
		return result, nil
	}
	if progress, ok := mover.ReadProgress(line); ok {
		result.Progressed = c.show(env, progress)
	}
	return result, nil
}

// show puts progress into the status, and reports whether it is news.
func (c Copy) show(env *step.Env, progress mover.Progress) bool {
	if progress.Work == c.last.Work {
		return false
	}
	c.last.Work = progress.Work
	env.Status.Progress = &v1alpha1.Progress{Claim: c.Name, Activity: progress.Activity, BytesDone: progress.BytesDone, BytesTotal: progress.BytesTotal}
	return true
}

// pending says what keeps the mover from starting.
func (c Copy) pending(ctx context.Context, env *step.Env, pod *corev1.Pod, waiting *corev1.ContainerStateWaiting) (step.Result, error) {
	// A mover normally starts within this time, during which the application may be down: spare the requests.
	if env.Since(pod.CreationTimestamp.Time) < 2*time.Second {
		return step.Wait("the mover to start")
	}
	staging, err := c.CheckHelpers(ctx, env, c.isInStop())
	if err != nil {
		return step.Result{}, err
	}
	if waiting != nil && waiting.Message != "" {
		return step.Wait("the mover to start: %s: %s", waiting.Reason, kube.Shorten(waiting.Message, 300))
	}
	if staging.Status.Phase == corev1.ClaimPending {
		return step.Wait("a volume to be provisioned for claim %s (%s)%s%s", staging.Name, kube.DescribeClaim(staging),
			kube.LastWarning(ctx, env.Client, staging), kube.LastWarning(ctx, env.Client, pod))
	}
	// Attachments are listed for the whole cluster, so only once there is a failure to explain.
	if env.Late {
		if why := volume.Unattached(ctx, env, pod.Spec.NodeName, c.DataVolume(ctx, env), staging.Spec.VolumeName); why != "" {
			return step.Wait("the mover to start: %s", why)
		}
	}
	return step.Wait("the mover to start%s", kube.LastWarning(ctx, env.Client, pod))
}
