package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/runtime/conditions"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/cluster"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/cause"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// A failure is looked at again at growing intervals, since its cause can change or pass with no write to the release.
const (
	firstLook = 30 * time.Second
	lastLook  = 10 * time.Minute
	// lookTime bounds how long one release's look takes a worker.
	lookTime = 20 * time.Second
)

// causeStage says in an event why an install or an upgrade has failed, where no plan does.
type causeStage struct {
	pass    *pass.Pass
	session *cluster.Session
	events  *record.Events
	last    *look
	// isBusy reports whether other releases wait for a worker.
	isBusy func() bool
}

// look is what the stage remembers of its last look.
type look struct {
	// key identifies the failure, and said the event that was last written for it.
	key, said string
	againAt   time.Time
	backOff   time.Duration
}

func (s causeStage) run(ctx context.Context) error {
	p, hr, last := s.pass, s.pass.Release, s.last
	if hr == nil || !flux.IsRefused(hr) || flux.IsAttempting(hr) || flux.NotCurrent(hr) != "" {
		return nil
	}
	key := fmt.Sprint(flux.FailureKey(hr), conditions.IsStalled(hr), conditions.GetReason(hr, helmv2.RemediatedCondition))
	if key != last.key {
		*last = look{key: key, said: last.said}
	}
	if wait := p.Until(last.againAt); wait > 0 || last.backOff > 0 && s.isBusy() {
		p.RequeueAfter(max(wait, firstRecheck))
		return nil
	}
	clients, err := s.session.Connect(ctx)
	if errors.Is(err, cluster.ErrConnecting) {
		return nil
	}
	// A cluster that cannot be reached is no error here, since nothing waits for this stage.
	if err == nil {
		if err := s.tell(ctx, s.look(ctx, clients.Cluster)); err != nil {
			return err
		}
	}
	last.backOff = min(max(2*last.backOff, firstLook), lastLook)
	last.againAt = p.Clock.Now().Add(last.backOff)
	p.RequeueAfter(last.backOff)
	return nil
}

func (s causeStage) look(ctx context.Context, at kube.Cluster) *cause.Diagnosis {
	ctx, cancel := context.WithTimeout(ctx, lookTime)
	defer cancel()
	hr := s.pass.Release
	return cause.Look(ctx, cause.Request{
		Release: hr, Cluster: at.Client, ActsAsFlux: s.session.Identity.ActsAsFlux(),
		Uninstall: s.session.Settings().Uninstall(hr).AfterUpgrade, Now: s.pass.Clock.Now(),
	})
}

// tell writes the likeliest cause, once for each chart and values.
func (s causeStage) tell(ctx context.Context, d *cause.Diagnosis) error {
	hr, c := s.pass.Release, d.Causes[0]
	addsNothing := c.Reason == cause.Unknown && c.Object.Kind == helmv2.HelmReleaseKind && len(d.Unseen) == 0
	// Each of Flux's retries makes pods of other names, so a pod counts as its workload.
	about := c.Object
	if about.Is(kube.Pods) {
		about = cmp.Or(c.Owner, about)
	}
	said := fmt.Sprint("cause/", hr.Generation, flux.AttemptedInputs(hr), c.Reason, about)
	if addsNothing || c.Reason == cause.Progressing || c.Reason == cause.Blocker || said == s.last.said {
		return nil
	}
	s.session.LearnSecrets(ctx)
	d.Hide(hr, s.session.Mask())
	if err := s.events.Emit(ctx, hr, describeCause(hr, d, s.session.Mask().Blind).For(said)); err != nil {
		return err
	}
	s.last.said = said
	return nil
}

func describeCause(hr *helmv2.HelmRelease, d *cause.Diagnosis, blind bool) event.Event {
	c := d.Causes[0]
	parts := []string{c.Message}
	if len(c.Evidence) > 0 {
		parts = append(parts, kube.Shorten(kube.Sentences(c.Evidence...), 300))
	}
	if c.Reason == cause.Unknown && len(d.Unseen) > 0 {
		parts = append(parts, "We could not look at this: "+d.Unseen[0])
	}
	// A command that needs a warning is left to status, which has room for both. A blind mask would cut a patch short.
	next := fmt.Sprintf("%s status %s -n %s", v1alpha1.Component, hr.Name, hr.Namespace)
	if len(d.Risks) == 0 && len(c.Commands) > 0 && !blind {
		next = c.Commands[0].Line()
	}
	return event.Warning(v1alpha1.ReasonCauseFound, "%s", kube.Sentences(append(parts, c.Advice, "Next: "+next)...))
}
