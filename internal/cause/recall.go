package cause

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// recall makes a pod that is gone from its template and its events, so that the same rules can judge it.
// A rollback deletes the pods that have failed, but their events stay for an hour.
func recall(events []corev1.Event, template *corev1.PodSpec) *corev1.Pod {
	pod := &corev1.Pod{Spec: *template, Status: corev1.PodStatus{Phase: corev1.PodPending}}
	pod.Namespace, pod.Name = events[0].InvolvedObject.Namespace, events[0].InvolvedObject.Name
	if lastEvent(events, "Scheduled").Reason == "" {
		// The scheduler's last word on such a pod is only that it is being deleted.
		tries := slices.DeleteFunc(slices.Clone(events), func(e corev1.Event) bool { return strings.HasPrefix(e.Message, "skip schedule") })
		pod.Status.Conditions = []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: lastEvent(tries, "FailedScheduling").Message,
		}}
		return pod
	}
	var paths []string
	for _, e := range events {
		if path := e.InvolvedObject.FieldPath; strings.HasSuffix(path, "}") && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	for _, path := range paths {
		list, name, _ := strings.Cut(strings.TrimSuffix(path, "}"), "{")
		status := corev1.ContainerStatus{Name: name, State: stateIn(eventsOfContainer(events, name))}
		if list == "spec.initContainers" {
			pod.Status.InitContainerStatuses = append(pod.Status.InitContainerStatuses, status)
		} else {
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, status)
		}
		if status.State.Running != nil && list != "spec.initContainers" {
			pod.Status.Phase = corev1.PodRunning
		}
	}
	return pod
}

func eventsOfContainer(events []corev1.Event, name string) []corev1.Event {
	return slices.DeleteFunc(slices.Clone(events), func(e corev1.Event) bool { return !strings.HasSuffix(e.InvolvedObject.FieldPath, "{"+name+"}") })
}

// stateIn returns how far a container has got, going by the kubelet's events.
func stateIn(events []corev1.Event) corev1.ContainerState {
	waiting := func(reason, message string) corev1.ContainerState {
		return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	}
	failed := lastEvent(events, "Failed", "InspectFailed", "ErrImageNeverPull")
	started, pulled := lastEvent(events, "Started").Reason != "", lastEvent(events, "Pulled").Reason != ""
	switch {
	case !pulled && !started && failed.Reason != "":
		return waiting("ErrImagePull", failed.Message)
	case !started && failed.Reason != "":
		return waiting("CreateContainerConfigError", strings.TrimPrefix(failed.Message, "Error: "))
	case slices.ContainsFunc(events, func(e corev1.Event) bool { return strings.HasPrefix(e.Message, "Back-off restarting") }):
		return waiting(crashLoopBackOff, "")
	case started:
		return corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	}
	return waiting("ContainerCreating", "")
}
