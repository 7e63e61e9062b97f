package workload

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// planServices plans for the Services that select a workload's pods by a label which is changed or removed.
func (w *Work) planServices(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (impact string, _ error) {
	before, relabelled := templateLabels(b.Live), templateLabels(b.Repaired())
	upgraded := merged(relabelled, templateLabels(cmp.Or(b.Deployed, b.Target)), templateLabels(b.Target))
	if stays := labels.SelectorFromSet(before); stays.Matches(upgraded) && stays.Matches(labels.Set(relabelled)) {
		return "", nil
	}
	services, err := kube.Services.In(b.Namespace).List(ctx, d.Client)
	if err != nil {
		return "", err
	}
	var pods corev1.PodList
	if err := d.Client.List(ctx, &pods, client.InNamespace(b.Namespace), client.MatchingLabels(before)); err != nil {
		return "", err
	}
	var follow, wait []string
	for _, live := range services {
		selector := serviceSelector(live)
		own, selected := ownLabels(selector, before, pods.Items)
		selects := func(selector, template labels.Set) bool {
			return selector.AsSelector().Matches(labels.Merge(own, template))
		}
		if !selected || selects(selector, relabelled) && selects(selector, upgraded) {
			continue
		}
		next, chart := afterUpgrade(d, live)
		switch {
		case len(next) > 0 && !selects(next, upgraded) && !slices.ContainsFunc(d.Target.Objects, func(o release.Object) bool {
			template := templateLabels(o.Want)
			return o.Want.GetNamespace() == b.Namespace && len(template) > 0 && selects(next, template)
		}):
			return "", step.Failf("Service %s would lose these pods for good, since they will be labelled %s and it will select %s: %s",
				live.GetName(), upgraded, next, selectBoth)
		case selects(selector, relabelled):
		case d.StaysHalfApplied && chart != nil && len(next) > 0 && !selects(next, before) && d.Target.Method.DryRun(ctx, d.Client, *chart, live) == nil:
			// The failed upgrade will have taken this Service off the pods, so the controller's plan has nothing to do for it.
		case chart != nil && len(next) > 0 && selects(next, relabelled) && d.Owner.Owns(live):
			if err := d.Target.Method.DryRun(ctx, d.Client, *chart, live); err == nil {
				w.addService(d, live, next)
				follow = append(follow, live.GetName())
				continue
			} else if !kube.IsAnswer(err) {
				return "", err
			}
			// A Service that Helm cannot update has a remedy of its own, which may replace it.
			fallthrough
		default:
			wait = append(wait, live.GetName())
		}
	}
	if len(follow) > 0 {
		impact = "These Services select the old labels, and get the chart's selector as soon as the pods are relabelled: " + strings.Join(follow, ", ") + "."
	}
	if len(wait) == 0 {
		return impact, nil
	}
	if i := slices.IndexFunc(d.Target.Hooks, delaysUpgrade); i >= 0 {
		return "", step.Failf("Service %s would be without these pods while the pre-upgrade hook %s runs, and for good if that fails: %s",
			wait[0], d.Target.Hooks[i].Name, selectBoth)
	}
	return kube.Sentences(impact, "These Services select the old labels, and lose their endpoints until Helm updates them: "+strings.Join(wait, ", ")+"."), nil
}

const selectBoth = "first give the Service a selector that matches both the old and the new labels, in the chart too if it is there"

func delaysUpgrade(h release.Hook) bool {
	return slices.Contains(h.Events, "pre-upgrade") && (h.Kind == kube.Jobs.Kind || h.Kind == kube.Pods.Kind)
}

func serviceSelector(service *kube.Object) labels.Set {
	selector, _, _ := unstructured.NestedStringMap(service.Object, "spec", "selector")
	return selector
}

// merged returns labels as Helm's merge leaves them: what others have added stays.
func merged(live, deployed, wanted labels.Set) labels.Set {
	kept := maps.Clone(live)
	maps.DeleteFunc(kept, func(key, _ string) bool { return deployed.Has(key) })
	return labels.Merge(kept, wanted)
}

// ownLabels reports whether a selector picks any of a template's pods.
// It also returns the selector's labels that are not from the template, such as a pod's role.
func ownLabels(selector, template labels.Set, pods []corev1.Pod) (own labels.Set, selected bool) {
	own = maps.Clone(selector)
	maps.DeleteFunc(own, func(key, _ string) bool { return template.Has(key) })
	matches := selector.AsSelector().Matches
	return own, len(selector) > 0 && (matches(template) || slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return matches(labels.Set(pod.Labels)) }))
}

// afterUpgrade returns a Service's selector as the upgrade leaves it, or nil if the upgrade deletes the Service.
// It also returns the chart's Service, if there is one.
func afterUpgrade(d *remedy.Draft, live *kube.Object) (next labels.Set, chart *release.Object) {
	same := func(obj *kube.Object) bool { return kube.RefTo(obj) == kube.RefTo(live) }
	if i := slices.IndexFunc(d.Target.Objects, func(o release.Object) bool { return same(o.Want) }); i >= 0 {
		chart = &d.Target.Objects[i]
		return merged(serviceSelector(live), serviceSelector(chart.Base), serviceSelector(chart.Want)), chart
	}
	if slices.ContainsFunc(d.Target.Dropped, same) && !release.IsKeptInUpgrade(live) {
		return nil, nil
	}
	return serviceSelector(live), nil
}

// addService plans to give a Service its new selector, unless another workload's work does that already.
func (w *Work) addService(d *remedy.Draft, live *kube.Object, selector labels.Set) {
	ref := kube.RefTo(live)
	for _, part := range d.Parts {
		if others, ok := part.Work.(*[]*Work); ok && slices.ContainsFunc(*others, func(other *Work) bool {
			return slices.ContainsFunc(other.Services, func(c *replace.Change) bool { return c.Ref == ref })
		}) {
			return
		}
	}
	target := &kube.Object{}
	target.SetGroupVersionKind(ref.GroupVersionKind())
	_ = unstructured.SetNestedStringMap(target.Object, selector, "spec", "selector")
	w.Services = append(w.Services, &replace.Change{Ref: ref, UID: live.GetUID(), Fields: []string{selectorPath}, Target: target})
	d.Need(ref.Needs("get", "patch"))
}
