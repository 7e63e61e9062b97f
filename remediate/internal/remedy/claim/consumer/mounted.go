package consumer

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// HasMounted reports whether the kubelet has given a pod its volumes.
func HasMounted(pod corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning || slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionTrue
	})
}

// NodeOf returns the node on which a claim is in use, or "".
func NodeOf(ctx context.Context, c client.Reader, namespace, claim string) (string, error) {
	pods, err := pvc.PodsMounting(ctx, c, namespace, claim)
	return attachedTo(pods), err
}

// attachedTo returns the node on which a ReadWriteOnce volume can be shared. A rollout may have put a second pod
// on another node, where it waits for the volume for ever.
func attachedTo(pods []corev1.Pod) string {
	rank := func(pod corev1.Pod) int {
		switch {
		case !HasMounted(pod):
			return 0
		case pod.DeletionTimestamp != nil:
			return 1
		}
		return 2
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !MayWrite(pod) })
	if len(pods) == 0 {
		return ""
	}
	return slices.MaxFunc(pods, func(a, b corev1.Pod) int { return rank(a) - rank(b) }).Spec.NodeName
}

// IsStarting reports whether we have started a consumer that was Ready before the stop, and it is not Ready yet.
func (s Stopping) IsStarting() bool {
	return s.note.WasReady && !s.note.Stopped && !s.note.DownSince.IsZero() && !s.isLeaving()
}

// Unmounted reports whether a consumer that is meant to run has no pod that has mounted its volumes.
// It also returns a waiting pod, if there is one.
func (s Stopping) Unmounted(ctx context.Context, env *step.Env) (*corev1.Pod, bool, error) {
	live, err := s.Get(ctx, env.Client)
	if path, off := s.stopField(); live == nil || kube.Value(live, path) == off || !s.uses(live, s.all.Claims...) || s.makesNoPod(live) {
		return nil, false, err
	}
	pods, err := s.all.pods(ctx, env)
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !s.made(&pod) || pod.DeletionTimestamp != nil || kube.PodEnded(&pod) })
	if len(pods) == 0 {
		return nil, true, err
	}
	return &pods[0], !slices.ContainsFunc(pods, HasMounted), nil
}

// makesNoPod reports whether a consumer that is not stopped will still make no pod for the claims.
func (s Stopping) makesNoPod(live *kube.Object) bool {
	if s.Is(kube.DaemonSets) {
		status := kube.As[appsv1.DaemonSet](live).Status
		return status.ObservedGeneration == live.GetGeneration() && status.DesiredNumberScheduled == 0
	}
	set := kube.As[appsv1.StatefulSet](live)
	return !slices.ContainsFunc(s.all.Claims, func(claim string) bool { return hasOrdinalFor(set, claim) })
}
