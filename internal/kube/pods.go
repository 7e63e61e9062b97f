package kube

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// ReadySince returns when a pod became Ready. It reports false for a pod that is not Ready, or is being deleted.
func ReadySince(pod *corev1.Pod) (time.Time, bool) {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil {
			return c.LastTransitionTime.Time, true
		}
	}
	return time.Time{}, false
}

// PodReady reports whether a pod is Ready, and is not being deleted.
func PodReady(pod *corev1.Pod) bool {
	_, ready := ReadySince(pod)
	return ready
}

// PodEnded reports whether all of a pod's containers have ended for good.
func PodEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Expires reports whether an object is a Job that Kubernetes deletes after it has ended, so that its absence is no fault.
func Expires(obj *Object) bool {
	return RefTo(obj).Is(Jobs) && Value(obj, "spec.ttlSecondsAfterFinished") != nil
}

// JobRunning reports whether a Job has running pods, or is about to have some.
func JobRunning(job *batchv1.Job) bool {
	return !JobHas(job, batchv1.JobComplete, batchv1.JobFailed) && (job.Status.Active > 0 || !ptr.Deref(job.Spec.Suspend, false))
}

// JobHas reports whether one of the conditions is true of a Job.
func JobHas(job *batchv1.Job, kinds ...batchv1.JobConditionType) bool {
	return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return slices.Contains(kinds, c.Type) && c.Status == corev1.ConditionTrue
	})
}
