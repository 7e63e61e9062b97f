package controller

import (
	"context"
	"errors"
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/admission"
	"github.com/helm-remediator/helm-remediator/controller/internal/cluster"
	"github.com/helm-remediator/helm-remediator/controller/internal/metrics"
	"github.com/helm-remediator/helm-remediator/controller/internal/ownership"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/event"
)

// memory saves requests from one pass of a release to the next. Losing it loses nothing. Only that release's pass touches it.
type memory struct {
	roster        roster
	records       record.Memory
	cluster       cluster.Memory
	owner         ownership.Sighting
	diagnosis     diagnosis
	looks         looks
	timers        map[string]time.Time
	moveTimers    map[string]time.Time
	approvedInGit bool
	advised       string
	owesLook      bool
	prunableAt    time.Time
}

// shrink lets go of all that only a failing release needs.
func (m *memory) shrink() {
	m.cluster.StopWatching()
	*m = memory{advised: m.advised, owesLook: m.owesLook, prunableAt: m.prunableAt}
}

// stages are the parts of one pass, each with what it uses.
type stages struct {
	pass      *pass.Pass
	events    *record.Events
	records   *record.Store
	session   *cluster.Session
	admission *admission.Admission
	owner     ownership.Owner
	concerns  *metrics.Concerns

	steps   stepRunner
	advance advanceStage
	aside   asideStage
	again   againStage
	tidy    tidyStage
	advise  adviseStage
	propose proposeStage
}

func (r *reconciler) admissionFor(p *pass.Pass) *admission.Admission {
	return &admission.Admission{
		Pass: p, Cache: r.cache, Paused: r.Paused, MaxMigrations: r.ConcurrentMigrations, Slots: &r.slots, Stops: &r.stops, Wake: r.wake,
	}
}

// stagesFor is the one place that hands out dependencies.
func (r *reconciler) stagesFor(p *pass.Pass, m *memory) *stages {
	events := &record.Events{Recorder: r.recorder, Clock: r.Clock, Memory: &m.records, Mask: m.cluster.Mask}
	records := record.NewStore(p, events, r.installation())
	session := r.connector.Session(p, r.Settings, &m.cluster, events)
	admit := r.admissionFor(p)
	consent := admission.ConsentKeeper{Pass: p, ApprovedInGit: &m.approvedInGit}
	plans := planner{pass: p, session: session, last: &m.diagnosis, made: &made{}, isBusy: func() bool { return r.queue.Len() > r.Concurrent }}
	steps := stepRunner{pass: p, session: session, admission: admit, limits: r.Limits, timers: &m.timers}
	advance := advanceStage{
		pass: p, records: records, consent: consent,
		follow: followStage{pass: p, events: events, session: session, timers: &m.moveTimers, stepLimit: r.Limits.Step},
		hold:   holdStage{pass: p, planner: plans, session: session, stepLimit: r.Limits.Step},
		repair: repairStage{pass: p, session: session, steps: steps},
		retry:  retryStage{pass: p, admission: admit},
		verify: verifyStage{pass: p, session: session, steps: steps, stepLimit: r.Limits.Step},
		resume: resumeStage{pass: p, steps: steps},
	}
	return &stages{
		pass: p, events: events, records: records, session: session, admission: admit, concerns: &r.concerns, steps: steps, advance: advance,
		owner:  ownership.Owner{Pass: p, Events: events, Self: r.installation(), StepLimit: r.Limits.Step, Seen: &m.owner},
		aside:  asideStage{pass: p, records: records},
		again:  againStage{pass: p, records: records, planner: plans},
		tidy:   tidyStage{pass: p, records: records, events: events, session: session, consent: consent, retention: r.Retention, prunableAt: &m.prunableAt},
		advise: adviseStage{pass: p, events: events, session: session, concerns: &r.concerns, advised: &m.advised},
		propose: proposeStage{
			pass: p, records: records, roster: &m.roster, session: session, shard: r.shard, planner: plans, admission: admit, consent: consent, owesLook: &m.owesLook,
			causes: causeStage{pass: p, session: session, events: events, last: &m.looks, isBusy: plans.isBusy},
			start:  startStage{pass: p, roster: &m.roster, session: session, planner: plans, admission: admit, consent: consent, advance: advance},
		},
	}
}

// run does all that a release of ours needs now. An error that ends the pass is shown on the plan that it holds up.
func (s *stages) run(ctx context.Context) error {
	p := s.pass
	s.session.RecallSecrets(ctx)
	for _, rem := range p.Remediations {
		if err := s.admission.LeaveFailedRollout(ctx, rem, s.records); err != nil {
			return err
		}
	}
	running := p.Running()
	stranded := running != nil && p.DiagnoseOnly
	s.concerns.Set(p.Key, v1alpha1.ReasonStuck, stranded)
	if stranded {
		return s.events.Emit(ctx, p.Release, event.Warning(v1alpha1.ReasonStuck, "Plan %s stands still, and its application may be down: "+
			"the only controller that is left for it has --diagnose-only. Run one without that flag until the plan has ended", running.Status.PlanID))
	}
	// A move that cannot be followed must not hold up a plan.
	err := errors.Join(s.advance.follow.run(ctx), s.inOrder(ctx, running))
	cause := err
	if errors.Is(err, cluster.ErrConnecting) {
		_, cause = s.session.Outage()
	}
	s.records.ShowError(ctx, cause)
	return err
}

// inOrder advances the running plan, if there is one. The other stages wait until it has ended.
func (s *stages) inOrder(ctx context.Context, running *v1alpha1.Remediation) error {
	if running != nil {
		if err := s.advance.run(ctx, running); err != nil {
			return err
		}
		if running.Status.Phase == v1alpha1.PhaseRunning {
			// A run without a hold generation only removes a copy, and answers no request.
			if s.pass.Release == nil || running.Status.Run == nil || running.Status.Run.HoldGeneration == 0 {
				return nil
			}
			return s.again.close(ctx)
		}
	}
	s.steps.rest()
	if err := s.aside.run(ctx); err != nil || s.pass.Running() != nil {
		return err
	}
	if err := s.again.permit(ctx); err != nil {
		return err
	}
	if err := s.tidy.run(ctx); err != nil {
		return err
	}
	if hr := s.pass.Release; hr == nil || hr.DeletionTimestamp != nil {
		return s.propose.supersede(ctx, nil, "the HelmRelease has been deleted")
	}
	if err := errors.Join(s.advise.run(ctx), s.propose.run(ctx)); err != nil {
		return err
	}
	return s.again.close(ctx)
}
