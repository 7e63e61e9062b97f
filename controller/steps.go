package controller

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/admission"
	"github.com/helm-remediator/helm-remediator/controller/internal/cluster"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// stuckRecheck is how often a plan that cannot even be run is tried again.
const stuckRecheck = 10 * time.Second

// stepRunner runs a frozen plan's steps for the stages that need them.
type stepRunner struct {
	pass      *pass.Pass
	session   *cluster.Session
	admission *admission.Admission
	limits    step.Limits
	// timers are the steps' own, and outlast the pass.
	timers *map[string]time.Time
}

// run reports whether the work has come to its end. If it has not, the next pass is arranged for.
func (s stepRunner) run(ctx context.Context, r *record.Record, work func(context.Context, *step.Runner) (*step.Pause, error)) (bool, error) {
	status := &r.Status
	runner, clients, err := s.runner(ctx, r)
	if err != nil {
		return false, s.stuckOn(ctx, r, err)
	}
	pause, err := work(ctx, runner)
	if err != nil {
		return false, err
	}
	status.Run.Stuck, status.Run.AwaitsWindow = "", status.Run.AwaitsWindow && status.Run.Stop == nil
	if pause == nil {
		return true, nil
	}
	s.session.Watch(clients, pause.Watch)
	s.pass.RequeueAfter(pause.After)
	if pause.Stuck != "" {
		return false, s.stuck(ctx, r, pause.Stuck, pause.StuckAt)
	}
	return false, nil
}

// stuckOn reports an error that needs a person, and returns any other.
func (s stepRunner) stuckOn(ctx context.Context, r *record.Record, err error) error {
	if errors.Is(err, cluster.ErrConnecting) && s.isOutageLasting() {
		err = step.Stuckf(v1alpha1.StuckClusterUnreachable, "the release's cluster has not answered for over %s", s.limits.Step)
	}
	reason := step.StuckReason(err)
	if reason == "" {
		return err
	}
	r.Status.Message = "Cannot go on: " + err.Error()
	s.pass.RequeueAfter(stuckRecheck)
	return s.stuck(ctx, r, reason, "")
}

func (s stepRunner) connect(ctx context.Context) (*access.Clients, error) {
	clients, err := s.session.Connect(ctx)
	if step.IsFinal(err) || access.IsKubeConfigError(err) {
		err = step.Stuckf(v1alpha1.StuckClusterUnreachable, "%w", err)
	}
	return clients, err
}

// runner returns what runs the frozen plan, or an error with the reason why that cannot run.
func (s stepRunner) runner(ctx context.Context, r *record.Record) (*step.Runner, *access.Clients, error) {
	p, status := s.pass, &r.Status
	plan, err := r.FrozenPlan(ctx)
	if err != nil {
		return nil, nil, err
	}
	if status.Run.Stage == v1alpha1.StageRepairing && flux.Holder(p.Release) != r.Name && policy.ConsentTo(p.Release, &plan.Summary) == "" &&
		!s.onlyRemovesCopy(status, plan) {
		return nil, nil, step.Stuckf(v1alpha1.StuckNoConsent, "the HelmRelease bears neither our hold nor consent. To let the plan finish or go back: %s",
			policy.ApproveCommand(p.Release, status.PlanID))
	}
	clients, err := s.connect(ctx)
	if err != nil {
		return nil, nil, err
	}

	plan.Resume(status)
	notes := step.NewNotes(status.Run.Notes)
	steps, err := plan.Steps(notes, s.session.Settings().Mover)
	if err != nil {
		return nil, nil, step.Stuckf(v1alpha1.StuckPlanUnreadable, "%w", err)
	}
	s.admission.YieldSlotAtLock(steps)
	if *s.timers == nil {
		*s.timers = map[string]time.Time{}
	}
	last := finalCheck{p, s.session, r.Remediation}.step()
	return &step.Runner{
		Env: &step.Env{
			Cluster: r.Guard(clients.Cluster), Journal: r, World: &world{pass: p, rem: r.Remediation, plan: plan, cluster: clients.Cluster, fresh: true},
			PassiveClock: p.Clock, Owner: flux.Owner(p.Release), Remediation: client.ObjectKeyFromObject(r).String(),
			Status: status, Notes: notes, Timers: *s.timers,
		},
		Frozen: slices.Concat(plan.Summary.Steps, step.Records(last)), Steps: append(steps, last), Limits: s.limits,
		Gate: func(ctx context.Context) (string, time.Duration, error) { return s.gate(ctx, r) },
	}, clients, nil
}

// onlyRemovesCopy reports whether a plan has nothing left to do but to remove a copy that its release shows to be kept.
func (s stepRunner) onlyRemovesCopy(status *v1alpha1.RemediationStatus, plan *remediate.Plan) bool {
	steps, err := plan.Steps(step.NewNotes(nil), s.session.Settings().Mover)
	return err == nil && flux.KeepsCopy(s.pass.Release) && status.Run.Stop != nil && step.OnlyKeepable(steps, status.Steps)
}

