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
)

// causeStage looks for the cause of a failure that has no plan, and says it in an event.
type causeStage struct {
	pass    *pass.Pass
	session *cluster.Session
	events  *record.Events
	last    *looks
	// isBusy reports whether other releases wait for a worker.
	isBusy func() bool
}

// looks is what the stage remembers. A release that retries for ever goes back and forth between a failure and an attempt,
// so each has a schedule of its own.
type looks struct {
	failure, attempt schedule
	// said is the event that was last written.
	said string
}

type schedule struct {
	// key identifies what is looked at.
	key     string
	againAt time.Time
	backOff time.Duration
}

// look returns nil if no look is due. An attempt is looked at too, since it may wait for a pod that the failure has left.
// Surveyed is the planner's look in this pass, if it has made one, and then serves as this stage's too.
func (s causeStage) look(ctx context.Context, surveyed *cause.Diagnosis) *cause.Diagnosis {
	p, hr := s.pass, s.pass.Release
	if !flux.IsRefused(hr) || flux.NotCurrent(hr) != "" {
		return nil
	}
	due, first := &s.last.failure, firstLook
	anew := schedule{key: fmt.Sprint(flux.FailureKey(hr), conditions.IsStalled(hr))}
	if flux.IsAttempting(hr) {
		// Helm needs a moment to apply the objects.
		due, first = &s.last.attempt, firstRecheck
		anew = schedule{key: fmt.Sprint(hr.Generation, flux.AttemptedInputs(hr)), againAt: p.Clock.Now().Add(firstRecheck)}
	}
	if due.key != anew.key {
		*due = anew
	}
	if wait := p.Until(due.againAt); wait > 0 || due.backOff > 0 && s.isBusy() {
		p.RequeueAfter(max(wait, firstRecheck))
		return nil
	}
	clients, err := s.session.Connect(ctx)
	if errors.Is(err, cluster.ErrConnecting) {
		return nil
	}
	due.backOff = min(max(2*due.backOff, first), lastLook)
	due.againAt = p.Clock.Now().Add(due.backOff)
	p.RequeueAfter(due.backOff)
	if err != nil || surveyed != nil {
		// A cluster that cannot be reached is no error here, since nothing waits for this stage.
		return surveyed
	}
	ctx, cancel := context.WithTimeout(ctx, cause.LookTime)
	defer cancel()
	planning := s.session.Request(clients.Cluster)
	return cause.Find(ctx, cause.Request{
		Release: hr, Cluster: clients.Client, ActsAsFlux: s.session.Identity.ActsAsFlux(), Uninstall: planning.Uninstall.AfterUpgrade,
		Planning: &planning, Storage: planning.Storage, Share: s.session.Share(), Now: p.Clock.Now(),
	})
}

// tell writes the likeliest cause, once for each chart and values. The diagnosis may be nil.
func (s causeStage) tell(ctx context.Context, d *cause.Diagnosis) error {
	if d == nil || flux.IsAttempting(s.pass.Release) {
		return nil
	}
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
	if s.session.Identity.FellBack && c.Object.Namespace != hr.Namespace {
		// The look had our own rights, and the release's tenant may read the event.
		return nil
	}
	weighing, cancel := context.WithTimeout(ctx, cause.LookTime)
	defer cancel()
	d.Weigh(weighing)
	s.session.LearnSecrets(ctx)
	d.Hide(hr, s.session.Mask())
	if err := s.events.Emit(ctx, hr, describeCause(hr, d, s.session.Mask().Blind).For(said)); err != nil {
		s.last.failure = schedule{}
		return err
	}
	s.last.said = said
	return nil
}

func describeCause(hr *helmv2.HelmRelease, d *cause.Diagnosis, blind bool) event.Event {
	c := d.Causes[0]
	parts := []string{c.Message}
	// A blind mask would cut the event short at a brace in the evidence.
	if len(c.Evidence) > 0 && !blind {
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
