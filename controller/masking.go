package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// A pass has four ways out, and each is masked: the status when it is saved, an event when it is sent, the log, and
// the error that it returns. Values are learnt after a diagnosis and while a plan runs, so a healthy release costs no request.

// secrets returns the release's mask, which is nil until there is a need for it.
func (p *pass) secrets() *mask.Mask {
	if p.memo == nil {
		return nil
	}
	return p.memo.secrets
}

// attemptKey changes when Helm may have stored other values.
func attemptKey(hr *helmv2.HelmRelease) string {
	return fmt.Sprint(hr.UID, hr.Status.LastAttemptedConfigDigest, ptr.Deref(hr.Status.History.Latest(), helmv2.Snapshot{}).Version, flux.Failure(hr))
}

// recallSecrets gives a running plan its mask after a restart, and after each of Flux's attempts.
func (p *pass) recallSecrets(ctx context.Context) {
	if p.Release != nil && p.Running() != nil && p.memo.secretsFor != attemptKey(p.Release) {
		p.learnSecrets(ctx)
	}
}

// learnSecrets keeps what it has learnt before. It never holds up a plan: where it fails, more is hidden.
func (p *pass) learnSecrets(ctx context.Context) {
	m := cmp.Or(p.memo.secrets, &mask.Mask{})
	m.KeepNames(allowedBut, diagnosesOnly, heldUp)
	connection, err := p.connect(ctx)
	if err == nil {
		err = flux.LearnSecrets(ctx, m, p.client, connection.Client, p.Release)
	} else {
		flux.LearnValues(ctx, m, p.client, p.Release)
	}
	for i := 0; err != nil && i < len(p.Remediations); i++ {
		m.Published(&p.Remediations[i].Status)
	}
	m.Blind, p.memo.secrets, p.memo.secretsFor = err != nil, m, ""
	if err == nil || kube.IsAnswer(err) || errors.As(err, new(release.UnusableError)) {
		p.memo.secretsFor = attemptKey(p.Release)
	}
}

// Secrets returns a release's mask, as far as the caller's rights go.
func (i *Inspector) Secrets(ctx context.Context, hr *helmv2.HelmRelease) *mask.Mask {
	m := &mask.Mask{}
	if hr.Spec.KubeConfig == nil {
		// The caller may lack the right to act as the release's account, or have no other right than that.
		err := flux.LearnSecrets(ctx, m, i.Client, i.Client, hr)
		if m.Blind = err != nil; !apierrors.IsForbidden(err) || hr.Spec.ServiceAccountName == "" {
			return m
		}
	}
	s, err := i.Site(ctx, hr)
	if err != nil {
		m.Blind = true
		return m
	}
	return s.secrets(ctx)
}

func (s *Site) secrets(ctx context.Context) *mask.Mask {
	if s.Secrets == nil {
		s.Secrets = &mask.Mask{}
		s.Secrets.Blind = flux.LearnSecrets(ctx, s.Secrets, s.inspector.Client, s.Client, s.hr) != nil
	}
	return s.Secrets
}

// masked is the way out of all that an Inspector plans.
func (s *Site) masked(ctx context.Context, diagnose func(remediate.Request) (*remediate.Plan, error)) func(remediate.Request) (*remediate.Plan, error) {
	return func(request remediate.Request) (*remediate.Plan, error) {
		plan, err := diagnose(request)
		if plan != nil {
			plan.Hide(s.secrets(ctx))
		}
		if err != nil {
			err = s.secrets(ctx).Error(err)
		}
		return plan, err
	}
}
