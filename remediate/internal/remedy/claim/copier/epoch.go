package copier

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// A node's crash can undo a file's ctime and keep the write. A mover notices that its own node has restarted. But the movers of a
// snapshot stay on the first mover's node, and the application may start on another. There, only its pod shows that nothing has crashed.

// watchedPod is a pod of the application, as it was seen running.
type watchedPod struct {
	UID      types.UID `json:"uid,omitempty"`
	Node     string    `json:"node,omitempty"`
	Restarts int32     `json:"restarts,omitempty"`
	// Stopped is set once we have stopped the application ourselves.
	Stopped bool `json:"stopped,omitempty"`
	// Due is when the stopped pod has to be gone. It is zero once that has been seen.
	Due time.Time `json:"due,omitzero"`
}

func watched(pod corev1.Pod) watchedPod {
	w := watchedPod{UID: pod.UID, Node: pod.Spec.NodeName}
	for _, container := range pod.Status.ContainerStatuses {
		w.Restarts += container.RestartCount
	}
	return w
}

// watches reports whether there are proofs that a crash on another node could spoil.
func (c Copy) watches() bool { return c.Snapshot.InStop && !c.state.Cold }

// Watch looks for a break in the application's run, other than by our own stop.
func (c Copy) Watch(ctx context.Context, env *step.Env) (step.Result, error) {
	if !c.watches() {
		return step.Skip()
	}
	pods, err := pvc.PodsMounting(ctx, env.Client, c.Namespace, c.Name)
	if err != nil {
		return step.Result{}, err
	}
	var running []watchedPod
	late := false
	for _, pod := range pods {
		// A pod on a dead node is still shown as running while it is being deleted.
		if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil && pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
			running = append(running, watched(pod))
			// A stop that has gone back starts the next pod as soon as the stopped one has gone.
			late = late || !c.state.Watched.Due.IsZero() && pod.CreationTimestamp.After(c.state.Watched.Due)
		}
	}
	if slices.Contains(running, c.state.Watched) || c.state.Watched.Stopped && len(running) == 0 {
		return step.Skip()
	}
	if !c.state.Watched.Stopped || late {
		c.noteBreak(ctx, env)
	}
	c.state.Watched = watchedPod{}
	if len(running) > 0 {
		c.state.Watched = running[0]
	}
	return step.Skip()
}

// overdue is how long a pod may outlast its grace period on a node that works.
const overdue = 15 * time.Second

// WatchStop notes that we have stopped the application, and looks for signs that its node has crashed meanwhile.
func (c Copy) WatchStop(ctx context.Context, env *step.Env) (step.Result, error) {
	w := &c.state.Watched
	if w.Stopped = true; !c.watches() || !c.isWatchedElsewhere() {
		return step.Skip()
	}
	pods, err := pvc.PodsMounting(ctx, env.Client, c.Namespace, c.Name)
	if err != nil {
		return step.Result{}, err
	}
	w.Due = time.Time{}
	i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.UID == w.UID })
	if i < 0 {
		return step.Skip()
	}
	pod := pods[i]
	if pod.DeletionTimestamp != nil && !kube.PodEnded(&pod) {
		w.Due = pod.DeletionTimestamp.Add(overdue)
	}
	if watched(pod).Restarts > w.Restarts || hasLostAContainer(pod) || !w.Due.IsZero() && env.Now().After(w.Due) {
		c.noteBreak(ctx, env)
		*w = watchedPod{}
	}
	return step.Skip()
}

// hasLostAContainer recognises what a kubelet reports of a container that has ended with its node.
func hasLostAContainer(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.State.Terminated != nil && c.State.Terminated.Reason == "Unknown"
	})
}

func (c Copy) isWatchedElsewhere() bool {
	return c.state.Watched.UID != "" && c.state.Watched.Node != c.state.Node
}

func (c Copy) noteBreak(ctx context.Context, env *step.Env) {
	if c.isWatchedElsewhere() {
		c.beginEpoch(ctx, env, "has been interrupted on node "+c.state.Watched.Node)
	}
}

// beginEpoch has the movers trust no timestamp from before.
func (c Copy) beginEpoch(ctx context.Context, env *step.Env, why string) {
	c.state.Epoch, c.state.Forecast = c.state.Epoch+1, max(c.state.Forecast, TimeToRead(c.Note.Bytes))
	env.Emit(ctx, event.Warning(v1alpha1.ReasonCopyStarted, "The application %s during the copy of %s. "+
		"A crash there could hide a write, so all the data is read again", why, c.Name).For(fmt.Sprintf("epoch/%s/%d", c.ID(), c.state.Epoch)))
}
