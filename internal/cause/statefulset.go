package cause

import (
	"cmp"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
)

// abandonedPod is for a pod that its StatefulSet waits for, although the set has moved on to another template.
func abandonedPod(s *suspect) *Cause {
	set, pod := s.statefulSet(), s.pod
	if set == nil || !kube.IsLeftBehind(set, pod) || kube.PodReady(pod) && !s.flaps(pod) || s.own == nil || outlasts(s, &set.Spec.Template) {
		return nil
	}
	// If a pod of the new template is in trouble too, deleting an old one could only spread that.
	if slices.ContainsFunc(s.namespace().podsOf(s.top()), func(other *corev1.Pod) bool {
		return kube.RevisionOf(other) == set.Status.UpdateRevision && !kube.PodReady(other)
	}) {
		return nil
	}
	// The claim would go with the pod, so saving its data comes first.
	for name := range pvc.Of(&pod.Spec) {
		if claim := s.claim(name); claim != nil && claim.DeletionTimestamp != nil {
			c := s.claimTerminating(claim)
			c.Evidence = append(c.Evidence, fmt.Sprintf("StatefulSet %s waits for %s, which is not Ready and has an old revision.", set.Name, s.ref))
			c.Advice += " Then delete that pod."
			return c
		}
	}
	advice := "Delete the pod."
	if s.own.Reason == ProbeFailing || s.own.Reason == StillRunning {
		advice = "The pod runs, so read its log first. If it is only slow to start, wait for it. Otherwise delete it."
	}
	return &Cause{
		Reason:  AbandonedPod,
		Message: fmt.Sprintf("%s is not Ready, and belongs to a revision that StatefulSet %s has left behind. The set does not replace it until it is Ready.", s.ref, set.Name),
		Evidence: []string{
			fmt.Sprintf("The pod has revision %s, and the set wants %s.", kube.RevisionOf(pod), set.Status.UpdateRevision), s.own.Message,
		},
		Advice:   advice + " The set creates it again from its current template, with the same claims.",
		Commands: []Command{on("delete", s.ref)},
	}
}

// outlasts reports whether a pod's own cause would meet a pod of the new template too, or is not the pod's fault at all.
func outlasts(s *suspect, next *corev1.PodTemplateSpec) bool {
	old, template := &s.pod.Spec, &next.Spec
	same := func(a, b any) bool { return equality.Semantic.DeepEqual(a, b) }
	switch own := s.own; own.Reason {
	case ImagePull:
		c := s.waiting(pullFailures...).Name
		// A webhook or the service account may have added pull secrets to the pod.
		return specOf(old, c).Image == specOf(template, c).Image && !slices.ContainsFunc(template.ImagePullSecrets, func(secret corev1.LocalObjectReference) bool {
			return !slices.Contains(old.ImagePullSecrets, secret)
		}) && specOf(old, c).ImagePullPolicy == specOf(template, c).ImagePullPolicy
	case MissingReference:
		return pvc.VolumeFor(template, own.Object.Name) != "" ||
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
		return !own.Object.Is(kube.Claims) || fromTemplate || pvc.VolumeFor(template, own.Object.Name) != ""
	}
	return !changesPod(s.pod, next)
}

// changesPod reports whether a template would make a pod that runs differently. A label, which any new version of a chart changes, does not count.
// The pod may have more than its template had, since Kubernetes and webhooks add to it.
func changesPod(pod *corev1.Pod, template *corev1.PodTemplateSpec) bool {
	same := equality.Semantic.DeepEqual
	for key, value := range template.Annotations {
		if pod.Annotations[key] != value {
			return true
		}
	}
	dropsFailing := slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return !c.Ready && !slices.ContainsFunc(template.Spec.Containers, func(kept corev1.Container) bool { return kept.Name == c.Name })
	})
	return dropsFailing || cmp.Or(pod.Spec.ServiceAccountName, "default") != cmp.Or(template.Spec.ServiceAccountName, "default") ||
		lacksAny(pod.Spec.Volumes, template.Spec.Volumes) || !same(pod.Spec.SecurityContext, template.Spec.SecurityContext) ||
		len(pod.Spec.InitContainers) > len(template.Spec.InitContainers) ||
		slices.ContainsFunc(slices.Concat(template.Spec.InitContainers, template.Spec.Containers), func(c corev1.Container) bool {
			was := specOf(&pod.Spec, c.Name)
			return lacksAny(was.VolumeMounts, c.VolumeMounts) || !same(
				[]any{c.Image, c.Command, c.Args, c.Env, c.EnvFrom, c.Resources.Limits, c.SecurityContext, c.StartupProbe, c.LivenessProbe, c.ReadinessProbe, c.Lifecycle},
				[]any{was.Image, was.Command, was.Args, was.Env, was.EnvFrom, was.Resources.Limits, was.SecurityContext, was.StartupProbe, was.LivenessProbe, was.ReadinessProbe, was.Lifecycle})
		})
}

func lacksAny[T any](has, wanted []T) bool {
	return slices.ContainsFunc(wanted, func(one T) bool {
		return !slices.ContainsFunc(has, func(other T) bool { return equality.Semantic.DeepEqual(one, other) })
	})
}

// withReplacement adds to a pod's causes that a corrected template will not reach the pod by itself.
func (s *suspect) withReplacement(causes []Cause, isAbandoned bool) []Cause {
	set := s.statefulSet()
	if set == nil || isAbandoned || set.Spec.PodManagementPolicy == appsv1.ParallelPodManagement {
		return causes
	}
	for i, c := range causes {
		if slices.Contains([]Reason{ImagePull, Unschedulable, CannotStart, OutOfMemory, CrashLoop, ProbeFailing, MissingReference}, c.Reason) {
			causes[i].Advice += " If you change the pod's template, delete the pod afterwards or approve the plan that does. A StatefulSet does not replace a pod that is not Ready."
		}
	}
	return causes
}