// gate is a step.Gate that asks for admission.
func (s stepRunner) gate(ctx context.Context, r *record.Record) (string, time.Duration, error) {
	decision, err := s.admission.Disrupt(ctx, &r.Status)
	if decision.Reason == v1alpha1.WaitWindowClosed || decision.Reason == v1alpha1.WaitWindowInvalid {
		r.Emit(ctx, event.Normal(v1alpha1.ReasonPlanWaiting, "Plan %s waits with the application running: %s", r.Status.PlanID, decision.Message).
			WarnIf(decision.NeedsPerson))
	}
	return decision.Message, decision.Again, err
}

// stuck asks for a person. The hold stays, even if the plan is given up, since Flux could do harm to a repair that is half done.
func (s stepRunner) stuck(ctx context.Context, r *record.Record, reason v1alpha1.StuckReason, where string) error {
	status := &r.Status
	if s.isGivenUp(r, reason) {
		return r.GiveUp(ctx, "it was deleted while it could go neither on nor back. "+status.Message)
	}
	status.Run.Stuck, status.Message = reason, record.WithRunbook(status.Message, reason)
	r.Emit(ctx, event.Warning(v1alpha1.ReasonStuck, "Plan %s needs a person, and keeps trying. %s", status.PlanID, status.Message).
		For("stuck/"+string(reason)+"/"+where))
	return nil
}

// isGivenUp reports whether somebody has deleted the Remediation while it was known to be stuck. Deleting any other aborts it.
func (s stepRunner) isGivenUp(r *record.Record, reason v1alpha1.StuckReason) bool {
	if r.DeletionTimestamp == nil || r.Stored.Run == nil || r.Stored.Run.Stuck == "" {
		return false
	}
	if reason != v1alpha1.StuckClusterUnreachable {
		return r.Touched
	}
	// A kubeconfig may be missing for only a moment. If it has gone with the release, nobody is left to delete the Remediation again.
	stalled := apimeta.FindStatusCondition(r.Stored.Conditions, meta.StalledCondition)
	lasting := stalled != nil && s.pass.Clock.Since(stalled.LastTransitionTime.Time) > s.limits.Step || s.isOutageLasting()
	return lasting && (r.Touched || s.pass.Release.DeletionTimestamp != nil)
}

func (s stepRunner) isOutageLasting() bool {
	downFor, _ := s.session.Outage()
	return downFor > s.limits.Step
}

// measure waits after the hold for stopped consumers to be Ready again and for claims to grow, and reports whether the plan may end.
// It makes no lasting change, so a plan that cannot reach its cluster ends all the same.
func (s stepRunner) measure(ctx context.Context, r *record.Record) bool {
	p, status := s.pass, &r.Status
	stoppedNothing := status.Downtime == nil && !status.Run.AwaitsUser || status.Run.HoldGeneration == 0
	// A run of format 1, whose steps have no IDs, has measured its downtime already.
	if stoppedNothing && !remediate.HasExpanded(&status.Plan) || len(status.Steps) == 0 || status.Steps[0].ID == "" || r.DeletionTimestamp != nil || p.Release.DeletionTimestamp != nil {
		return true
	}
	runner, clients, err := s.runner(ctx, r)
	if err != nil {
		p.RequeueAfter(time.Second)
		return step.IsFinal(err) || s.hasStoodStill(status)
	}
	// A volume may take minutes to grow, and the release's next plan must not wait for that.
	runner.Hurried = stoppedNothing && (policy.RestoreRequest(p.Release) != "" || flux.IsRefused(p.Release) && flux.RetryFailed(p.Release))
	pause := runner.Follow(ctx)
	if pause == nil {
		s.admission.Stops.End(p.Key)
		return true
	}
	lead := "The hold is lifted: "
	if !policy.Holds(&status.Plan) {
		lead = "The steps are done: "
	}
	status.Message = lead + cmp.Or(pause.For, "waiting for the release's cluster")
	s.session.Watch(clients, pause.Watch)
	p.RequeueAfter(pause.After)
	return false
}

// hasStoodStill reports whether no step has moved for longer than the step limit.
func (s stepRunner) hasStoodStill(status *v1alpha1.RemediationStatus) bool {
	return step.IsIdle(status, s.pass.Clock.Now().Add(-s.limits.Step))
}

// rest lets go of all that the steps needed, once no plan of the release is running.
func (s stepRunner) rest() {
	s.session.StopWatching()
	*s.timers = nil
	s.admission.FreeSlot()
	s.admission.Stops.End(s.pass.Key)
}
