package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/controller/internal/admission"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// Text leaves a pass in four ways, and each is masked: the status, events, the log and the error that the pass returns.
// Secret values are learnt only after a diagnosis and while a plan runs, so a healthy release costs no request.

// Mask returns what hides the release's secret values. It is nil until there is a need for it.
func (m *Memory) Mask() *mask.Mask { return m.mask }

// attemptKey changes when Helm may have stored other values.
func attemptKey(hr *helmv2.HelmRelease) string {
	return fmt.Sprint(hr.UID, hr.Status.LastAttemptedConfigDigest, ptr.Deref(hr.Status.History.Latest(), helmv2.Snapshot{}).Version, flux.Failure(hr))
}

// RecallSecrets gives a running plan its mask after a restart, and after each of Flux's attempts.
func (s *Session) RecallSecrets(ctx context.Context) {
	if p := s.pass; p.Release != nil && p.Running() != nil && s.maskFor != attemptKey(p.Release) {
		s.LearnSecrets(ctx)
	}
}

// LearnSecrets adds the release's secret values to the mask. It never holds up a plan: where it fails, more is hidden.
func (s *Session) LearnSecrets(ctx context.Context) {
	p, m := s.pass, cmp.Or(s.mask, &mask.Mask{})
	m.KeepNames(record.HeldUp, admission.AllowedBut, admission.DiagnoseOnly)
	clients, err := s.Connect(ctx)
	if err == nil {
		if s.storage == nil {
			s.newStorage()
		}
		err = flux.LearnSecrets(ctx, m, p.Client, flux.LiveSecrets{Reader: clients.Client, Share: s.Share(), Now: p.Clock.Now()}, p.Release, s.storage)
		s.deployed = s.storage.DeployedRevision()
	} else {
		flux.LearnValues(ctx, m, p.Client, p.Release)
	}
	if err != nil {
		for _, rem := range p.Remediations {
			m.Published(&rem.Status)
		}
	}
	m.Blind, s.mask, s.maskFor = err != nil, m, ""
	if err == nil || kube.IsAnswer(err) || errors.As(err, new(release.UnusableError)) {
		s.maskFor = attemptKey(p.Release)
	}
}
