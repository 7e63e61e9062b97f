package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/cluster"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/cause"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// A plan that waits is made again at growing intervals, since what it depends on may be anywhere in the cluster.
const (
	firstRecheck = 2 * time.Second
	lastRecheck  = 5 * time.Minute
	// consumerRecheck is the first interval for a migration that is not Blocked. An approval has it made again at once.
	consumerRecheck = 30 * time.Second
)

// planner makes the plan for a release's goal.
type planner struct {
	pass    *pass.Pass
	session *cluster.Session
	last    *diagnosis
	// isBusy reports whether other releases wait for a worker.
	isBusy func() bool
	made   *made
}

// made is what the planner has done in this pass.
type made struct {
	// fresh is set once it has made a plan from nothing but its own reads.
	fresh bool
	// survey is its last look for a standstill, or nil.
	survey *cause.Diagnosis
}

// diagnosis is the last plan that was made, so that a failure is not diagnosed again each time that Flux repeats it.
type diagnosis struct {
	// key identifies all on the release that the plan depends on.
	key  string
	plan *remediate.Plan
	// approvals are those that the release had then.
	approvals [2]string
	// doubted has the plan made again, even during an attempt.
	doubted bool
	// unshared has that done without another release's listings.
	unshared  bool
	recheckAt time.Time
	backOff   time.Duration
}

// forget has the next plan made afresh.
func (s planner) forget() { s.last.key = "" }

// doubt has the next plan made afresh, for a reason that the release does not show.
func (s planner) doubt() { s.last.doubted = true }

// insist has the next plan made afresh, and from its own reads alone.
func (s planner) insist() { s.last.doubted, s.last.unshared = true, true }

// hasLooked reports whether a plan has been made since the last call of forget.
func (s planner) hasLooked() bool { return s.last.key != "" }

// recheckIn returns how long the last plan stands.
func (s planner) recheckIn() time.Duration { return s.pass.Until(s.last.recheckAt) }

// current returns the plan for a goal, which is nil if nothing is in the way. It is not known while Flux makes a new attempt,
// unless it is for that attempt.
func (s planner) current(ctx context.Context, goal policy.Goal) (_ *remediate.Plan, known bool, _ error) {
	if err := s.session.Identify(ctx); err != nil {
		return nil, false, err
	}
	p, hr, last := s.pass, s.pass.Release, s.last
	key := fmt.Sprint(goal.Key(hr), flux.FailureKey(hr), policy.MigratesClaims(hr), policy.KeepsClaims(hr), policy.TermsOf(hr), s.session.Settings().Uninstall(hr), s.session.Identity.Key())
	changed := key != last.key
	if changed && (flux.IsAttempting(hr) && !last.doubted || flux.UninstallArmed(hr) != "" && flux.IsReconciling(hr)) {
		// The Released condition still tells of the attempt before.
		last.doubted = false
		return nil, false, nil
	}
	if changed || last.doubted || s.isStale() {
		onlyUnderway := flux.IsAttempting(hr) && (last.doubted || isForStandstill(last.plan))
		plan, err := s.plan(ctx, goal)
		if err != nil {
			return nil, false, err
		}
		last.doubted, last.unshared, s.made.fresh = false, false, s.made.survey == nil || !s.made.survey.Borrowed
		if onlyUnderway && (plan == nil || !plan.Summary.Underway) {
			s.forget()
			return nil, false, nil
		}
		if plan != nil && plan.Unsure != nil && p.Choose(plan).Unsure != nil && slices.ContainsFunc(p.Remediations, awaitsStart) {
			// A bad moment of the API server must not supersede a plan that somebody may have approved.
			return nil, false, plan.Unsure
		}
		if changed {
			last.backOff = 0
		}
		last.key, last.plan, last.approvals, last.recheckAt = key, plan, approvalsOf(hr), time.Time{}
	}
	if s.recheckIn() <= 0 {
		last.backOff = last.nextBackOff()
		last.recheckAt = p.Clock.Now().Add(last.backOff)
	}
	return p.Choose(last.plan), true, nil
}

func (d *diagnosis) nextBackOff() time.Duration {
	doubled := min(max(2*d.backOff, firstRecheck), lastRecheck)
	switch {
	case d.plan == nil || d.plan.Summary.Blocked():
		return doubled
	case stopsConsumers(d.plan), isForStandstill(d.plan):
		return max(doubled, consumerRecheck)
	}
	return lastRecheck
}

