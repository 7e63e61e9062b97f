package cause

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// abandonedPod is for a pod that its StatefulSet waits for, although the set has moved on to another template.
func abandonedPod(s *suspect) *Cause {
	set, pod := s.statefulSet(), s.pod
	if set == nil || !kube.IsLeftBehind(set, pod) || kube.PodReady(pod) && !s.flaps(pod) || s.own == nil || outlasts(s, &set.Spec.Template.Spec) {
		return nil
	}
	// If a pod of the new template is in trouble too, deleting an old one could only spread that.
	if slices.ContainsFunc(s.namespace().podsOf(s.top()), func(other *corev1.Pod) bool {
		return kube.RevisionOf(other) == set.Status.UpdateRevision && !kube.PodReady(other)
	}) {
		return nil
	}
	return &Cause{
		Reason:  AbandonedPod,
		Message: fmt.Sprintf("%s is not Ready, and belongs to a revision that StatefulSet %s has left behind. The set waits for it, and never replaces it.", s.ref, set.Name),
		Evidence: []string{
			fmt.Sprintf("The pod has revision %s, and the set wants %s.", kube.RevisionOf(pod), set.Status.UpdateRevision), s.own.Message,
		},
		Advice:   "Delete the pod. The set creates it again from its current template, with the same claims.",
		Commands: []Command{on("delete", s.ref)},
	}
}

// outlasts reports whether a pod's own cause would meet a pod of the new template too, or is not the pod's fault at all.
func outlasts(s *suspect, template *corev1.PodSpec) bool {
	old := &s.pod.Spec
	same := func(a, b any) bool { return equality.Semantic.DeepEqual(a, b) }
	switch own := s.own; own.Reason {
	case ImagePull:
		c := s.waiting(pullFailures...).Name
		// A webhook or the service account may have added pull secrets to the pod.
		return specOf(old, c).Image == specOf(template, c).Image && !slices.ContainsFunc(template.ImagePullSecrets, func(secret corev1.LocalObjectReference) bool {
			return !slices.Contains(old.ImagePullSecrets, secret)
		}) && specOf(old, c).ImagePullPolicy == specOf(template, c).ImagePullPolicy
	case MissingReference:
		return slices.Contains(claimsOf(template), own.Object.Name) ||
			slices.ContainsFunc(needsOf(s.ref.Namespace, template), func(n need) bool { return n.Ref == own.Object && s.isUnmet(n, false) })
	case OutOfMemory:
		return !slices.ContainsFunc(slices.Concat(template.InitContainers, template.Containers), func(c corev1.Container) bool {
			was := specOf(old, c.Name)
			return !same(c.Resources.Limits, was.Resources.Limits) || c.Image != was.Image || !same(c.Command, was.Command) || !same(c.Args, was.Args) || !same(c.Env, was.Env)
		})
	case Unschedulable:
		// Kubernetes adds tolerations to a pod, and copies its limits to its requests.
		return same(old.NodeSelector, template.NodeSelector) && same(old.Affinity, template.Affinity) && same(old.TopologySpreadConstraints, template.TopologySpreadConstraints) &&
			same(old.SchedulingGates, template.SchedulingGates) &&
			!slices.ContainsFunc(template.Tolerations, func(t corev1.Toleration) bool {
				return !slices.ContainsFunc(old.Tolerations, func(had corev1.Toleration) bool { return same(had, t) })
			}) &&
			!slices.ContainsFunc(template.Containers, func(c corev1.Container) bool {
				was := specOf(old, c.Name).Resources
				return !same(c.Resources.Limits, was.Limits) || !same(c.Resources.Requests, was.Requests) && (len(c.Resources.Requests) > 0 || len(was.Limits) == 0)
			})
	case ClaimPending, ClaimLost, Terminating, VolumeInUse, NodeTrouble, Progressing:
		_, fromTemplate := kube.TemplateOf(s.statefulSet(), own.Object.Name)
		return !own.Object.Is(kube.Claims) || fromTemplate || slices.Contains(claimsOf(template), own.Object.Name)
	}
	return false
}

// withReplacement adds to a pod's causes that a corrected template will not reach the pod by itself.
func (s *suspect) withReplacement(causes []Cause, isAbandoned bool) []Cause {
	set := s.statefulSet()
	if set == nil || isAbandoned || set.Spec.PodManagementPolicy == appsv1.ParallelPodManagement {
		return causes
	}
	for i, c := range causes {
		if slices.Contains([]Reason{ImagePull, Unschedulable, CannotStart, OutOfMemory, CrashLoop, ProbeFailing, MissingReference}, c.Reason) {
			causes[i].Advice += " If you change the pod's template, delete the pod afterwards, because a StatefulSet does not replace one that is not Ready."
		}
	}
	return causes
}
