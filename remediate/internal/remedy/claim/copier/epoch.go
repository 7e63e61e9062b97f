package copier

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// A node's crash can undo a file's ctime and keep the write. A mover notices that its own node has restarted. But the movers of a
// snapshot stay on the node of its flush, and the application may start on another. There, only its pod shows that nothing has crashed.

// watchedPod is a pod of the application, as it was seen running.
type watchedPod struct {
	UID      types.UID `json:"uid,omitempty"`
	Node     string    `json:"node,omitempty"`
	Restarts int32     `json:"restarts,omitempty"`
}

func watched(pod corev1.Pod) watchedPod {
	w := watchedPod{UID: pod.UID, Node: pod.Spec.NodeName}
	for _, container := range pod.Status.ContainerStatuses {
		w.Restarts += container.RestartCount
	}
	return w
}

// Watching returns a step function that first looks for a break in the application's run.
func (c Copy) Watching(do step.Func) step.Func {
	return func(ctx context.Context, env *step.Env) (step.Result, error) {
		if err := c.watch(ctx, env); err != nil {
			return step.Result{}, err
		}
		return do(ctx, env)
	}
}

// watch begins a new epoch after a break on another node. The movers then trust no timestamp from before.
func (c Copy) watch(ctx context.Context, env *step.Env) error {
	if !c.Snapshot.InStop {
		return nil
	}
	pods, err := pvc.PodsMounting(ctx, env.Client, c.Namespace, c.Name)
	if err != nil {
		return err
	}
	var running []watchedPod
	for _, pod := range pods {
		// A pod on a dead node is still shown as running while it is being deleted.
		if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil && pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
			running = append(running, watched(pod))
		}
	}
	before := c.state.Watched
	if slices.Contains(running, before) {
		return nil
	}
	if before.UID != "" && before.Node != c.state.Node {
		c.state.Epoch, c.state.Forecast = c.state.Epoch+1, max(c.state.Forecast, TimeToRead(c.Note.Bytes))
		env.Emit(ctx, event.Warning(v1alpha1.ReasonCopyStarted, "The application has been interrupted on node %s during the copy of %s. "+
			"A crash there could hide a write, so all the data is read again", before.Node, c.Name).For(fmt.Sprintf("epoch/%s/%d", c.ID(), c.state.Epoch)))
	}
	c.state.Watched = watchedPod{}
	if len(running) > 0 {
		c.state.Watched = running[0]
	}
	return nil
}
