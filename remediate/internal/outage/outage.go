// Package outage foretells what an upgrade breaks while it is half applied. Helm goes on past a refused update, so every other object
// gets its new state. The package only reads.
package outage

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

var policies = kube.Ref{APIVersion: "networking.k8s.io/v1", Kind: "NetworkPolicy"}

// scene is one namespace during the wait.
type scene struct {
	// applied are the chart's objects that Helm would write, and stuck are the others.
	applied, stuck []release.Object
	// today are the pods that run now, and waiting are those that would run until the repair.
	today, waiting []pod
	// unbound are the stuck claims that have no volume.
	unbound []kube.Ref
	found   []string
}

// Foresee returns a sentence for each outage. The function isStuck tells the objects that would keep their live state.
// Unbound are the claims among them that have no volume.
func Foresee(ctx context.Context, c client.Reader, objects []release.Object, isStuck func(kube.Ref) bool, unbound []kube.Ref) (found []string, _ error) {
	scenes := map[string]*scene{}
	for _, obj := range objects {
		ref := kube.RefTo(obj.Want)
		if scenes[ref.Namespace] == nil {
			scenes[ref.Namespace] = &scene{unbound: unbound}
		}
		if s := scenes[ref.Namespace]; isStuck(ref) {
			s.stuck = append(s.stuck, obj)
		} else {
			s.applied = append(s.applied, obj)
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(scenes)) {
		s := scenes[namespace]
		if namespace == "" || !slices.ContainsFunc(s.applied, s.mayDisrupt) {
			continue
		}
		if err := s.survey(ctx, c, namespace, objects); err != nil {
			return found, err
		}
		found = append(found, s.found...)
	}
	return found, nil
}

// mayDisrupt reports whether an applied object is worth any request.
func (s *scene) mayDisrupt(obj release.Object) bool {
	switch ref := kube.RefTo(obj.Want); {
	case ref.Is(kube.Services):
		return obj.New || !kube.Same(obj.Want, obj.Base, "spec.selector", "spec.ports")
	case ref.Is(policies):
		return !kube.Same(obj.Want, obj.Base, "spec.podSelector")
	case isWorkload(ref):
		before, after := templateOf(obj.Base), templateOf(obj.Want)
		return !maps.Equal(before.labels, after.labels) || !slices.Equal(before.ports, after.ports) || s.missing(obj) != ""
	}
	return false
}

func (s *scene) survey(ctx context.Context, c client.Reader, namespace string, all []release.Object) error {
	var pods corev1.PodList
	if err := c.List(ctx, &pods, client.InNamespace(namespace)); err != nil {
		return err
	}
	s.roll(pods.Items)
	services, err := kube.Services.In(namespace).List(ctx, c)
	if err != nil {
		return err
	}
	for _, live := range services {
		s.checkService(live)
	}
	for _, obj := range s.applied {
		ref := kube.RefTo(obj.Want)
		if ref.Is(kube.Services) && !slices.ContainsFunc(services, func(live *kube.Object) bool { return live.GetName() == ref.Name }) {
			s.checkNewService(obj.Want, all)
		}
	}
	return s.checkPolicies(ctx, c, namespace)
}

func (s *scene) add(format string, args ...any) {
	s.found = append(s.found, fmt.Sprintf(format, args...))
}

// written returns what Helm would write to a live object, or nil.
func (s *scene) written(ref kube.Ref) *release.Object {
	if i := slices.IndexFunc(s.applied, func(obj release.Object) bool { return kube.RefTo(obj.Want) == ref }); i >= 0 {
		return &s.applied[i]
	}
	return nil
}

// checkPolicies finds the pods that one of the chart's network policies would stop allowing, while another policy isolates them.
func (s *scene) checkPolicies(ctx context.Context, c client.Reader, namespace string) error {
	var live *networkingv1.NetworkPolicyList
	for _, obj := range s.applied {
		ref := kube.RefTo(obj.Want)
		if !ref.Is(policies) {
			continue
		}
		before, after := selectorAt(obj.Base, "spec.podSelector"), selectorAt(obj.Want, "spec.podSelector")
		left := slices.DeleteFunc(selected(s.waiting, before), func(p pod) bool { return after.Matches(p.labels) })
		if len(left) == 0 {
			continue
		}
		if live == nil {
			live = &networkingv1.NetworkPolicyList{}
			if err := c.List(ctx, live, client.InNamespace(namespace)); err != nil {
				return err
			}
		}
		own := slices.IndexFunc(live.Items, func(policy networkingv1.NetworkPolicy) bool { return policy.Name == ref.Name })
		for _, other := range live.Items {
			selector := selectorOf(&other.Spec.PodSelector)
			if next := s.written(ref.Named(other.Name)); next != nil {
				selector = selectorAt(next.Want, "spec.podSelector")
			}
			if own >= 0 && len(selected(left, selector)) > 0 && isolates(other.Spec, live.Items[own].Spec) {
				s.add("%s would no longer select the running pods, so NetworkPolicy %s would cut off the traffic that it allows.", ref, other.Name)
				break
			}
		}
	}
	return nil
}

// isolates reports whether a policy restricts a direction in which another allows something.
func isolates(policy, allowing networkingv1.NetworkPolicySpec) bool {
	return len(allowing.Ingress) > 0 && slices.Contains(policy.PolicyTypes, networkingv1.PolicyTypeIngress) ||
		len(allowing.Egress) > 0 && slices.Contains(policy.PolicyTypes, networkingv1.PolicyTypeEgress)
}

// merged returns labels as Helm's merge leaves them: what others have added stays.
func merged(live, deployed, wanted labels.Set) labels.Set {
	kept := maps.Clone(live)
	maps.DeleteFunc(kept, func(key, _ string) bool { return deployed.Has(key) })
	return labels.Merge(kept, wanted)
}
