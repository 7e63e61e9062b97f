package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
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

// propose keeps one Remediation in step with the release's failure, and starts it once it may.
func (p *pass) propose(ctx context.Context) error {
	restore := policy.RestoreRequest(p.Release)
	if !flux.IsRefused(p.Release) && restore == "" {
		p.memo.failure = ""
		if err := p.lapse(ctx); err != nil {
			return err
		}
		return errors.Join(p.supersede(ctx, nil, "the release no longer fails"), p.keepConsent(ctx, false))
	}
	// A diagnosis takes a moment, in which a Kustomization could strip an approval that kubectl has just given.
	if rem := p.approved(); rem != nil {
		if err := p.journalOf(rem.DeepCopy()).secureConsent(ctx); err != nil {
			return err
		}
	}
	if err := p.followFlags(ctx); err != nil {
		return err
	}
	key := fmt.Sprint(restore, flux.FailureKey(p.Release), restore != "" && flux.RetriesOnResume(p.Release),
		policy.MigratesClaims(p.Release), policy.TermsOf(p.Release), p.uninstall(p.Release), p.followed.key())
	if key != p.memo.failure && (flux.IsAttempting(p.Release) || flux.UninstallArmed(p.Release) != "" && flux.IsBusy(p.Release)) {
		// A new attempt is under way, and Released still tells of the one before.
		return nil
	}
	plan, err := p.standingPlan(ctx, key)
	if err != nil {
		return err
	}
	if plan == nil {
		return p.supersede(ctx, nil, "no object blocks the release any more")
	}
	summary := plan.Summary.DeepCopy()
	var scope *v1alpha1.Scope
	summary.PlanID, scope = p.Identify(plan)
	p.secrets().Plan(summary)
	rem, err := p.remediationFor(ctx, summary.PlanID)
	if rem == nil {
		return err
	}
	if restore != "" && rem.Status.Phase.Finished() {
		return p.journalOf(rem).refuseRestore(ctx)
	}
	if policy.RulesOut(p.Release, summary) && !p.DiagnoseOnly {
		return p.journalOf(rem).answerRestore(ctx, summary, scope)
	}
	if err := p.supersede(ctx, rem, "the release now needs plan "+summary.PlanID); err != nil || rem.Status.Phase.Finished() {
		return err
	}

	j := p.journalOf(rem)
	rem.Status.Plan, rem.Status.Scope, rem.Status.ReleaseUID = *summary, scope, p.Release.UID
	if rem.Spec.Abort {
		return j.finish(ctx, v1alpha1.PhaseAborted, "spec.abort was set before it ran")
	}
	j.announce(ctx)
	if p.MayStart(rem, p.Clock.Now()).NeedsApproval() {
		// A plan that is allowed asks for its own passes.
		p.lookAgain(p.until(p.memo.recheckAt))
	}
	if summary.Blocked() {
		rem.Status.Phase, rem.Status.Message = v1alpha1.PhaseBlocked, firstObstacle(summary)
		return j.Save(ctx)
	}
	return j.startIfAllowed(ctx)
}

