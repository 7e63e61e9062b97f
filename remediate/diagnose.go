package remediate

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/message"
	"github.com/helm-remediator/helm-remediator/remediate/mover"
	"github.com/helm-remediator/helm-remediator/remediate/release"
	"github.com/helm-remediator/helm-remediator/remediate/remedy"
)

// Request is a release, and how its owner wants it repaired.
type Request struct {
	Cluster kube.Cluster
	Owner   kube.Owner
	Release release.Ref
	Mover   mover.Settings
	Drivers remedy.Drivers
	Terms   remedy.Terms
	// MigrateClaims makes a StatefulSet's existing claims follow its template.
	MigrateClaims bool
	// UninstallArmed, if set, is the setting by which a failed retry would uninstall the release.
	UninstallArmed string
}

// Suspicious reports whether a failure's message is worth a look at the cluster.
func Suspicious(failure string) bool { return suspicious(failure, remedies) }

func suspicious(failure string, known []remedy.Remedy) bool {
	return message.CutShort(failure) || slices.ContainsFunc(message.Parse(failure), func(r message.Refusal) bool {
		return r.Cause == message.UpdateOnly || r.Cause == message.Invalid || r.Cause == message.Unknown
	}) || slices.ContainsFunc(known, func(r remedy.Remedy) bool {
		detector, ok := r.(remedy.Detector)
		return ok && detector.Suspects(failure)
	})
}

// Diagnose plans the repair of a release whose last attempt ended with this message.
// It changes nothing, and returns nil if no object is in the way.
func Diagnose(ctx context.Context, request Request, failure string) (*Plan, error) {
	return diagnoseWith(ctx, request, failure, remedies)
}

func diagnoseWith(ctx context.Context, request Request, failure string, known []remedy.Remedy) (*Plan, error) {
	p := newPlanner(request, known)
	target, err := release.Failed(ctx, request.Cluster.Client, request.Release)
	if errors.As(err, new(release.UnusableError)) || apierrors.IsForbidden(err) {
		return p.withoutTarget(message.Parse(failure), err), nil
	}
	if err != nil {
		return nil, err
	}
	// The condition's message may be cut short. The revision has all of it.
	p.Hints = message.Parse(target.Description[:min(len(target.Description), message.MaxSize)])
	return p.run(ctx, target, request.UninstallArmed)
}

// Preview plans the repair that an upgrade to a rendered manifest would need, as Diagnose does.
// With no object in the way, it still returns a plan if some could not be checked.
func Preview(ctx context.Context, request Request, manifest string) (*Plan, error) {
	target, err := release.Proposed(ctx, request.Cluster.Client, request.Release, manifest, request.Owner.Labels())
	if err != nil {
		return nil, err
	}
	p := newPlanner(request, remedies)
	p.checkAll = true
	return p.run(ctx, target, request.UninstallArmed)
}

// Unconfirmed returns the Blocked plan for a failure that cannot be looked into, or nil if it only looks alike.
func Unconfirmed(owner kube.Owner, failure string, why error) *Plan {
	return newPlanner(Request{Owner: owner}, remedies).withoutTarget(message.Parse(failure), why)
}

// HasClaims reports whether uninstalling the release would delete a claim, or the workload of one.
func HasClaims(ctx context.Context, request Request) (bool, error) {
	objects, err := release.Deployed(ctx, request.Cluster.Client, request.Release)
	return slices.ContainsFunc(objects, kube.HoldsClaims), err
}

func (p *planner) withoutTarget(hints []message.Refusal, why error) *Plan {
	for _, hint := range hints {
		if hint.Immutable {
			p.problem("The error names %s %s, which cannot be confirmed: %v", hint.Kind, hint.Name, why)
			if hint.Kind == "CustomResourceDefinition" {
				p.problem("%s", adviceFor(hint.Kind, hint.Fields))
			}
			return p.name()
		}
	}
	return nil
}

func (p *planner) run(ctx context.Context, target *release.Target, uninstallArmed string) (*Plan, error) {
	p.Target, p.plan.Revision = target, target.Latest
	blockers, err := p.detect(ctx)
	if err != nil {
		return nil, err
	}
	p.checkHooks(blockers)
	if len(blockers) == 0 && !p.doubtful {
		if p.checkAll && len(p.plan.Summary.Unchecked) > 0 {
			return p.plan, nil
		}
		return nil, p.plan.Unsure
	}
	for _, b := range blockers {
		if err := p.prescribe(ctx, b); err != nil {
			return nil, err
		}
	}
	if uninstallArmed != "" && slices.ContainsFunc(target.Objects, func(o release.Object) bool { return kube.HoldsClaims(o.Want) }) {
		p.problem("If the retry failed, Flux would uninstall the release and delete its claims: %s", uninstallArmed)
	}
	if err := p.checkPermissions(ctx); err != nil {
		return nil, err
	}
	if !p.checkAll {
		p.findOutages(ctx)
	}
	return p.name(), p.freeze()
}

// detect returns the refused updates, and then what remedies find by themselves.
func (p *planner) detect(ctx context.Context) ([]*remedy.Blocker, error) {
	var detected []*remedy.Blocker
	var hindered []kube.Ref
	for _, r := range p.remedies {
		detector, ok := r.(remedy.Detector)
		if !ok {
			continue
		}
		found, err := detector.Detect(ctx, &p.Draft)
		if err != nil {
			return nil, err
		}
		for _, b := range found {
			b.Remedy, hindered = r, append(hindered, b.Hinders...)
		}
		detected = append(detected, found...)
	}
	refused, err := p.findBlockers(ctx, hindered)
	return append(refused, detected...), err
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

// checkHooks reports refused hooks that no remedy has found. They are not part of the manifest, so no dry run has seen them.
func (p *planner) checkHooks(blockers []*remedy.Blocker) {
	for _, hint := range p.Hints {
		found := slices.ContainsFunc(blockers, func(b *remedy.Blocker) bool { return b.Kind == hint.Kind && b.Name == hint.Name })
		if hint.Immutable && !found && slices.Contains(p.Target.Hooks, release.Hook{Kind: hint.Kind, Name: hint.Name}) {
			p.doubtful = true
			p.problem("%s %s was refused. %s", hint.Kind, hint.Name, hookAdvice)
		}
	}
}
