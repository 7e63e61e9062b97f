package cli

import (
	"context"
	"fmt"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/flux"
)

// readWaiters finds what waits for each release, in the view's own namespace if no others may be read.
// It takes the list of all releases, if that has been read already.
func (v *statusView) readWaiters(ctx context.Context, c *cluster, releases *helmv2.HelmReleaseList) {
	var units []flux.Unit
	lists := []client.ObjectList{&helmv2.HelmReleaseList{}, &kustomizev1.KustomizationList{}}
	for i, list := range lists {
		var err error
		if i == 0 && releases != nil {
			list = releases
		} else if err = c.Client.List(ctx, list); apierrors.IsForbidden(err) && v.namespace != "" {
			err = c.Client.List(ctx, list, client.InNamespace(v.namespace))
		}
		if err != nil && !meta.IsNoMatchError(err) {
			v.gaps = append(v.gaps, fmt.Sprintf("not all that waits for a release is shown: %v", clarify(err)))
		}
		// Both are lists of units.
		_ = meta.EachListItem(list, func(item runtime.Object) error {
			units = append(units, flux.UnitOf(item.(flux.UnitObject)))
			return nil
		})
	}
	v.waiters = flux.WaitersAmong(units)
}

// waitingFor returns what a release that is not Ready holds up.
func (v *statusView) waitingFor(of *subject) []flux.UnitRef {
	if of.Release == nil || flux.IsReady(of.Release) {
		return nil
	}
	return v.waiters.On(flux.UnitOf(of.Release).UnitRef)
}

// describeUnits names up to limit of them.
func describeUnits(units []flux.UnitRef, limit int) string {
	var names []string
	for _, unit := range units[:min(len(units), limit)] {
		names = append(names, unit.String())
	}
	if len(units) > limit {
		names = append(names, fmt.Sprintf("and %d more", len(units)-limit))
	}
	return strings.Join(names, ", ")
}
