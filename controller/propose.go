package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/admission"
	"github.com/helm-remediator/helm-remediator/controller/internal/cluster"
	"github.com/helm-remediator/helm-remediator/controller/internal/ownership"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/cause"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// proposeStage keeps one Remediation in step with what the release needs, and hands it to the start.
type proposeStage struct {
	pass      *pass.Pass
	records   *record.Store
	roster    *roster
	session   *cluster.Session
	shard     ownership.Shard
	planner   planner
	admission *admission.Admission
	consent   admission.ConsentKeeper
	start     startStage
	causes    causeStage
	// owesLook is set while the release's claims may lag, until a look has shown that none does.
	owesLook *bool
}

func (s proposeStage) run(ctx context.Context) error {
	p := s.pass
	goal := policy.WantedGoal(p.Release)
	*s.owesLook = p.MayLag()
	if goal == nil {
		var err error
		if goal, err = s.rest(ctx); goal == nil {
			return err
		}
	}
	// A diagnosis takes a moment, in which a Kustomization could strip an approval that kubectl has just given.
	if rem := p.Approved(); rem != nil {
		if err := s.consent.Secure(ctx, &rem.Status.Plan); err != nil {
			return err
		}
	}
	plan, known, err := s.planner.current(ctx, goal)
	var found *cause.Diagnosis
	if plan == nil && err == nil && goal == (policy.Upgrade{}) {
		// A cause can change or pass with no write to the release.
		if found = s.causes.look(ctx, s.planner.made.survey); found != nil && found.Standstill.Remedy() != "" {
			s.planner.doubt()
			plan, known, err = s.planner.current(ctx, goal)
		}
	}
	if !known {
		return err
	}
	if plan == nil {
		return errors.Join(s.supersede(ctx, nil, "no object blocks the release any more"), s.causes.tell(ctx, found))
	}
	if isForStandstill(plan) {
		// Even once such a plan has failed, its cause can pass.
		p.RequeueAfter(s.planner.recheckIn())
	}
	summary := plan.Summary.DeepCopy()
	var scope *v1alpha1.Scope
	summary.PlanID, scope = p.Identify(plan)
	s.session.Mask().Plan(summary)
	rem, err := s.remediationFor(ctx, summary.PlanID)
	if rem == nil {
		return err
	}

	if policy.HasEnded(rem) && goal.IsRequested() {
		return s.refuseRepeat(ctx, s.records.Open(rem), goal)
	}
	// A plan that is set aside has been matched with its request when it began.
	ruledOut := goal.RulesOut(p.Release, summary) && !p.DiagnoseOnly && !policy.IsSetAside(rem)
	if !ruledOut {
		if err := s.supersede(ctx, rem, "the release now needs plan "+summary.PlanID); err != nil || policy.HasEnded(rem) || p.Running() != nil {
			return err
		}
	}
	r := s.records.Open(rem)
	if policy.IsSetAside(rem) {
		switch overtaken := rem.Status.Phase == v1alpha1.PhaseSuperseded; {
		case p.DiagnoseOnly, overtaken && goal.NotCurrent(p.Release) != "":
			return nil
		case summary.Blocked():
			return endPlan(ctx, p, r, v1alpha1.PhaseSuperseded, "the plan is now blocked")
		case policy.KeepsCopy(rem):
			// These records belong to the frozen plan, until the next second look replaces it.
			summary.Steps = rem.Status.Steps
		}
	}
	r.Status.Plan, r.Status.Scope, r.Status.ReleaseUID = *summary, scope, p.Release.UID
	if ruledOut {
		return s.answer(ctx, r, goal)
	}
	return s.offer(ctx, r)
}

// offer announces a plan, and starts it if it may.
func (s proposeStage) offer(ctx context.Context, r *record.Record) error {
	p := s.pass
	if r.Spec.Abort {
		return r.Finish(ctx, v1alpha1.PhaseAborted, "spec.abort was set before it ran")
	}
	announce(ctx, r, p.Release, s.admission.Consent(r.Remediation))
	if p.MayStart(r.Remediation, p.Clock.Now()).NeedsApproval() {
		// Only such a plan needs this timer. One that is allowed asks for its own passes.
		p.RequeueAfter(s.planner.recheckIn())
	}
	if r.Status.Blocked() {
		r.Status.Phase, r.Status.Message = v1alpha1.PhaseBlocked, firstObstacle(&r.Status.Plan)
		return r.Save(ctx)
	}
	return s.start.run(ctx, r)
}

// answer records a plan that its request rules out, for the command line to show, and drops the request.
// The command may have been killed, and the request would then stand in front of the release's other plans.
func (s proposeStage) answer(ctx context.Context, r *record.Record, goal policy.Goal) error {
	why := fmt.Sprintf("the request to %s came with no approval of this plan, and is dropped. Nothing was changed", r.Status.Goal())
	if err := r.Finish(ctx, v1alpha1.PhaseSuperseded, why); err != nil {
		return err
	}
	return s.pass.PatchRelease(ctx, goal.DropRequest)
}

