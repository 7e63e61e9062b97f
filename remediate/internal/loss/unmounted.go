package loss

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// use is how far a workload uses a claim. Zero means that it does not use it at all.
type use int

const (
	// declared is for a volume that no container of the chart mounts. An injected container may still mount it.
	declared use = iota + 1
	mounted
)

// workloadsOf returns the long-running workloads. Each is read as a StatefulSet, since the other kinds have their pod template in the same
// place. Jobs are left out, because a backup Job that reads the old claim does not give the application its data. CronJobs are too.
func workloadsOf(objects []*kube.Object) (all []*appsv1.StatefulSet) {
	for _, obj := range objects {
		var set *appsv1.StatefulSet
		switch ref := kube.RefTo(obj); {
		case ref.Is(kube.Pods):
			set = &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{Template: corev1.PodTemplateSpec{Spec: kube.As[corev1.Pod](obj).Spec}}}
		case !ref.Is(kube.Jobs) && kube.Value(obj, "spec.template.spec") != nil:
			set = kube.As[appsv1.StatefulSet](obj)
		default:
			continue
		}
		set.Kind, set.Namespace, set.Name = obj.GetKind(), obj.GetNamespace(), obj.GetName()
		all = append(all, set)
	}
	return all
}

// cronJobsOf returns the CronJobs, in the same form as workloadsOf.
func cronJobsOf(objects []*kube.Object) (all []*appsv1.StatefulSet) {
	for _, obj := range objects {
		if template := kube.Value(obj, "spec.jobTemplate.spec.template"); template != nil {
			set := &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{Template: *kube.Decode[corev1.PodTemplateSpec](template)}}
			set.Kind, set.Namespace, set.Name = obj.GetKind(), obj.GetNamespace(), obj.GetName()
			all = append(all, set)
		}
	}
	return all
}

// useOf returns how a workload uses the volume with this name.
func useOf(w *appsv1.StatefulSet, volume string) use {
	pod := w.Spec.Template.Spec
	if slices.ContainsFunc(slices.Concat(pod.InitContainers, pod.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume }) ||
			slices.ContainsFunc(c.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == volume })
	}) {
		return mounted
	}
	return declared
}

// bestUse returns the most that one of the workloads does with a claim.
func bestUse(workloads []*appsv1.StatefulSet, claim kube.Ref) (best use) {
	for _, w := range workloads {
		if w.Namespace != claim.Namespace {
			continue
		}
		if template, made := kube.TemplateOf(w, claim.Name); made && kube.Ordinal(claim.Name) >= kube.FirstOrdinal(w) {
			best = max(best, useOf(w, template.Name))
		}
		for _, volume := range w.Spec.Template.Spec.Volumes {
			// A claim template takes the place of a volume of the same name.
			replaced := slices.ContainsFunc(w.Spec.VolumeClaimTemplates, func(template corev1.PersistentVolumeClaim) bool { return template.Name == volume.Name })
			if source := volume.PersistentVolumeClaim; source != nil && source.ClaimName == claim.Name && !replaced {
				best = max(best, useOf(w, volume.Name))
			}
		}
	}
	return best
}

// findUnmounted finds the claims that the application uses now, and would no longer use.
// It makes no request unless the manifests suggest that there is one.
func (s *survey) findUnmounted(ctx context.Context, before, after []*kube.Object) error {
	if err := s.findLeft(ctx, workloadsOf(before), workloadsOf(after)); err != nil {
		return err
	}
	// A CronJob that stays has lost its data too. One that goes, such as a backup, leaves no application without it.
	next := cronJobsOf(after)
	staying := slices.DeleteFunc(cronJobsOf(before), func(old *appsv1.StatefulSet) bool {
		return !slices.ContainsFunc(next, func(job *appsv1.StatefulSet) bool { return job.Namespace == old.Namespace && job.Name == old.Name })
	})
	return s.findLeft(ctx, staying, append(next, workloadsOf(after)...))
}

func (s *survey) findLeft(ctx context.Context, former, next []*appsv1.StatefulSet) error {
	for _, old := range former {
		claims, only := kube.Claims.In(old.Namespace), []*appsv1.StatefulSet{old}
		isLeft := func(claim kube.Ref) bool { return bestUse(next, claim) < bestUse(only, claim) }
		var left []kube.Ref
		if slices.ContainsFunc(old.Spec.VolumeClaimTemplates, func(template corev1.PersistentVolumeClaim) bool {
			return isLeft(claims.Named(kube.ClaimName(old, template.Name, kube.FirstOrdinal(old))))
		}) {
			made, err := s.claimsOf(ctx, old)
			if err != nil {
				return err
			}
			left = slices.DeleteFunc(made, func(claim kube.Ref) bool { return !isLeft(claim) })
		}
		for _, volume := range old.Spec.Template.Spec.Volumes {
			if source := volume.PersistentVolumeClaim; source != nil && isLeft(claims.Named(source.ClaimName)) {
				live, err := claims.Named(source.ClaimName).Get(ctx, s.Client)
				if live != nil || apierrors.IsForbidden(err) {
					left = append(left, claims.Named(source.ClaimName))
				} else if err != nil {
					return err
				}
			}
		}
		for _, claim := range left {
			s.add(claim, Unmounted, "To go on with that data, have the chart mount this claim.",
				"The application would start empty. After the upgrade, nothing in the chart would use %s %s, which %s %s/%s uses now. The data stays in %s.",
				claim.Kind, claim.Name, old.Kind, old.Namespace, old.Name, claim)
		}
	}
	return nil
}
