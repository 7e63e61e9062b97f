package copier

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Holder is a bare pod that keeps a volume on its node until the last mover takes it over. Once a kubelet has let go of a volume that
// is attached, it mounts it again only after its next status report, which comes every 10 seconds. A holder keeps that wait out of the stop.
// It writes nothing, and the stop goes ahead without one that does not start.
type Holder struct{ Copy }

const oldHolder = "hold-old"

// NewHolder returns the holder of the new volume, which starts before the stop.
func (c Copy) NewHolder() Holder { return Holder{c.As("hold-new", mover.Hold)} }

// OldHolder returns the holder of the old volume. It starts as soon as the application has stopped, and before the fence.
func (c Copy) OldHolder() Holder { return Holder{c.As(oldHolder, mover.Hold)} }

// hasVolume reports whether the pod has got far enough. In the stop, it is enough that its kubelet knows of it.
func (h Holder) hasVolume(pod *corev1.Pod) bool {
	return h.Role == oldHolder && pod.Status.StartTime != nil || stateOf(pod).Running != nil || kube.PodEnded(pod)
}

// patience is how long the pod is waited for.
func (h Holder) patience() time.Duration {
	if h.Role == oldHolder {
		return time.Second
	}
	return time.Minute
}

// Start creates the pod, and waits until it has the volume.
func (h Holder) Start(ctx context.Context, env *step.Env) (step.Result, error) {
	pod, err := h.barePod(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	timer := h.Role + "/" + h.ID()
	switch {
	// The old volume's holder would relabel it too early, and going back would have to wait for that.
	case h.Role == oldHolder && !h.Flushes(), !env.Within(timer, h.patience()), env.Late, pod != nil && (isUnschedulable(pod) || h.hasVolume(pod)):
		delete(env.Timers, timer)
		return step.Skip()
	case pod == nil:
		if err := h.CheckOwnership(ctx, env); err != nil {
			return step.Result{}, err
		}
		job, err := h.newJob(ctx, env)
		if err != nil {
			return step.Result{}, err
		}
		if pod = podOf(job); h.Role == oldHolder {
			// The scheduler would take too long.
			pod.Spec.NodeName = h.state.Node
		}
		if err := env.Client.Create(ctx, pod); err != nil {
			return step.SkipUnless(step.IgnoreFinal(err))
		}
	}
	return step.Wait("a mover to hold a volume of %s", h.Name)
}

// AwaitTakeOver gives the last mover's pod a moment to reach its kubelet.
func (h Holder) AwaitTakeOver(ctx context.Context, env *step.Env) (step.Result, error) {
	_, pods, err := h.As("final", mover.Final).find(ctx, env)
	timer := "take-over/" + h.ID()
	if err != nil || len(pods) > 0 && pods[0].Status.StartTime != nil || !env.Within(timer, time.Second) {
		delete(env.Timers, timer)
		return step.SkipUnless(err)
	}
	return step.Wait("the mover to start")
}

// Dismiss deletes the pod by force, since the last mover may need the volume to itself.
func (h Holder) Dismiss(ctx context.Context, env *step.Env) (step.Result, error) {
	pod, err := h.barePod(ctx, env)
	if pod == nil {
		return step.SkipUnless(err)
	}
	if err := h.CheckOwnership(ctx, env); err != nil {
		return step.Result{}, err
	}
	return step.SkipUnless(client.IgnoreNotFound(env.Client.Delete(ctx, pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})))
}
