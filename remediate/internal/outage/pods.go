package outage

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// pod is what decides whether traffic reaches a pod.
type pod struct {
	labels labels.Set
	ports  []corev1.ContainerPort
}

func podOf(meta metav1.ObjectMeta, spec corev1.PodSpec) pod {
	p := pod{labels: meta.Labels}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		p.ports = append(p.ports, container.Ports...)
	}
	return p
}

func templateOf(workload *kube.Object) pod {
	template := kube.Decode[corev1.PodTemplateSpec](kube.Value(workload, "spec.template"))
	return podOf(template.ObjectMeta, template.Spec)
}

func isWorkload(ref kube.Ref) bool {
	return ref.GroupKind().Group == kube.Deployments.GroupKind().Group
}

func selectorOf(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

func selectorAt(obj *kube.Object, path string) labels.Selector {
	return selectorOf(kube.Decode[metav1.LabelSelector](kube.Value(obj, path)))
}

func selected(pods []pod, selector labels.Selector) []pod {
	return slices.DeleteFunc(slices.Clone(pods), func(p pod) bool { return !selector.Matches(p.labels) })
}

// roll works out which pods would run once the applied workloads have rolled out.
func (s *scene) roll(live []corev1.Pod) {
	for _, p := range live {
		if !kube.PodEnded(&p) && p.DeletionTimestamp == nil {
			s.today = append(s.today, podOf(p.ObjectMeta, p.Spec))
		}
	}
	s.waiting = slices.Clone(s.today)
	for _, obj := range s.applied {
		ref := kube.RefTo(obj.Want)
		if !isWorkload(ref) {
			continue
		}
		selector, before, after := selectorAt(obj.Want, "spec.selector"), templateOf(obj.Base), templateOf(obj.Want)
		replicas, running := kube.Value(obj.Want, "spec.replicas"), len(selected(s.today, selector))
		switch key := s.missing(obj); {
		case replicas == int64(0):
		case (obj.New || running == 0) && key == "":
			s.waiting = append(s.waiting, after)
		case kube.Text(obj.Want, "spec.updateStrategy.type") == "OnDelete", kube.Value(obj.Want, "spec.paused") == true:
		case key != "":
			// A rolling update keeps the old pods while the new ones do not start, unless it has to stop the only one first.
			if !obj.New && running > 0 && (kube.Text(obj.Want, "spec.strategy.type") == "Recreate" || !ref.Is(kube.Deployments) && running == 1) {
				s.add("%s would stop its pods, and the new ones would not start: they need %s, whose update is refused.", ref, key)
			}
		default:
			for i, p := range s.today {
				if selector.Matches(p.labels) {
					// What has been injected into a pod would be injected again.
					injected := slices.DeleteFunc(slices.Clone(p.ports), func(port corev1.ContainerPort) bool {
						return slices.ContainsFunc(before.ports, func(old corev1.ContainerPort) bool { return old.ContainerPort == port.ContainerPort })
					})
					s.waiting[i] = pod{merged(p.labels, before.labels, after.labels), append(injected, after.ports...)}
				}
			}
		}
	}
}

// missing names something that a workload's pods need: an unbound claim, or a key that the upgrade adds to a stuck ConfigMap or Secret.
// Otherwise it returns "".
func (s *scene) missing(workload release.Object) string {
	spec := kube.Decode[corev1.PodSpec](kube.Value(workload.Want, "spec.template.spec"))
	var missing string
	need := func(kind, name, key string, optional *bool) {
		for _, obj := range s.stuck {
			if obj.Want.GetKind() == kind && obj.Want.GetName() == name && (optional == nil || !*optional) && hasKey(obj.Want, key) && !hasKey(obj.Base, key) {
				missing = fmt.Sprintf("the key %s of %s", key, kube.RefTo(obj.Want))
			}
		}
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, env := range container.Env {
			if from := env.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
				need("ConfigMap", from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Key, from.ConfigMapKeyRef.Optional)
			} else if from != nil && from.SecretKeyRef != nil {
				need("Secret", from.SecretKeyRef.Name, from.SecretKeyRef.Key, from.SecretKeyRef.Optional)
			}
		}
	}
	for _, volume := range spec.Volumes {
		if from := volume.ConfigMap; from != nil {
			for _, item := range from.Items {
				need("ConfigMap", from.Name, item.Key, from.Optional)
			}
		} else if from := volume.Secret; from != nil {
			for _, item := range from.Items {
				need("Secret", from.SecretName, item.Key, from.Optional)
			}
		} else if from := volume.PersistentVolumeClaim; from != nil {
			if claim := kube.Claims.In(workload.Want.GetNamespace()).Named(from.ClaimName); slices.Contains(s.unbound, claim) {
				missing = claim.String()
			}
		}
	}
	return missing
}

func hasKey(obj *kube.Object, key string) bool {
	return slices.ContainsFunc([]string{"data", "stringData", "binaryData"}, func(field string) bool {
		entries, _ := obj.Object[field].(map[string]any)
		return entries[key] != nil
	})
}
