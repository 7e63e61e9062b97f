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
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
)

// Every pass can be repeated, and goes on from what the new volume holds. So a mover that the cluster interrupts is
// replaced. The Job's own retries would not do: the next pod may need another node, and must not run beside the last one.

const (
	// maxReplacements is how many interrupted movers are replaced for one claim.
	maxReplacements = 3
	// gracePeriod is how long a mover's container may run on once its pod is deleted.
	gracePeriod = 5 * time.Second
)

// lostMover is a mover whose replacement has not started yet.
type lostMover struct {
	Role string `json:"role,omitempty"`
	// Job tells the lost mover from its replacement, which has the same name. A standby mover has no Job.
	Job types.UID `json:"job,omitempty"`
	Why string    `json:"why,omitempty"`
	// EndedBy is when the lost mover can no longer write, even if its pod was deleted by force.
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

// interruption says how the cluster has interrupted a mover. It returns "" if it has not, or if the mover has reached a
// result anyway.
func (c Copy) interruption(env *step.Env, pod *corev1.Pod) string {
	if pod != nil && stateOf(pod).Terminated != nil {
		exit := stateOf(pod).Terminated
		report, _ := mover.ReadReport(exit.Message, c.Pass, env.Status.PlanID)
		if why := c.nextLabels(pod, report.SELinux); why != "" {
			return why
		}
		if exit.ExitCode == 0 || report.ForeignTarget || len(report.Unaccepted) > 0 {
			return ""
		}
	}
	return disruption(pod)
}

// misplacement says why a mover waits for the wrong node, as happens after a drain, or returns "".
func (c Copy) misplacement(ctx context.Context, env *step.Env, pod *corev1.Pod) (string, error) {
	required := requiredNode(pod)
	if required == "" || !isUnschedulable(pod) {
		return "", nil
	}
	node, err := c.node(ctx, env)
	if node == "" || node == required {
		return "", err
	}
	return "the application has moved to node " + node, nil
}

// markLost records that the mover has to be replaced. The caller must save that before it removes anything.
func (c Copy) markLost(env *step.Env, job types.UID, pod *corev1.Pod, why string) error {
	if c.state.Replaced >= maxReplacements {
		return step.Failf("the mover of %s was cut short %d times, and this time %s", c.Name, c.state.Replaced+1, why)
	}
	c.state.Replaced++
	c.state.Lost = lostMover{Role: c.Role, Job: job, Why: why}
	c.clearProgress(env)
	if pod == nil || pod.Spec.NodeName != "" && stateOf(pod).Terminated == nil {
		c.state.Lost.EndedBy = env.Now().Add(gracePeriod)
	}
	return nil
}

func (c Copy) isLost() bool { return c.state.Lost.Role == c.Role }

// replace starts the next mover once the last has gone.
func (c Copy) replace(ctx context.Context, env *step.Env) (step.Result, error) {
	lost := c.state.Lost
	env.Emit(ctx, event.Normal(v1alpha1.ReasonCopyStarted,
		"The mover of %s was cut short: %s. A new one goes on from there (%d of %d)", c.Name, lost.Why, c.state.Replaced, maxReplacements).For(fmt.Sprintf("replace/%s/%d", c.ID(), c.state.Replaced)))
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
	c.state.Lost = lostMover{}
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
