package controller

import (
	"context"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/flux"
	"github.com/helm-remediator/helm-remediator/controller/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Inspector looks at releases as the controller would, with the caller's own credentials. It changes nothing.
type Inspector struct {
	// Client is for the cluster that has the HelmReleases.
	Client   client.Client
	identity identity
}

// NewInspector makes no request.
func NewInspector(config *rest.Config, settings Settings) (*Inspector, error) {
	c, err := newClient(config, nil)
	return &Inspector{Client: c, identity: identity{Settings: settings, home: config, client: c}}, err
}

// Plan returns the plan for a release's failure, or nil if no object is in the way.
func (i *Inspector) Plan(ctx context.Context, hr *helmv2.HelmRelease) (*v1alpha1.Plan, error) {
	if !flux.IsRefused(hr) || !remediate.Suspicious(flux.Failure(hr)) {
		return nil, nil
	}
	return i.plan(ctx, hr, func(request remediate.Request) (*remediate.Plan, error) {
		return remediate.Diagnose(ctx, request, flux.Failure(hr))
	})
}

// Preview returns the plan that an upgrade to a rendered manifest would need, or nil.
func (i *Inspector) Preview(ctx context.Context, hr *helmv2.HelmRelease, manifest string) (*v1alpha1.Plan, error) {
	return i.plan(ctx, hr, func(request remediate.Request) (*remediate.Plan, error) {
		return remediate.Preview(ctx, request, manifest)
	})
}

func (i *Inspector) plan(ctx context.Context, hr *helmv2.HelmRelease, diagnose func(remediate.Request) (*remediate.Plan, error)) (*v1alpha1.Plan, error) {
	c, err := i.connect(ctx, hr)
	if err != nil {
		return nil, err
	}
	plan, err := diagnose(i.identity.requestFor(hr, c.Cluster))
	if plan == nil {
		return nil, err
	}
	past, err := Remediations(ctx, i.Client, client.ObjectKeyFromObject(hr))
	// The controller need not be installed.
	if err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return nil, err
	}
	plan.Summary.PlanID = policy.Subject{Release: hr, Remediations: past}.FreshID(plan.Summary.PlanID)
	return &plan.Summary, nil
}

// ClusterOf returns a reader for the cluster that a release is on, with the caller's own rights there.
func (i *Inspector) ClusterOf(ctx context.Context, hr *helmv2.HelmRelease) (client.Reader, error) {
	c, err := i.connect(ctx, hr)
	if err != nil {
		return nil, err
	}
	return c.Own, nil
}

func (i *Inspector) connect(ctx context.Context, hr *helmv2.HelmRelease) (*clients, error) {
	to, err := i.identity.addressOf(ctx, hr)
	if err != nil {
		return nil, err
	}
	return i.identity.dial(ctx, to, nil)
}
