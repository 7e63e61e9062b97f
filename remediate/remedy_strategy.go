package remediate

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/remediate/replace"
)

func planStrategy(ctx context.Context, p *planner, b *blocker) (string, error) {
	if err := p.Cluster.Client.Patch(ctx, b.graft(), client.MergeFrom(b.live), client.DryRunAll); err != nil {
		return "", err
	}
	p.repair(b, "get", "patch")
	return "One patch, in place. Nothing restarts.", nil
}

func strategySteps(change *replace.Change, into *stages) {
	into.replacements = append(into.replacements, change.InPlace())
}
