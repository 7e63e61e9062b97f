package inspect

import (
	"context"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/client-go/rest"

	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Site is a connection to one release's cluster, under helm-controller's identity for that release. Its methods never
// return a nil plan without an error.
type Site struct {
	kube.Cluster
	// Config has the same identity as the Client.
	Config *rest.Config
	// Secrets hides secret values in the site's plans. If it is nil, it is built from the cluster on first use.
	Secrets *mask.Mask

	inspector *Inspector
	hr        *helmv2.HelmRelease
	identity  *access.Identity
	address   access.Address
}

// Site connects as helm-controller does for a release, which need not exist yet.
func (i *Inspector) Site(ctx context.Context, hr *helmv2.HelmRelease) (*Site, error) {
	id, err := i.home.Identify(ctx, i.settings, hr, access.FlagSource{})
	if err != nil {
		return nil, err
	}
	to, err := id.Address(ctx)
	if err != nil {
		return nil, err
	}
	c, err := id.Dial(ctx, to, nil)
	if err != nil {
		return nil, err
	}
	return &Site{Cluster: c.Cluster, Config: c.Config, inspector: i, hr: hr, identity: id, address: to}, nil
}

// Foresee returns the plan that a proposed change would need. The inputs are the text that the proposal was rendered from.
func (s *Site) Foresee(ctx context.Context, proposal remediate.Proposal, inputs string) (*remediate.Plan, error) {
	gates, err := s.Gates(ctx)
	if err != nil {
		return nil, err
	}
	if (gates.UseHelm3Defaults || gates.Renderer.IsHelm3(false)) && proposal.InstallsServerSide != nil {
		proposal.InstallsServerSide = new(false)
	}
	request := s.requestForController()
	request.Release.Proposed = inputs
	if proposal.Uninstalls != nil {
		request.Release.StorageNamespace = s.hr.GetStorageNamespace()
	}
	request.Conduct = s.conduct(proposal.InstallsServerSide != nil, gates.RetriesByDefault)
	plan, err := remediate.Foresee(ctx, request, proposal)
	plan, err = s.publish(ctx, plan, err)
	if err == nil && gates.RefusesSource {
		plan.Summary.Problems = append(plan.Summary.Problems, "helm-controller has --no-cross-namespace-refs, so it will refuse this release: "+
			"its chart's source is in another namespace. Put the source into the HelmRelease's namespace")
	}
	return plan, err
}

// ForeseeMoves returns a plan whose notes say which of the release's moves are armed.
func (s *Site) ForeseeMoves(ctx context.Context) (*remediate.Plan, error) {
	plan, err := remediate.ForeseeMoves(ctx, s.requestForController())
	return s.publish(ctx, plan, err)
}

func (s *Site) conduct(installs, retriesByDefault bool) remediate.Conduct {
	conduct := flux.Conduct(s.hr, installs, retriesByDefault)
	conduct.ActsAsFlux = s.identity.ActsAsFlux()
	return conduct
}

func (s *Site) request() remediate.Request { return s.identity.Request(s.hr, s.Cluster) }

// requestForController skips the check of the caller's permissions, since the plan would run with the controller's.
func (s *Site) requestForController() remediate.Request {
	request := s.request()
	request.OtherIdentity = true
	return request
}

// publish prepares a plan and its error for the user, and every plan must pass through it. It hides secret values, and
// gives the plan the ID that the controller would give it.
func (s *Site) publish(ctx context.Context, plan *remediate.Plan, err error) (*remediate.Plan, error) {
	var subject policy.Subject
	if err == nil && plan != nil && plan.Summary.PlanID != "" {
		subject, err = s.inspector.Subject(ctx, s.hr)
		plan = subject.Choose(plan)
	}
	if plan == nil {
		plan = &remediate.Plan{}
	} else {
		plan.Hide(s.secrets(ctx))
	}
	plan.Summary.Warnings = append(plan.Summary.Warnings, s.identity.Warnings...)
	if err != nil {
		return plan, s.secrets(ctx).Error(err)
	}
	if plan.Summary.PlanID != "" {
		plan.Summary.PlanID, _ = subject.Identify(plan)
	}
	return plan, nil
}

func (s *Site) secrets(ctx context.Context) *mask.Mask {
	if s.Secrets == nil {
		s.Secrets = &mask.Mask{}
		s.Secrets.Blind = flux.LearnSecrets(ctx, s.Secrets, s.inspector.Client, flux.LiveSecrets{Reader: s.Client}, s.hr, flux.Storage(s.hr)) != nil
	}
	return s.Secrets
}
