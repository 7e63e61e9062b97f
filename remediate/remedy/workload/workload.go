// Package workload is the remedy orphan-workload, and what a new selector takes for any workload.
package workload

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/message"
	"github.com/helm-remediator/helm-remediator/remediate/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// Remedy creates a Deployment or DaemonSet again with a new selector, while its pods keep running.
var Remedy remedy.Remedy = orphan{}

type orphan struct{}

// Selector is a workload's selector.
var Selector = remedy.Field{Path: selectorPath, Show: func(value any) string {
	return metav1.FormatLabelSelector(kube.Decode[metav1.LabelSelector](value))
}}

// Handling relabels a workload's pods and templates for a new selector.
var Handling = replace.Handling{Family: familyOf, Follow: func(graft, _ *kube.Object, change *replace.Change) {
	if slices.Contains(change.Fields, selectorPath) {
		relabel(graft, "spec.template.metadata.labels", selectorKeys(change.Target), templateLabels(change.Target))
	}
}}

func (orphan) Name() v1alpha1.Remedy { return v1alpha1.OrphanWorkload }

func (orphan) Kinds() (kinds []remedy.Kind) {
	for _, name := range []string{"Deployment", "DaemonSet"} {
		kinds = append(kinds, remedy.Kind{
			Group: "apps", Name: name, Fields: []remedy.Field{Selector}, Follows: []string{"spec.template"}, Handling: Handling,
		})
	}
	return kinds
}

func (orphan) Explain(r message.Refusal) remedy.Explanation {
	return remedy.Explanation{
		Does:  "The workload must be created again with its new selector, while its pods are relabelled and keep running.",
		Cause: SelectorCause(r),
	}
}

// SelectorCause warns of the usual reason for a refused selector.
func SelectorCause(r message.Refusal) string {
	if !slices.Contains(r.Fields, selectorPath) {
		return ""
	}
	return "If the selector holds a version label, take that out, or each upgrade will be refused."
}

func (orphan) Steps(work json.RawMessage, setup remedy.Setup) ([]step.Step, error) {
	return remedy.EachChange(work, func(change *replace.Change) []step.Step {
		return []step.Step{replace.Replacement{Change: change, Handling: Handling}.Recreate(setup.Notes)}
	})
}

func (orphan) Plan(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	if err := AddReplacement(ctx, d, b); err != nil {
		return "", err
	}
	return kube.Sentences("Its pods are relabelled and keep running.", Deselected(ctx, d, b)), nil
}

// AddReplacement adds a workload's replacement to a draft. Another release's plan may want to stop that workload.
func AddReplacement(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) error {
	if err := d.AddReplacement(ctx, b); err != nil {
		return err
	}
	d.Shared = append(d.Shared, b.Ref)
	if family := familyOf(&b.Change); family != nil {
		d.Need(family.Members().Needs("get", "list", "watch", "patch", "delete", "create"), kube.Pods.In(b.Namespace).Needs("list", "patch"))
	}
	return nil
}

// Deselected names the Services that select a workload's pods by a label which has to change.
// It only informs, so it says nothing where Services cannot be read.
func Deselected(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) string {
	before, after := labels.Set(templateLabels(b.Live)), labels.Set(templateLabels(b.Graft()))
	var services corev1.ServiceList
	if labels.Equals(before, after) || d.Client.List(ctx, &services, client.InNamespace(b.Namespace)) != nil {
		return ""
	}
	var names []string
	for _, service := range services.Items {
		if selector := labels.SelectorFromSet(service.Spec.Selector); selector.Matches(before) && !selector.Matches(after) {
			names = append(names, service.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "These Services select the old labels, and lose their endpoints until Helm updates them: " + strings.Join(names, ", ") + "."
}