// lapse marks the approved plans that a release has recovered without. Later ones are left alone, since Git may give one ahead of a failure.
func (p *pass) lapse(ctx context.Context) error {
	waits := slices.ContainsFunc(p.Remediations, func(rem *v1alpha1.Remediation) bool { return !rem.Status.Phase.Finished() })
	// Drift does not show while Flux looks for it.
	if !waits || flux.IsAttempting(p.Release) && slices.ContainsFunc(p.Remediations, func(rem *v1alpha1.Remediation) bool { return rem.Status.Drift }) {
		return nil
	}
	for _, rem := range p.Remediations {
		if status := &rem.Status; policy.Approves(p.Release, status.PlanID) && (!status.Phase.Finished() || status.Phase == v1alpha1.PhaseSuperseded) {
			// A plan that still waits is saved when it is superseded.
			j := p.journalOf(rem)
			if status.ReleaseRecovered = true; status.Phase.Finished() {
				if err := j.Save(ctx); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// isStale reports whether the plan of a failure that has not changed is to be made again.
func (p *pass) isStale() bool {
	m := p.memo
	switch {
	case m.plan == nil:
		return false
	case m.plan.Summary.Blocked():
		return !p.Clock.Now().Before(m.recheckAt)
	case flux.IsAttempting(p.Release):
		return false
	}
	// A new approval gets a look at once if it may be for a successor, or if the plan may have been outgrown. A flood of failures goes first.
	return m.approvals != approvalsOf(p.Release) && (p.approved() == nil || stopsConsumers(m.plan)) ||
		!p.Clock.Now().Before(m.recheckAt) && p.queue.Len() <= p.Concurrent
}

// stopsConsumers reports whether a plan depends on who mounts a claim. Other plans seldom change while their failure does not.
func stopsConsumers(plan *remediate.Plan) bool { return len(plan.Shared) > 0 }

// approved returns the waiting plan that the release approves by its ID, or nil.
func (p *pass) approved() *v1alpha1.Remediation {
	for _, rem := range p.Remediations {
		if awaitsApproval(rem) && policy.Approves(p.Release, rem.Status.PlanID) {
			return rem
		}
	}
	return nil
}

func approvalsOf(hr *helmv2.HelmRelease) [2]string {
	return [2]string{hr.Annotations[v1alpha1.ApproveAnnotation], hr.Annotations[v1alpha1.ApproveByHandAnnotation]}
}

// standingPlan does not diagnose a failure again because Flux repeats it.
func (p *pass) standingPlan(ctx context.Context, key string) (*remediate.Plan, error) {
	m := p.memo
	if key != m.failure || p.isStale() {
		plan, err := p.diagnose(ctx)
		if err != nil {
			return nil, err
		}
		if plan != nil && plan.Unsure != nil && slices.ContainsFunc(p.Remediations, awaitsApproval) {
			// A bad moment of the API server must not supersede a plan that somebody may have approved.
			return nil, plan.Unsure
		}
		if key != m.failure {
			m.backOff = 0
		}
		m.failure, m.plan, m.approvals, m.recheckAt = key, plan, approvalsOf(p.Release), time.Time{}
	}
	if !p.Clock.Now().Before(m.recheckAt) {
		m.backOff = min(max(2*m.backOff, firstRecheck), lastRecheck)
		switch {
		case m.plan == nil || m.plan.Summary.Blocked():
		case stopsConsumers(m.plan):
			m.backOff = max(m.backOff, consumerRecheck)
		default:
			m.backOff = lastRecheck
		}
		m.recheckAt = p.Clock.Now().Add(m.backOff)
	}
	return m.plan, nil
}

func awaitsApproval(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase == v1alpha1.PhaseAwaitingApproval
}

func (p *pass) diagnose(ctx context.Context) (*remediate.Plan, error) {
	failure := flux.Failure(p.Release)
	restore := policy.RestoreRequest(p.Release)
	if restore == "" && !remediate.Suspicious(failure) {
		return nil, nil
	}
	// Helm may store another revision while we look, so this comes last.
	defer p.learnSecrets(ctx)
	connection, err := p.connect(ctx)
	if isDoubt(err) {
		return planInDoubt(p.Release, restore, err), nil
	}
	if restore == "" && errors.As(err, &unusableKubeConfig{}) {
		if slices.ContainsFunc(p.Remediations, func(rem *v1alpha1.Remediation) bool { return len(rem.Status.Steps) > 0 && !rem.Status.Phase.Finished() }) {
			// A kubeconfig that is missing for a moment must not supersede a plan.
			return nil, err
		}
		return remediate.Unconfirmed(flux.Owner(p.Release), failure, err), nil
	}
	if err != nil {
		return nil, err
	}
	if restore != "" {
		plan, err := remediate.Restore{Backup: restore}.Plan(ctx, p.requestFor(p.Release, connection.Cluster))
		return p.followed.warnIn(plan), err
	}
	plan, err := remediate.Upgrade{Failure: failure}.Plan(ctx, p.requestFor(p.Release, connection.Cluster))
	if p.followed.warnIn(plan) != nil {
		if _, err := encode(plan); err != nil {
			plan.Summary.Problems = append(plan.Summary.Problems, fmt.Sprintf("The plan is too large to store: %v. Spread the change over several upgrades", err))
		}
	}
	return plan, err
}

// remediationFor finds or creates a plan's Remediation. It returns nil while a predecessor is on its way out.
func (p *pass) remediationFor(ctx context.Context, planID string) (*v1alpha1.Remediation, error) {
	name := p.Release.Name + "-" + planID
	if i := slices.IndexFunc(p.Remediations, func(rem *v1alpha1.Remediation) bool { return rem.Name == name }); i >= 0 {
		rem := p.Remediations[i]
		if rem.Status.Phase == v1alpha1.PhaseSuperseded || rem.DeletionTimestamp != nil {
			// It never ran, and the plan is wanted again.
			return nil, kube.Delete(ctx, p.client, rem)
		}
		return rem, nil
	}
	rem := &v1alpha1.Remediation{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.Release.Namespace, Name: name, Labels: map[string]string{v1alpha1.ReleaseLabel: p.Release.Name}},
		Spec:       v1alpha1.RemediationSpec{Release: p.Release.Name},
	}
	p.followShard(rem, p.Release)
	if err := p.client.Create(ctx, rem); err != nil {
		return nil, err
	}
	p.Remediations = append(p.Remediations, rem)
	return rem, nil
}

// supersede ends every plan that has not run, but one.
func (p *pass) supersede(ctx context.Context, except *v1alpha1.Remediation, why string) error {
	for _, rem := range p.Remediations {
		if rem != except && !rem.Status.Phase.Finished() && rem.DeletionTimestamp == nil {
			why := why
			if except == nil && rem.Status.Restore != "" {
				why = "the restore is no longer asked for"
			}
			if rem.Spec.Rollout != "" && p.Release != nil {
				// Should the plan come back, its new record would be in no rollout, and no failure would hold it back.
				if err := p.changeRelease(ctx, func(hr *helmv2.HelmRelease) { policy.Withdraw(hr, rem.Status.PlanID) }); err != nil {
					return err
				}
			}
			if err := p.journalOf(rem).finish(ctx, v1alpha1.PhaseSuperseded, why); err != nil {
				return err
			}
		}
	}
	return nil
}
