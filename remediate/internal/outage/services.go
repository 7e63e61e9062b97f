package outage

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

func specOf(service *kube.Object) corev1.ServiceSpec { return kube.As[corev1.Service](service).Spec }

// checkService finds out whether a Service that reaches pods today would stop doing so. It need not be the chart's.
func (s *scene) checkService(live *kube.Object) {
	ref, before, after := kube.RefTo(live), specOf(live), specOf(live)
	written := s.written(ref)
	if written != nil {
		after = specOf(written.Want)
		after.Selector = merged(before.Selector, specOf(written.Base).Selector, after.Selector)
	}
	had, has := selected(s.today, labels.SelectorFromSet(before.Selector)), selected(s.waiting, labels.SelectorFromSet(after.Selector))
	switch {
	case len(before.Selector) == 0 || len(after.Selector) == 0 || len(had) == 0:
		return
	case len(has) == 0 && labels.Equals(before.Selector, after.Selector):
		s.add("%s would have no endpoints: it would still select %s, and the failed upgrade would give its pods other labels.", ref, labels.Set(after.Selector))
		return
	case len(has) == 0:
		s.add("%s would have no endpoints: the failed upgrade would give it the selector %s, which no running pod matches.", ref, labels.Set(after.Selector))
		return
	}
	for _, port := range after.Ports {
		target := targetOf(port)
		worked := slices.ContainsFunc(before.Ports, func(old corev1.ServicePort) bool {
			return (old.Port == port.Port || old.Name == port.Name) && declares(had, targetOf(old))
		})
		// A container may listen on a port that it does not declare, so a number counts only if the other half of the change is stuck.
		halfDone := slices.ContainsFunc(s.stuck, func(obj release.Object) bool {
			return kube.RefTo(obj.Want) == ref || declares([]pod{templateOf(obj.Want)}, target)
		})
		if worked && !declares(has, target) && (target.Type == intstr.String || halfDone) {
			s.add("%s would not answer on port %d: it would send that to the port %s, which no running pod would have.", ref, port.Port, target.String())
		}
	}
}

func targetOf(port corev1.ServicePort) intstr.IntOrString {
	if port.TargetPort.StrVal == "" && port.TargetPort.IntVal == 0 {
		return intstr.FromInt32(port.Port)
	}
	return port.TargetPort
}

func declares(pods []pod, target intstr.IntOrString) bool {
	return slices.ContainsFunc(pods, func(p pod) bool {
		return slices.ContainsFunc(p.ports, func(port corev1.ContainerPort) bool {
			return target == intstr.FromInt32(port.ContainerPort) || target == intstr.FromString(port.Name)
		})
	})
}

// checkNewService finds the routes and webhooks that would be switched to a new Service without pods.
func (s *scene) checkNewService(service *kube.Object, all []release.Object) {
	selector, name := specOf(service).Selector, service.GetName()
	if len(selector) == 0 || len(selected(s.waiting, labels.SelectorFromSet(selector))) > 0 {
		return
	}
	for _, obj := range all {
		ref := kube.RefTo(obj.Want)
		// Kinds without a namespace name the Service's.
		inReach := ref.Namespace == "" || s.written(ref) != nil
		if inReach && routesTo(obj.Want.Object, "", name) && !obj.New && !routesTo(obj.Base.Object, "", name) {
			s.add("%s would send its traffic to the new %s, which would have no endpoints: no running pod matches %s.", ref, kube.RefTo(service), labels.Set(selector))
		}
	}
}

// backendKeys are the fields under which Ingresses, the Gateway API, webhooks, OpenShift and Traefik name a Service.
var backendKeys = []string{"service", "backendRefs", "to", "services"}

func routesTo(value any, key, service string) bool {
	switch typed := value.(type) {
	case []any:
		return slices.ContainsFunc(typed, func(item any) bool { return routesTo(item, key, service) })
	case map[string]any:
		if typed["name"] == service && slices.Contains(backendKeys, key) {
			return true
		}
		for inner, item := range typed {
			if routesTo(item, inner, service) {
				return true
			}
		}
	}
	return false
}
