package standin

import (
	"context"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
)

type action string

const (
	install   action = "install"
	upgrade   action = "upgrade"
	rollback  action = "rollback"
	uninstall action = "uninstall"
	// These run no Helm.
	inSync    action = "in sync"
	exhausted action = "exhausted"
	noTarget  action = "no rollback target"
)

// converge releases at most once and remediates at most once, in that order.
func (p *pass) converge(ctx context.Context) (time.Duration, error) {
	hr := p.hr
	for released := false; ; released = true {
		stored, err := p.target.revisions(ctx)
		if err != nil {
			conditions.MarkFalse(hr, meta.ReadyCondition, "StateError", "Could not determine release state: %s", err)
			return 0, err
		}
		switch next := decide(hr, stored, meta.ShouldHandleForceRequest(hr)); next {
		case inSync:
			p.markInSync()
			return hr.GetRequeueAfter(), nil
		case exhausted:
			p.markExhausted()
			return 0, nil
		case noTarget:
			conditions.MarkStalled(hr, "MissingRollbackTarget",
				"Failed to perform remediation: missing target release for rollback: cannot remediate failed release")
			return 0, nil
		case rollback, uninstall:
			if err := p.remediate(ctx, next, stored); err != nil {
				return 0, err
			}
			if policy := hr.GetActiveRemediation(); policy.RetriesExhausted(hr) && !policy.IsUninstallAfterUpgrade() {
				p.markExhausted()
				return 0, nil
			}
			return p.retryLater()
		default:
			if released {
				return p.retryLater()
			}
			if err := p.release(ctx, next, stored); err != nil {
				if hr.GetActiveRetry(false) != nil {
					return p.retryLater()
				}
				return 0, err
			}
		}
	}
}

func (p *pass) retryLater() (time.Duration, error) {
	if retry := p.hr.GetActiveRetry(false); retry != nil {
		conditions.MarkReconciling(p.hr, meta.ProgressingWithRetryReason, "retrying after %s", retry.GetRetryInterval())
		return retry.GetRetryInterval(), nil
	}
	conditions.MarkReconciling(p.hr, meta.ProgressingWithRetryReason, "%s", conditions.GetMessage(p.hr, meta.ReadyCondition))
	return 0, errRetry
}

// decide picks the next action, and trims the history where helm-controller does.
func decide(hr *helmv2.HelmRelease, stored revisions, forced bool) action {
	unlessExhausted := func(policy helmv2.Remediation, next action) action {
		if policy.RetriesExhausted(hr) && !forced {
			return exhausted
		}
		return next
	}
	last, known := stored.last(), hr.Status.History.Latest()
	switch {
	case last == nil:
		return unlessExhausted(hr.GetInstall().GetRemediation(), install)
	case known == nil || known.Version != last.Version:
		hr.Status.ClearHistory()
		return upgrade
	case last.Info.Status != "deployed":
		return decideAfterFailure(hr, stored, forced)
	case known.ChartVersion != hr.Status.LastAttemptedRevision || known.ConfigDigest != hr.Status.LastAttemptedConfigDigest:
		return unlessExhausted(hr.GetUpgrade().GetRemediation(), upgrade)
	}
	hr.Status.History.Truncate(true)
	if forced {
		return upgrade
	}
	return inSync
}

func decideAfterFailure(hr *helmv2.HelmRelease, stored revisions, forced bool) action {
	if hr.GetActiveRetry(false) != nil {
		hr.Status.History.TruncateIgnoringPreviousSnapshots()
		return upgrade
	}
	policy := hr.GetActiveRemediation()
	if policy == nil || policy.GetFailureCount(hr) == 0 || forced {
		return upgrade
	}
	if policy.RetriesExhausted(hr) && !policy.MustRemediateLastFailure() {
		return exhausted
	}
	hr.Status.History.Truncate(true)
	switch previous := hr.Status.History.Previous(true); {
	case policy.GetStrategy() == helmv2.UninstallRemediationStrategy:
		return uninstall
	case previous == nil:
		return noTarget
	case stored.find(previous.Version) == nil:
		return upgrade
	}
	return rollback
}
