// Package strategy implements the remedy switch-strategy.
package strategy

import (
	"context"
	"encoding/json"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Remedy takes rollingUpdate off a workload whose new strategy forbids it.
var Remedy = &remedy.Remedy{Name: v1alpha1.SwitchStrategy, Kinds: kinds(), Explain: explain, Plan: plan, Steps: steps}

func kinds() []remedy.Kind {
	show := func(value any) string {
		strategy, _ := value.(map[string]any)
		return fmt.Sprint(strategy["type"])
	}
	return []remedy.Kind{
		{Group: "apps", Name: "StatefulSet", Fields: []remedy.Field{{Path: "spec.updateStrategy", Named: true, Show: show}}},
		{Group: "apps", Name: "Deployment", Fields: []remedy.Field{{Path: "spec.strategy", Named: true, Show: show}}},
	}
}

func explain(message.Refusal) remedy.Explanation {
	return remedy.Explanation{Does: "The live object still has rollingUpdate settings, which the new strategy forbids. " +
		"One patch takes them off, and nothing is deleted."}
}

func plan(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	if err := d.Client.Patch(ctx, b.Repaired(), client.MergeFrom(b.Live), client.DryRunAll); err != nil {
		return "", err
	}
	remedy.Add(d, b, &b.Change)
	d.Need(b.Needs("get", "patch"))
	return "One patch, in place. Nothing restarts.", nil
}

func steps(work json.RawMessage, _ remedy.Setup) ([]step.Step, error) {
	return remedy.EachChange(work, func(change *replace.Change) step.Step {
		return replace.Replacement{Change: change}.InPlace()
	})
}
