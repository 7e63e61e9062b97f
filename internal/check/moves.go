package check

import (
	"context"
	"fmt"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/check/tree"
)

// judgeMoves says which moves are armed, for a release that Flux would not upgrade.
func (c *Checker) judgeMoves(ctx context.Context, hr *helmv2.HelmRelease, r *Report) error {
	site, err := c.Inspector.Site(ctx, hr)
	if err != nil {
		return err
	}
	plan, err := site.ForeseeMoves(ctx)
	r.Plan.Notes, r.Plan.Unchecked = append(r.Plan.Notes, plan.Notes...), plan.Unchecked
	return err
}

// stepsToRename returns the safe way to rename a HelmRelease that a commit removes, if the commit adds another with the same chart.
// The new one takes the Helm release over, so no claim changes its name.
func (p *pass) stepsToRename(task tree.Task) []string {
	w := p.works[task]
	if !task.Removal || task.Unit.Kind != input.Releases || p.walk.Unit(task.Unit) != nil {
		return nil
	}
	for _, other := range p.works {
		if other.New && other.chartName != "" && other.chartName == w.chartName && other.Cluster == w.Cluster {
			return []string{
				fmt.Sprintf("To rename it safely, step 1: merge spec.suspend: true on %s, in a commit of its own, and wait until Flux has applied it. "+
					"Flux does not uninstall a release that is suspended.", task.Unit),
				fmt.Sprintf("To rename it safely, step 2: merge the new name without spec.suspend, and with spec.releaseName: %s, spec.targetNamespace: %s and "+
					"spec.storageNamespace: %s. The new HelmRelease then takes over the Helm release, and its claims keep their names.",
					w.installed.Name, w.installed.Namespace, w.installed.StorageNamespace),
			}
		}
	}
	return nil
}
