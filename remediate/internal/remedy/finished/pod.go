// Package finished implements the remedies rerun-pod and delete-hook. Each deletes something that has run, so that Helm can create it again.
package finished

import (
	"context"
	"encoding/json"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// Pod deletes a pod of the chart that has ended.
var Pod = &remedy.Remedy{Name: v1alpha1.RerunPod, Kinds: podKinds(), Explain: explainPod, Plan: planPod, Steps: podSteps}

const podAdvice = "A pod's spec is fixed once it is created, and a running pod is never replaced for you. " +
	"Change the pod's owner (its Deployment, StatefulSet or Job), which then makes new pods, " +
	"or patch only the labels or the image instead of replacing the whole pod. " +
	"If the chart holds the pod itself, " + string(v1alpha1.RerunPod) + " deletes it once it has ended; else give it a new name."

func podKinds() []remedy.Kind {
	return []remedy.Kind{{
		Name: kube.Pods.Kind, Private: true, Unmarked: true, Unnamed: []string{""}, Fields: remedy.Fields("spec"),
		Advice: func([]string) string { return podAdvice },
	}}
}

// explainPod sets an Obstacle, so that explain offers no remedy. The error text does not say whether the pod has ended.
func explainPod(message.Refusal) remedy.Explanation {
	return remedy.Explanation{Does: "The pod is deleted once it has ended. Helm then creates it, and it runs again.", Obstacle: podAdvice}
}

func planPod(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	if _, ended, err := PodsOf(ctx, d.Client, b.Live); err != nil {
		return "", err
	} else if !ended || len(b.Live.GetOwnerReferences()) > 0 {
		b.Advice = podAdvice
		return "", nil
	}
	add(d, b)
	return "It is deleted, and the end of its log is kept in the snapshot. Helm creates it, and it runs again.", nil
}

func podSteps(work json.RawMessage, _ remedy.Setup) ([]step.Step, error) {
	return remedy.EachItem(work, func(t Target) []step.Step {
		if !t.Is(kube.Pods) {
			return nil
		}
		return t.steps("delete-pod", func(env *step.Env, live *kube.Object) bool { return env.Owner.Owns(live) })
	})
}
