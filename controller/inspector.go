package controller

import (
	"cmp"
	"context"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/policy"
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
	id := newIdentity(settings, config, c, clock.RealClock{})
	id.commandLine = true
	return &Inspector{Client: c, identity: id}, err
}

// Site is one release's way to its cluster. Its plans are never nil.
type Site struct {
	kube.Cluster
	// Config has the identity of the Cluster's Client.
	Config *rest.Config
	// Secrets masks its plans. It is learnt from the cluster, unless it is set.
	Secrets *mask.Mask

	inspector *Inspector
	hr        *helmv2.HelmRelease
	followed  *followed
}

// Site connects as helm-controller does for a release, which need not exist yet.
func (i *Inspector) Site(ctx context.Context, hr *helmv2.HelmRelease) (*Site, error) {
	f, err := i.identity.following(ctx, hr, nil, false)
	if err != nil {
		return nil, err
	}
	if err := f.orLookAsSelf(ctx, hr, i.identity.Settings); err != nil {
		return nil, err
	}
	to, err := f.addressOf(ctx, hr)
	if err != nil {
		return nil, err
	}
	c, err := i.identity.dial(ctx, to, nil)
	if err != nil {
		return nil, err
	}
	return &Site{Cluster: c.Cluster, Config: c.config, inspector: i, hr: hr, followed: f}, nil
}

// Plan returns the plan for a release's failure, which is empty if no object is in the way.
func (i *Inspector) Plan(ctx context.Context, hr *helmv2.HelmRelease) (*remediate.Plan, error) {
	if !flux.IsRefused(hr) || !remediate.Suspicious(flux.Failure(hr)) {
		return &remediate.Plan{}, nil
	}
	s, err := i.Site(ctx, hr)
	if isDoubt(err) {
		return planInDoubt(hr, "", err), nil
	} else if err != nil {
		return nil, err
	}
	return s.plan(ctx, func(request remediate.Request) (*remediate.Plan, error) {
		return remediate.Upgrade{Failure: flux.Failure(hr)}.Plan(ctx, request)
	})
}

// Preview returns the plan that an upgrade to a manifest of the user's would need.
func (i *Inspector) Preview(ctx context.Context, hr *helmv2.HelmRelease, manifest string) (*remediate.Plan, error) {
	s, err := i.Site(ctx, hr)
	if err != nil {
		return nil, err
	}
	return s.plan(ctx, func(request remediate.Request) (*remediate.Plan, error) {
		return remediate.Preview(ctx, request, manifest)
	})
}

// Foresee returns the plan that a proposal would need. Inputs is the text that it was rendered from.
func (s *Site) Foresee(ctx context.Context, proposal remediate.Proposal, inputs string) (*remediate.Plan, error) {
	gates, err := s.Gates(ctx)
	if err != nil {
		return nil, err
	}
	if gates.UseHelm3Defaults && proposal.InstallsServerSide != nil {
		proposal.InstallsServerSide = new(false)
	}
	plan, err := s.plan(ctx, func(request remediate.Request) (*remediate.Plan, error) {
		request.Release.Proposed, request.OtherIdentity = inputs, true
		return remediate.Foresee(ctx, request, proposal)
	})
	if err == nil && gates.RefusesSource {
		plan.Summary.Problems = append(plan.Summary.Problems, "helm-controller has --no-cross-namespace-refs, so it will refuse this release: "+
			"its chart's source is in another namespace. Put the source into the HelmRelease's namespace")
	}
	return plan, err
}

func (s *Site) plan(ctx context.Context, diagnose func(remediate.Request) (*remediate.Plan, error)) (*remediate.Plan, error) {
	plan, err := s.masked(ctx, diagnose)(s.followed.requestFor(s.hr, s.Cluster))
	if plan = s.followed.warnIn(cmp.Or(plan, &remediate.Plan{})); err != nil || plan.Summary.PlanID == "" {
		return plan, err
	}
	subject, err := s.inspector.Subject(ctx, s.hr)
	plan.Summary.PlanID, _ = subject.Identify(plan)
	return plan, err
}

// Subject returns a release with the Remediations that the caller can see. The controller need not be installed.
func (i *Inspector) Subject(ctx context.Context, hr *helmv2.HelmRelease) (policy.Subject, error) {
	past, err := Remediations(ctx, i.Client, client.ObjectKeyFromObject(hr))
	if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		err = nil
	}
	return policy.Subject{Release: hr, Remediations: past}, err
}

// ClusterOf returns a client for the cluster that a release is on, with the caller's own rights there.
func (i *Inspector) ClusterOf(ctx context.Context, hr *helmv2.HelmRelease) (client.Client, error) {
	// Those rights do not depend on helm-controller's default account.
	own := hr.DeepCopy()
	own.Spec = helmv2.HelmReleaseSpec{KubeConfig: hr.Spec.KubeConfig, ServiceAccountName: "default"}
	s, err := i.Site(ctx, own)
	if err != nil {
		return nil, err
	}
	return s.Own, nil
}