// refuseRepeat drops a request whose plan has ended badly before, since it too would stand in front of other plans.
func (s proposeStage) refuseRepeat(ctx context.Context, r *record.Record, goal policy.Goal) error {
	r.Emit(ctx, event.Warning(v1alpha1.ReasonPlanWaiting,
		"The request to %s is dropped: plan %s for it %s, and the release has not been Ready since. Run this, and ask again: %s",
		goal, r.Status.PlanID, r.Ending(), policy.RetryCommand(r.Remediation)).For("refused/"+s.pass.Release.ResourceVersion))
	if err := r.Save(ctx); err != nil {
		return err
	}
	return r.CloseRequest(ctx, r.Status.Phase)
}

// remediationFor finds or creates a plan's Remediation. It returns nil while an earlier one of that name is being deleted.
func (s proposeStage) remediationFor(ctx context.Context, planID string) (*v1alpha1.Remediation, error) {
	p := s.pass
	name := p.Release.Name + "-" + planID
	if i := slices.IndexFunc(p.Remediations, func(rem *v1alpha1.Remediation) bool { return rem.Name == name }); i >= 0 {
		rem := p.Remediations[i]
		if rem.Status.Phase == v1alpha1.PhaseSuperseded && policy.HasEnded(rem) || rem.DeletionTimestamp != nil {
			// That plan has not done its work, and is wanted again.
			if err := s.leaveRollout(ctx, rem); err != nil {
				return nil, err
			}
			return nil, kube.Delete(ctx, p.Client, rem)
		}
		return rem, nil
	}
	rem := &v1alpha1.Remediation{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.Release.Namespace, Name: name, Labels: map[string]string{v1alpha1.ReleaseLabel: p.Release.Name}},
		Spec:       v1alpha1.RemediationSpec{Release: p.Release.Name},
	}
	s.shard.Label(rem, p.Release)
	if err := p.Client.Create(ctx, rem); err != nil {
		// It may exist all the same, and so may others that the cache does not show.
		s.roster.doubted = true
		return nil, err
	}
	s.roster.note(name)
	p.Remediations = append(p.Remediations, rem)
	return rem, nil
}

// supersede ends every plan that waits, except for its successor, which may be nil.
func (s proposeStage) supersede(ctx context.Context, successor *v1alpha1.Remediation, why string) error {
	p := s.pass
	for _, rem := range p.Remediations {
		if rem == successor || policy.HasEnded(rem) || rem.DeletionTimestamp != nil {
			continue
		}
		why := why
		if successor == nil && policy.GoalOf(&rem.Status.Plan).IsRequested() {
			why = fmt.Sprintf("the %s is no longer asked for", rem.Status.Goal())
		}
		if err := s.leaveRollout(ctx, rem); err != nil {
			return err
		}
		if err := endPlan(ctx, p, s.records.Open(rem), v1alpha1.PhaseSuperseded, why); err != nil || p.Running() != nil {
			return err
		}
	}
	return nil
}

// leaveRollout takes back the approval that a rollout has given. Should the plan come back, its new record would be in no rollout,
// and no failure would hold it back.
func (s proposeStage) leaveRollout(ctx context.Context, rem *v1alpha1.Remediation) error {
	if rem.Spec.Rollout == "" || s.pass.Release == nil {
		return nil
	}
	return s.pass.PatchRelease(ctx, func(hr *helmv2.HelmRelease) { policy.Withdraw(hr, rem.Status.PlanID) })
}

// lapseApprovals marks the approved plans that the release has recovered without. An approval that comes later
// is left alone, since Git may give one ahead of a failure.
func (s proposeStage) lapseApprovals(ctx context.Context, spared *v1alpha1.Remediation) error {
	p := s.pass
	waits := slices.ContainsFunc(p.Remediations, func(rem *v1alpha1.Remediation) bool { return rem != spared && !policy.HasEnded(rem) })
	// Drift does not show while Flux looks for it.
	if !waits || flux.IsAttempting(p.Release) && slices.ContainsFunc(p.Remediations, func(rem *v1alpha1.Remediation) bool { return rem.Status.Drift }) {
		return nil
	}
	for _, rem := range p.Remediations {
		switch status := &rem.Status; {
		case rem == spared || !policy.Approves(p.Release, status.PlanID):
		case !policy.HasEnded(rem):
			// This is saved when the plan is superseded.
			status.ReleaseRecovered = true
		case status.Phase == v1alpha1.PhaseSuperseded:
			r := s.records.Open(rem)
			status.ReleaseRecovered = true
			if err := r.Save(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}
