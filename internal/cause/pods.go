package cause

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// describe returns the command that shows the pod, or what is left of it.
func (s *suspect) describe() Command {
	if s.recalled {
		return kubectl(s.ref.Namespace, "get", "events", "--field-selector", "involvedObject.name="+s.ref.Name)
	}
	return describe(s.ref)
}

func (s *suspect) condition(kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range s.pod.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}

// scheduling returns the scheduler's verdict, without what it adds about preemption.
func (s *suspect) scheduling() corev1.PodCondition {
	c := s.condition(corev1.PodScheduled)
	for _, rest := range []string{" no new claims to deallocate", " preemption: "} {
		c.Message, _, _ = strings.Cut(c.Message, rest)
	}
	return c
}

// awaitsSandbox reports whether the pod has a node, and the kubelet has not come to any of its containers yet.
func (s *suspect) awaitsSandbox() bool {
	return s.pod.Status.Phase == corev1.PodPending && s.scheduling().Status != corev1.ConditionFalse && s.container(func(c corev1.ContainerStatus) bool {
		return c.State.Waiting == nil || c.State.Waiting.Reason != "ContainerCreating" && c.State.Waiting.Reason != "PodInitializing"
	}) == nil
}

// lateBy is how long after its grace period a pod counts as stuck.
const lateBy = 10 * time.Second

func podTerminating(s *suspect) *Cause {
	deadline := s.pod.DeletionTimestamp
	if deadline == nil {
		return nil
	}
	c := s.heldBack(s.ref, s.pod)
	switch {
	case s.now.Before(deadline.Add(lateBy)):
		if s.top().state == "" || deadline.Sub(s.now) < time.Minute {
			return nil
		}
		c.Message, c.Evidence = fmt.Sprintf("%s is still shutting down.", s.ref), []string{"Its grace period ends at " + deadline.UTC().Format(time.RFC3339) + "."}
		c.Advice = "Wait for it. If it always takes this long, raise spec.timeout in the HelmRelease."
	case len(s.pod.Finalizers) == 0:
		c.Message = fmt.Sprintf("%s is being deleted, and the kubelet of node %s has not reported that it has stopped.", s.ref, s.pod.Spec.NodeName)
		c.Advice = "See whether that node is up. Do not force the deletion while the pod may still run there and write to its volumes."
		c.Commands = []Command{kubectl("", "describe", "node", s.pod.Spec.NodeName)}
	}
	return c
}

func podEvicted(s *suspect) *Cause {
	status := s.pod.Status
	if status.Phase != corev1.PodFailed || status.Reason == "" || status.Reason == "DeadlineExceeded" {
		return nil
	}
	return &Cause{
		Reason: NodeTrouble, Message: fmt.Sprintf("Node %s has ended %s, with the reason %s.", s.pod.Spec.NodeName, s.ref, status.Reason),
		Evidence: []string{quote("The kubelet says", status.Message)},
		Advice:   "See what the node or the pod has run out of, and set the pod's requests and limits to match.", Commands: []Command{s.describe()},
	}
}

func unschedulable(s *suspect) *Cause {
	scheduled := s.scheduling()
	if scheduled.Status != corev1.ConditionFalse {
		return nil
	}
	c := &Cause{
		Reason: Unschedulable, Message: fmt.Sprintf("No node can take %s.", s.ref), Evidence: []string{quote("The scheduler says", scheduled.Message)},
		// Most clusters have a tainted node that is not meant for the pod, so taints come last.
		Advice: adviceBy(scheduled.Message, "Change what the pod asks for in the values, or add a node that offers it.",
			wording{"readwriteoncepod", "Another pod has one of its claims. If that is the old pod of a rolling update, set the strategy to Recreate in the values."},
			wording{"insufficient", "Lower the pod's requests in the values, or make room on a node."},
			wording{"free ports", "Another pod has its host port on every node that would fit."},
			wording{"anti-affinity", "Its anti-affinity needs a node without such a pod. Add a node, run fewer replicas, or make the rule a preference."},
			wording{"volume node affinity", "Its volume can be used only on certain nodes. Let the pod run on one of those."},
			wording{"persistentvolume's node affinity", "Its volume can be used only on certain nodes. Let the pod run on one of those."},
			wording{"persistent volumes to bind", "No volume fits one of its claims. Create one, or use a class that provisions them."},
			wording{"persistentvolumeclaim", "One of its claims is missing or has no volume. Look at its claims."},
			wording{"affinity/selector", "Correct its nodeSelector or affinity in the values, or give a node the labels that it asks for."},
			wording{"taint", "Give it a toleration in the values, or take the taint off a node."}),
		Commands: []Command{s.describe()},
	}
	if scheduled.Reason == corev1.PodReasonSchedulingGated {
		c.Message, c.Advice = fmt.Sprintf("A scheduling gate holds %s back.", s.ref), "See what the controller that owns the gate waits for."
	}
	collides := adviceBy(scheduled.Message, "", wording{"free ports", "port"}, wording{"anti-affinity", "place"}, wording{"insufficient", "room"})
	if top := s.top(); collides != "" && top.ref.Is(kube.Deployments) && len(s.namespace().olderPodsOf(top, s.pod)) > 0 {
		c.Advice += " If the Deployment's old pod has the " + collides + " that the new one needs, set maxUnavailable to 1, or the strategy to Recreate."
	}
	return c
}

func sandboxFailed(s *suspect) *Cause {
	failed := lastEvent(s.events, "FailedCreatePodSandBox", "NetworkNotReady", "Pulling")
	if !s.awaitsSandbox() || failed.Type != corev1.EventTypeWarning {
		return nil
	}
	return &Cause{
		Reason: NodeTrouble, Message: fmt.Sprintf("The node cannot set up the sandbox of %s.", s.ref), Detail: failed.Message,
		Advice: "That is mostly a fault of the node's network plugin or container runtime. Mend what the pod's events report.", Commands: []Command{s.describe()},
	}
}

func readinessGate(s *suspect) *Cause {
	i := slices.IndexFunc(s.pod.Spec.ReadinessGates, func(gate corev1.PodReadinessGate) bool {
		return s.condition(gate.ConditionType).Status != corev1.ConditionTrue
	})
	if i < 0 || s.condition(corev1.ContainersReady).Status != corev1.ConditionTrue || s.pod.DeletionTimestamp != nil {
		return nil
	}
	gate := s.pod.Spec.ReadinessGates[i].ConditionType
	return &Cause{
		Reason: ProbeFailing, Message: fmt.Sprintf("The containers of %s are ready, but its readiness gate %s is not.", s.ref, gate), Detail: s.condition(gate).Message,
		Advice: "See what the controller that owns the gate waits for.", Commands: []Command{s.describe()},
	}
}

// nodeSilent is for a pod that Kubernetes has marked as not Ready over the kubelet's head.
func nodeSilent(s *suspect) *Cause {
	if s.pod.DeletionTimestamp != nil || s.condition(corev1.PodReady).Status != corev1.ConditionFalse || s.condition(corev1.ContainersReady).Status != corev1.ConditionTrue {
		return nil
	}
	node := cmp.Or(s.pod.Spec.NodeName, "unknown")
	return &Cause{
		Reason: NodeTrouble, Message: fmt.Sprintf("%s is not Ready although its containers were, so its node %s has probably stopped reporting.", s.ref, node),
		Advice: "Bring the node back, or remove it from the cluster.", Commands: []Command{kubectl("", "describe", "node", node)},
	}
}
