// Package workload implements the remedy orphan-workload. It also holds what any workload needs for a new selector.
package workload

import (
	"context"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Remedy creates a Deployment or DaemonSet again with a new selector, while its pods keep running.
var Remedy = &remedy.Remedy{Name: v1alpha1.OrphanWorkload, Kinds: kinds(), Explain: explain, Plan: plan, Steps: steps}

// Selector is a workload's selector.
var Selector = remedy.Field{Path: selectorPath, Show: func(value any) string {
	return metav1.FormatLabelSelector(kube.Decode[metav1.LabelSelector](value))
}}

// Handling relabels a workload's pods and templates for a new selector.
var Handling = replace.Handling{Dependents: dependentsOf, Follow: func(repaired, _ *kube.Object, change *replace.Change) {
	if slices.Contains(change.Fields, selectorPath) {
		relabel(repaired, "spec.template.metadata.labels", selectorKeys(change.Target), templateLabels(change.Target))
	}
}}

func kinds() (kinds []remedy.Kind) {
	for _, name := range []string{"Deployment", "DaemonSet"} {
		kinds = append(kinds, remedy.Kind{
			Group: "apps", Name: name, Fields: []remedy.Field{Selector}, Follows: []string{"spec.template"}, Handling: Handling,
		})
	}
	return kinds
}

func explain(r message.Refusal) remedy.Explanation {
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

func steps(work json.RawMessage, setup remedy.Setup) ([]step.Step, error) {
	return remedy.EachItem(work, func(w Work) []step.Step { return w.Steps(Handling, setup.Notes) })
}

func plan(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	services, err := AddReplacement(ctx, d, b)
	if err != nil {
		return "", err
	}
	return kube.Sentences("Its pods are relabelled and keep running.", services), nil
}

// Work is a workload's replacement.
type Work struct {
	*replace.Change
	// Services get the chart's selector once the pods have their new labels.
	Services []*replace.Change `json:"services,omitempty"`
	// ClaimsMove is set if the plan moves data from or to one of the workload's claim templates.
	ClaimsMove bool `json:"claimsMove,omitempty"`
}

// Steps returns the steps for the work, or nil if it is damaged.
func (w Work) Steps(handling replace.Handling, notes *step.Notes) []step.Step {
	if remedy.Incomplete(w.Change) {
		return nil
	}
	steps := []step.Step{replace.Replacement{Change: w.Change, Handling: handling}.Recreate(notes)}
	for _, service := range w.Services {
		if remedy.Incomplete(service) || !service.Is(kube.Services) {
			return nil
		}
		patch := replace.Replacement{Change: service}.InPlace()
		// The Service has no endpoints by now, so this step must not wait for the check that the upgrade is still wanted.
		patch.Effect = step.Harmless
		steps = append(steps, patch)
	}
	return steps
}

// AddReplacement adds a workload's replacement to a draft, and returns what that means for its Services.
// It locks the workload, since another release's plan may want to stop it.
func AddReplacement(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (services string, err error) {
	if err := d.ProveReplacement(ctx, b); err != nil {
		return "", err
	}
	w := &Work{Change: &b.Change, ClaimsMove: b.ClaimsMove}
	if dependents := dependentsOf(&b.Change); dependents != nil {
		d.Need(dependents.Members().Needs("get", "list", "watch", "patch", "delete", "create"), kube.Pods.In(b.Namespace).Needs("list", "patch"))
		if services, err = w.planServices(ctx, d, b); err != nil {
			return "", err
		}
	}
	remedy.Add(d, b, w)
	d.Shared = append(d.Shared, b.Ref)
	return services, nil
}
