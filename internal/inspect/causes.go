package inspect

import (
	"context"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/cause"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/listing"
)

// Causes says why a release is not Ready, as far as the caller may look. The result is not masked yet.
func (i *Inspector) Causes(ctx context.Context, hr *helmv2.HelmRelease) *cause.Diagnosis {
	own := cause.Request{Release: hr, Home: i.Client, Cluster: i.Client, Uninstall: i.settings.Uninstall(hr).AfterUpgrade, Now: time.Now()}
	own.Share = listing.Share{Store: &i.listings, Viewer: access.Address{}}
	own.Planning = new(i.settings.Request(hr, kube.Cluster{Client: i.Client, Own: i.Client}))
	if hr.Spec.KubeConfig == nil && hr.Spec.ServiceAccountName == "" || !cause.IsDue(hr) {
		return cause.Look(ctx, own)
	}
	asFlux := own
	if s, err := i.Site(ctx, hr); err == nil {
		asFlux.Cluster, asFlux.ActsAsFlux, asFlux.Planning, asFlux.Share.Viewer = s.Client, true, new(s.request()), s.address
	} else {
		asFlux.Cluster, asFlux.Unreachable, asFlux.Planning = nil, err, nil
	}
	d := cause.Look(ctx, asFlux)
	if len(d.Unseen) == 0 || hr.Spec.KubeConfig != nil {
		return d
	}
	// The caller may see more than the release's account does, or may not impersonate it.
	if other := cause.Look(ctx, own); asFlux.Cluster == nil || len(other.Unseen) <= len(d.Unseen) {
		return other
	}
	return d
}
