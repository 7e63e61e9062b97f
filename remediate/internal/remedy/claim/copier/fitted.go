package copier

import (
	"context"
	"slices"

	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
)

// fitted returns the plan's placement with what the claim's earlier movers have found out.
// It fails if the mover could relabel a backup under somebody's pod. Every other writable source is fenced, or is ours.
func (c Copy) fitted(ctx context.Context, env *step.Env) (Placement, error) {
	p, labels := c.Placement, c.state.Labels
	p.Root = p.Root && !c.state.NoRoot
	p.NoReadOnly = p.NoReadOnly || labels.Relabel
	// The note may be from an earlier round, and the application may have pinned a level since.
	if p.mayTake(labels.Level) {
		p = p.at(labels.Level)
	}
	if c.Source == nil || !p.NoReadOnly || p.Block {
		return p, nil
	}
	pods, err := pvc.PodsMounting(ctx, env.Client, c.Namespace, c.Source.Name)
	if i := slices.IndexFunc(pods, consumer.MayWrite); i >= 0 {
		return p, step.Failf("pod %s mounts backup claim %s, which the mover must have to itself: stop it", pods[i].Name, c.Source.Name)
	}
	return p, err
}
