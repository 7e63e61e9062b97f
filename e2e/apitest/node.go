package apitest

import (
	"context"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// NodeName is the one node.
const NodeName = "node1"

// AbsentImage is an image that the node cannot pull.
const AbsentImage = "absent"

// MoverReport is the termination message of a mover, unless the test sets another.
const MoverReport = `{"files":3,"bytes":4096,"copiedFiles":1,"copiedBytes":1024}`

// moverExits holds a corev1.ContainerStateTerminated by namespace.
var moverExits sync.Map

// EndMoversWith sets how the namespace's movers exit from now on.
func (n *Namespace) EndMoversWith(exitCode int32, message string) {
	moverExits.Store(n.Name, corev1.ContainerStateTerminated{ExitCode: exitCode, Message: message})
	n.t.Cleanup(func() { moverExits.Delete(n.Name) })
}

func exitOf(pod *corev1.Pod) corev1.ContainerStateTerminated {
	if !Movers(pod) {
		return corev1.ContainerStateTerminated{}
	}
	if exit, set := moverExits.Load(pod.Namespace); set {
		return exit.(corev1.ContainerStateTerminated)
	}
	return corev1.ContainerStateTerminated{Message: MoverReport}
}

func nodeObject() *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: NodeName, Labels: map[string]string{corev1.LabelHostname: NodeName, corev1.LabelOSStable: "linux"}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
}

// node stands in for the scheduler and a kubelet. Each pass takes a pod one state further.
type node struct {
	client.Client
	live client.Reader
}

func addNode(manager ctrl.Manager, live client.Reader) error {
	c := manager.GetClient()
	return ctrl.NewControllerManagedBy(manager).For(&corev1.Pod{}).Complete(reconcile.AsReconciler(c, node{c, live}))
}

func (n node) Reconcile(ctx context.Context, pod *corev1.Pod) (reconcile.Result, error) {
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	switch {
	case pod.DeletionTimestamp != nil:
		return unlessPaused(Shutdown, pod, func() error {
			if !ended {
				return n.end(ctx, pod, corev1.ContainerStateTerminated{ExitCode: 143})
			}
			return n.Delete(ctx, pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})
		})
	case ended:
		return reconcile.Result{}, nil
	case pod.Status.Phase == corev1.PodPending:
		return n.admit(ctx, pod)
	case conditionOf(pod, corev1.PodReady).Status != corev1.ConditionTrue:
		return unlessPaused(Ready, pod, func() error { return n.run(ctx, pod, true) })
	case pod.Spec.RestartPolicy != corev1.RestartPolicyAlways:
		return unlessPaused(Exit, pod, func() error { return n.end(ctx, pod, exitOf(pod)) })
	}
	return reconcile.Result{}, nil
}

// admit schedules and starts a pod, each only while all its claims are Bound.
func (n node) admit(ctx context.Context, pod *corev1.Pod) (reconcile.Result, error) {
	// The cache saves requests, but it may not show a fence yet.
	for _, reader := range []client.Reader{n.Client, n.live} {
		why, err := n.obstacle(ctx, reader, pod)
		switch {
		case err != nil:
			return reconcile.Result{}, err
		case why != "" && pod.Spec.NodeName == "" && conditionOf(pod, corev1.PodScheduled).Message != why:
			// This write is also what makes a StatefulSet notice that a claim is missing.
			setCondition(pod, corev1.PodScheduled, false, why)
			return reconcile.Result{}, client.IgnoreNotFound(n.Status().Update(ctx, pod))
		case why != "" || pod.Spec.NodeName != "" && paused(Start, pod):
			return later, nil
		}
	}
	if pod.Spec.NodeName != "" && pod.Spec.Containers[0].Image == AbsentImage {
		return reconcile.Result{}, client.IgnoreNotFound(n.report(ctx, pod, corev1.PodPending, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}, false))
	}
	if pod.Spec.NodeName != "" {
		return reconcile.Result{}, client.IgnoreNotFound(n.run(ctx, pod, false))
	}
	return reconcile.Result{}, client.IgnoreNotFound(n.SubResource("binding").Create(ctx, pod, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID}, Target: corev1.ObjectReference{Name: NodeName},
	}))
}

// obstacle names a claim that the pod cannot mount, and asks for the volumes that wait for a first consumer.
func (n node) obstacle(ctx context.Context, reader client.Reader, pod *corev1.Pod) (string, error) {
	const selectedNode = "volume.kubernetes.io/selected-node"
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim == nil {
			continue
		}
		name, claim := volume.PersistentVolumeClaim.ClaimName, &corev1.PersistentVolumeClaim{}
		err := reader.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: name}, claim)
		switch {
		case apierrors.IsNotFound(err):
			return fmt.Sprintf("claim %s is missing", name), nil
		case err != nil:
			return "", err
		case claim.DeletionTimestamp != nil:
			return fmt.Sprintf("claim %s is being deleted", name), nil
		case claim.Status.Phase == corev1.ClaimBound:
			continue
		case ptr.Deref(claim.Spec.StorageClassName, "") == Late && claim.Spec.VolumeName == "" && claim.Annotations[selectedNode] == "":
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, selectedNode, NodeName)
			err = n.Update(ctx, claim)
		}
		return fmt.Sprintf("claim %s is %s", name, claim.Status.Phase), err
	}
	return "", nil
}

func (n node) run(ctx context.Context, pod *corev1.Pod, ready bool) error {
	return n.report(ctx, pod, corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}, ready)
}

func (n node) end(ctx context.Context, pod *corev1.Pod, exit corev1.ContainerStateTerminated) error {
	phase := corev1.PodSucceeded
	exit.Reason, exit.FinishedAt = "Completed", metav1.Now()
	if exit.ExitCode != 0 {
		phase, exit.Reason = corev1.PodFailed, "Error"
	}
	return n.report(ctx, pod, phase, corev1.ContainerState{Terminated: &exit}, false)
}

func (n node) report(ctx context.Context, pod *corev1.Pod, phase corev1.PodPhase, state corev1.ContainerState, ready bool) error {
	pod.Status.Phase, pod.Status.ContainerStatuses = phase, nil
	if pod.Status.StartTime == nil {
		pod.Status.StartTime = new(metav1.Now())
	}
	for _, container := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses,
			corev1.ContainerStatus{Name: container.Name, Image: container.Image, State: state, Ready: ready})
	}
	setCondition(pod, corev1.PodReadyToStartContainers, phase == corev1.PodRunning, "")
	setCondition(pod, corev1.ContainersReady, ready, "")
	setCondition(pod, corev1.PodReady, ready, "")
	return n.Status().Update(ctx, pod)
}

// conditionOf adds the condition, with no status, if the pod lacks it.
func conditionOf(pod *corev1.Pod, kind corev1.PodConditionType) *corev1.PodCondition {
	i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
	if i < 0 {
		i, pod.Status.Conditions = len(pod.Status.Conditions), append(pod.Status.Conditions, corev1.PodCondition{Type: kind})
	}
	return &pod.Status.Conditions[i]
}

func setCondition(pod *corev1.Pod, kind corev1.PodConditionType, holds bool, message string) {
	status := corev1.ConditionFalse
	if holds {
		status = corev1.ConditionTrue
	}
	condition := conditionOf(pod, kind)
	if condition.Status != status {
		condition.Status, condition.LastTransitionTime = status, metav1.Now()
	}
	condition.Message = message
}
