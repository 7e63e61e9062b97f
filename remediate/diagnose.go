package remediate

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// Suspicious reports whether a failure's message is worth a look at the cluster.
func Suspicious(failure string) bool {
	return message.CutShort(failure) || slices.ContainsFunc(message.Parse(failure), func(r message.Refusal) bool {
		return r.Cause == message.UpdateOnly || r.Cause == message.Invalid || r.Cause == message.Unknown || r.Taken
	}) || slices.ContainsFunc(remedies, func(r *remedy.Remedy) bool { return r.Suspects != nil && r.Suspects(failure) })
}

// diagnose plans the repair of the last attempt, whose error the planner has been given.
func (p *planner) diagnose(ctx context.Context) (*Plan, error) {
	target, err := p.attempted(ctx)
	if isUnusable(err) {
		return p.withoutTarget(p.unstored), nil
	} else if err != nil {
		return nil, err
	}
	// The condition's message may be cut short. The revision has all of it.
	if whole := target.Description[:min(len(target.Description), message.MaxSize)]; whole != "" {
		p.Hints, p.Stalls = message.Parse(whole), message.Stalls(whole)
	}
	return p.run(ctx, target)
}

func isUnusable(err error) bool {
	return errors.As(err, new(release.UnusableError)) || apierrors.IsForbidden(err)
}

// attempted returns the target of the last attempt, which is Unknown if Helm has not stored it.
func (p *planner) attempted(ctx context.Context) (*release.Target, error) {
	history, err := p.readHistory(ctx)
	if err != nil {
		p.unstored = err
		return nil, err
	}
	target, err := p.failedTarget(history)
	if isUnusable(err) {
		p.unstored = err
		return history.Unstored()
	}
	return target, err
}

func (p *planner) failedTarget(history *release.History) (*release.Target, error) {
	switch {
	case p.drift:
		return history.Current()
	case slices.ContainsFunc(p.Stalls, message.Stall.PrecedesStorage):
		// Any failed revision in storage would belong to an earlier attempt.
		return nil, release.UnusableError("the attempt ended before Helm had stored it")
	}
	return history.Failed()
}

// Unconfirmed returns the Blocked plan for a failure that cannot be checked against the cluster.
// It returns nil if the message names no refusal that a remedy could cure.
func Unconfirmed(owner kube.Owner, failure string, why error) *Plan {
	p := newPlanner(Request{Owner: owner})
	p.Hints = message.Parse(failure)
	return p.withoutTarget(why)
}

func (p *planner) withoutTarget(why error) *Plan {
	p.blockOnHints(why)
	if p.unconfirmed {
		return p.identify()
	}
	return nil
}

// blockOnHints blocks the plan if the error names a refusal that cannot be confirmed, for want of a manifest.
func (p *planner) blockOnHints(why error) {
	for _, hint := range p.Hints {
		if hint.Immutable || hint.Exclusive {
			p.block("The error names %s %s, which cannot be confirmed: %v", hint.Kind, hint.Name, why)
			if hint.Kind == "CustomResourceDefinition" {
				p.problem("%s", adviceFor(hint.Kind, hint.Fields))
			}
			return
		}
	}
}

func (p *planner) run(ctx context.Context, target *release.Target) (*Plan, error) {
	p.Target, p.plan.Revision = target, target.Latest
	blockers, unrelated, err := p.detect(ctx)
	if err != nil || unrelated {
		return nil, err
	}
	if target.Unknown {
		p.blockOnHints(p.unstored)
	}
	if len(blockers) == 0 && !p.unconfirmed {
		return nil, p.plan.Unsure
	}
	return p.repair(ctx, blockers)
}

func (p *planner) repair(ctx context.Context, blockers []*remedy.Blocker) (*Plan, error) {
	blockers, err := p.withMoves(ctx, blockers)
	if err != nil {
		return nil, err
	}
	return p.planAll(ctx, blockers)
}

// planAll plans the blockers, and checks the upgrade that their repair lets through.
func (p *planner) planAll(ctx context.Context, blockers []*remedy.Blocker) (*Plan, error) {
	for _, b := range blockers {
		if err := p.planBlocker(ctx, b); err != nil {
			return nil, err
		}
		if p.request.Pins && b.Move == nil {
			pin, err := p.pin(ctx, b)
			if err != nil {
				return nil, err
			}
			p.plan.Pins = append(p.plan.Pins, pin)
		}
	}
	// Without a blocker nothing gets unblocked, so there is no need to guess at an upgrade that Helm has not stored.
	if len(blockers) > 0 || !p.Target.Unknown {
		if err := p.reportUpgradeLosses(ctx, p.Target, true); err != nil {
			return nil, err
		}
	}
	if err := p.checkUninstall(ctx, blockers); err != nil {
		return nil, err
	}
	if err := p.checkPermissions(ctx); err != nil {
		return nil, err
	}
	if !p.Previews && !p.drift {
		p.findOutages(ctx)
	}
	return p.identify(), p.freeze()
}

// detect returns the refused updates, and then the blockers that remedies find by themselves.
// It reports unrelated if a remedy has found that no repair would change the failure.
func (p *planner) detect(ctx context.Context) (blockers []*remedy.Blocker, unrelated bool, err error) {
	var detected []*remedy.Blocker
	var skipped []kube.Ref
	for _, r := range remedies {
		if r.Detect == nil || p.drift {
			continue
		}
		findings, err := r.Detect(ctx, &p.Draft)
		if err != nil && !p.noteAPIError(err) || findings.Unrelated {
			return nil, findings.Unrelated, err
		}
		for _, problem := range findings.Problems {
			p.block("%s", problem)
		}
		p.plan.Unchecked = append(p.plan.Unchecked, findings.Unchecked...)
		if err != nil {
			p.block("What %s would repair cannot be checked: %v", r.Name, kube.Shorten(err.Error(), 500))
			continue
		}
		for _, b := range findings.Blockers {
			b.Remedy = r
			skipped = append(skipped, b.Obstructs...)
		}
		detected = append(detected, findings.Blockers...)
	}
	var refused []*remedy.Blocker
	if p.Previews {
		refused, err = p.tryAll(ctx, skipped)
	} else {
		refused, err = p.findBlockers(ctx, skipped, len(detected) > 0)
	}
	return append(refused, detected...), false, err
}

func (p *planner) findOutages(ctx context.Context) {
	outages := &p.plan.Summary.Outages
	for _, obj := range p.Target.Objects {
		if k := p.Table.Of(obj.Want.GroupVersionKind().GroupKind()); k != nil && k.Outage != nil && len(*outages) < maxListed {
			if outage := k.Outage(ctx, &p.Draft, obj); outage != "" {
				*outages = append(*outages, outage)
			}
		}
	}
}