// isStale reports whether the last plan is to be made again although the release has not changed.
func (s planner) isStale() bool {
	hr, last := s.pass.Release, s.last
	due := s.recheckIn() <= 0
	switch {
	case last.plan == nil:
		return false
	case last.plan.Summary.Underway && !flux.IsAttempting(hr):
		return true
	case last.plan.Summary.Blocked():
		return due
	case flux.IsAttempting(hr):
		return false
	}
	// A new approval may be for the plan's successor, or for a migration whose consumers have changed since.
	doubtful := last.approvals != approvalsOf(hr) && (s.pass.Approved() == nil || stopsConsumers(last.plan))
	return doubtful || due && !s.isBusy()
}

// stopsConsumers reports whether a plan depends on who mounts a claim. Other plans seldom change while their failure does not.
func stopsConsumers(plan *remediate.Plan) bool { return len(plan.Shared) > 0 }

func isForStandstill(plan *remediate.Plan) bool {
	return plan != nil && policy.IsForStandstill(&plan.Summary)
}

func approvalsOf(hr *helmv2.HelmRelease) [2]string {
	return [2]string{hr.Annotations[v1alpha1.ApproveAnnotation], hr.Annotations[v1alpha1.ApproveByHandAnnotation]}
}

// plan looks at the cluster, and returns nil if nothing is in the goal's way.
func (s planner) plan(ctx context.Context, goal policy.Goal) (*remediate.Plan, error) {
	hr := s.pass.Release
	if !goal.IsWorthPlanning(hr) {
		return nil, nil
	}
	// Helm may store another revision while we look, so its secret values are learnt last.
	defer s.session.LearnSecrets(ctx)
	// A cluster that cannot be looked at for a moment must not supersede such a plan, and is no error without one.
	offered := slices.ContainsFunc(s.pass.Remediations, func(rem *v1alpha1.Remediation) bool {
		return !policy.HasEnded(rem) && policy.IsForStandstill(&rem.Status.Plan)
	})
	clients, err := s.session.Connect(ctx)
	switch {
	case err != nil && offered && !goal.IsRequested():
		return nil, err
	case err != nil && policy.IsSpeculative(goal, hr):
		return nil, nil
	case access.IsInDoubt(err) && goal == (policy.Claims{}):
		// Nothing says that a claim lags, so there is no plan to block.
		return nil, nil
	case access.IsInDoubt(err):
		return access.PlanInDoubt(hr, goal, err), nil
	// A kubeconfig that is missing for a moment must not supersede a plan that could run.
	case access.IsKubeConfigError(err) && !goal.IsRequested() && !slices.ContainsFunc(s.pass.Remediations, couldRun):
		return remediate.Unconfirmed(flux.Owner(hr), flux.Failure(hr), err), nil
	case err != nil:
		return nil, err
	}
	plan, err := s.look(ctx, goal.Planner(hr), clients)
	if errors.Is(err, remediate.ErrUnseen) && !offered {
		return nil, nil
	}
	if plan == nil || err != nil {
		return nil, err
	}
	for each := plan; each != nil; each = each.Lesser {
		each.Summary.Warnings = append(each.Summary.Warnings, s.session.Identity.Warnings...)
		if err := record.CheckSize(each); err != nil && !goal.IsRequested() {
			each.Summary.Problems = append(each.Summary.Problems, fmt.Sprintf("The plan is too large to store: %v. Spread the change over several upgrades", err))
		}
	}
	return plan, nil
}

// look has a goal planned, and keeps its survey. Only a plan that will not start on it may go by another release's listings.
func (s planner) look(ctx context.Context, goal remediate.Goal, clients *access.Clients) (*remediate.Plan, error) {
	surveyor := &cause.Surveyor{Release: s.pass.Release, Holding: s.pass.Running() != nil}
	if !surveyor.Holding && !s.last.unshared {
		surveyor.Share = s.session.Share()
	}
	if upgrade, ok := goal.(remediate.Upgrade); ok {
		upgrade.Survey = surveyor.Survey
		goal = upgrade
	}
	plan, err := goal.Plan(ctx, s.session.Request(clients.Cluster))
	s.made.survey = surveyor.Found
	return plan, err
}

func awaitsStart(rem *v1alpha1.Remediation) bool {
	return policy.IsAwaitingApproval(rem) || policy.IsSetAside(rem)
}

func couldRun(rem *v1alpha1.Remediation) bool {
	return len(rem.Status.Steps) > 0 && !policy.HasEnded(rem)
}
