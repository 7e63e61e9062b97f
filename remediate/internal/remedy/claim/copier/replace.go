package copier

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
)

// Every pass can be made again, and goes on from what the new volume has. So a mover that the cluster takes away is
// replaced. That is not left to the Job's own retries: the next pod may need another node, and must not run beside the last.

const (
	// maxReplacements bounds them for one claim.
	maxReplacements = 3
	// gracePeriod is how long a mover's container may run on once its pod is deleted.
	gracePeriod = 5 * time.Second
)

// lostMover is a mover whose replacement has not started yet.
type lostMover struct {
	Role string `json:"role,omitempty"`
	// Job tells it from its replacement, which has the same name. A mover that stood by has none.
	Job types.UID `json:"job,omitempty"`
	Why string    `json:"why,omitempty"`
	// EndedBy is when it can no longer write, even if its pod has left the API by force.
	EndedBy time.Time `json:"endedBy,omitzero"`
}

// disruption says how the cluster has taken a mover's pod away, or returns "". The pod may be nil.
func disruption(pod *corev1.Pod) string {
	if pod == nil {
		return "its pod was deleted"
	}
	exit := stateOf(pod).Terminated
	if exit == nil && pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed {
		return ""
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue {
			return "its pod was evicted (" + c.Reason + ")"
		}
	}
	switch {
	case pod.DeletionTimestamp != nil:
		return "its pod was deleted"
	case pod.Status.Reason != "" || exit == nil:
		// Only the kubelet gives a pod a reason: when it evicts it, has no room for it, or shuts down.
		return "its node ended its pod: " + kube.Shorten(cmp.Or(pod.Status.Message, pod.Status.Reason, "no reason is given"), 300)
	case exit.Reason == "Unknown" || exit.Reason == "ContainerStatusUnknown":
		return "its node has restarted, or has lost its container"
	}
	return ""
}

// cutShort is disruption, unless the mover has come to a result all the same.
func (c Copy) cutShort(env *step.Env, pod *corev1.Pod) string {
	if pod != nil && stateOf(pod).Terminated != nil {
		exit := stateOf(pod).Terminated
		report, _ := mover.ReadReport(exit.Message, c.Pass, env.Status.PlanID)
		if exit.ExitCode == 0 || report.ForeignTarget || len(report.Unaccepted) > 0 {
			return ""
		}
	}
	return disruption(pod)
}

// stranded says why a mover that is tied to a node will not run there, or returns "". A drain leaves one so.
func (c Copy) stranded(ctx context.Context, env *step.Env, pod *corev1.Pod) (string, error) {
	tied := tiedTo(pod)
	if tied == "" || !isUnschedulable(pod) {
		return "", nil
	}
	node, err := c.node(ctx, env)
	if node == "" || node == tied {
		return "", err
	}
	return "the application has moved to node " + node, nil
}

// lose notes that the mover has to be replaced. The caller saves that before it removes anything.
func (c Copy) lose(env *step.Env, job types.UID, pod *corev1.Pod, why string) error {
	if c.last.Replaced >= maxReplacements {
		return step.Failf("the mover of %s was cut short %d times, and this time %s", c.Name, c.last.Replaced+1, why)
	}
	c.last.Replaced++
	c.last.Lost, c.last.Work, env.Status.Progress = lostMover{Role: c.Role, Job: job, Why: why}, 0, nil
	if pod == nil || pod.Spec.NodeName != "" && stateOf(pod).Terminated == nil {
		c.last.Lost.EndedBy = env.Now().Add(gracePeriod)
	}
	return nil
}

func (c Copy) isLost() bool { return c.last.Lost.Role == c.Role }

// replace starts the next mover once the last has gone.
func (c Copy) replace(ctx context.Context, env *step.Env) (step.Result, error) {
	lost := c.last.Lost
	env.Event(ctx, fmt.Sprintf("replace/%s/%d", c.ID(), c.last.Replaced), corev1.EventTypeNormal, v1alpha1.ReasonCopyStarted,
		fmt.Sprintf("The mover of %s was cut short: %s. A new one goes on from there (%d of %d)", c.Name, lost.Why, c.last.Replaced, maxReplacements))
	if result, err := c.Remove(ctx, env); !result.Done {
		return result, err
	}
	if left := -env.Since(lost.EndedBy); !lost.EndedBy.IsZero() && left > 0 {
		result := step.Waiting("the last mover's container to end")
		result.Again = min(left, gracePeriod)
		return result, nil
	}
	if result, err := c.awaitConsumer(ctx, env); !result.Done {
		return result, err
	}
	if _, err := c.Start(ctx, env); err != nil {
		return step.Result{}, err
	}
	c.last.Lost = lostMover{}
	result := step.Waiting("the mover to start")
	result.Progressed = true
	return result, nil
}

// awaitConsumer lets an application that was evicted with the mover find its node first. A mover that came before it
// could take the volume to another node, and keep the application down for the rest of the copy.
func (c Copy) awaitConsumer(ctx context.Context, env *step.Env) (step.Result, error) {
	if c.Pass != mover.Warm || env.Late {
		return step.Skip()
	}
	pods, err := pvc.PodsMounting(ctx, env.Client, c.Namespace, c.Name)
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return kube.PodEnded(&pod) })
	if len(pods) == 0 || slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil && consumer.HasMounted(pod) }) {
		return step.SkipUnless(err)
	}
	return step.Wait("a pod of the application to mount %s, so that the next mover can join it", c.Name)
}
