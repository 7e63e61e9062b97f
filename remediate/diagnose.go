package remediate

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// Request is a release, and how its owner wants it repaired.
type Request struct {
	Cluster kube.Cluster
	Owner   kube.Owner
	Release release.Ref
	Mover   mover.Settings
	Drivers terms.Drivers
	Terms   terms.Terms
	// MigrateClaims makes a StatefulSet's existing claims follow its template.
	MigrateClaims bool
	// RecreateKinds are the custom kinds that the administrator lets us recreate.
	RecreateKinds []schema.GroupKind
	Uninstall     Uninstall
	// Permitted are the remedies that the administrator allows at all. Nil stands for every one.
	Permitted []v1alpha1.Remedy
	// Drift is set if the release is deployed, and the failure is that of Flux's drift detection.
	Drift bool
	// RetriesOnResume is set if Flux attempts an upgrade after any hold, even that of a restore.
	RetriesOnResume bool
	// Pins asks for the other way out too.
	Pins bool
	// Onlooker is set where the clients' rights are not those with which the plan would run.
	Onlooker bool
}

// Suspicious reports whether a failure's message is worth a look at the cluster.
func Suspicious(failure string) bool {
	return message.CutShort(failure) || slices.ContainsFunc(message.Parse(failure), func(r message.Refusal) bool {
		return r.Cause == message.UpdateOnly || r.Cause == message.Invalid || r.Cause == message.Unknown || r.Taken
	}) || slices.ContainsFunc(remedies, func(r remedy.Remedy) bool {
		detector, ok := r.(remedy.Detector)
		return ok && detector.Suspects(failure)
	})
}

// Diagnose plans the repair of a release whose last attempt ended with this message.
// It changes nothing, and returns nil if no object is in the way.
func Diagnose(ctx context.Context, request Request, failure string) (*Plan, error) {
	p := newPlanner(request)
	p.Hints, p.Stalls, p.drift = message.Parse(failure), message.Stalls(failure), request.Drift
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
	return p.run(ctx, target, request.Uninstall)
}

func isUnusable(err error) bool {
	return errors.As(err, new(release.UnusableError)) || apierrors.IsForbidden(err)
}

// attempted returns the target of the last attempt, which is Unknown if Helm has not stored it.
func (p *planner) attempted(ctx context.Context) (*release.Target, error) {
	target, err := p.failedTarget(ctx)
	if isUnusable(err) {
		p.unstored = err
		return release.Unstored(ctx, p.Client, p.Release)
	}
	return target, err
}

func (p *planner) failedTarget(ctx context.Context) (*release.Target, error) {
	switch {
	case p.drift:
		return release.Standing(ctx, p.Client, p.Release)
	case slices.ContainsFunc(p.Stalls, message.Stall.PrecedesStorage):
		// A failed revision that matches would be an earlier attempt's.
		return nil, release.UnusableError("the attempt ended before Helm had stored it")
	}
	return release.Failed(ctx, p.Client, p.Release)
}

// Unconfirmed returns the Blocked plan for a failure that cannot be looked into, or nil if it only looks alike.
func Unconfirmed(owner kube.Owner, failure string, why error) *Plan {
	p := newPlanner(Request{Owner: owner})
	p.Hints = message.Parse(failure)
	return p.withoutTarget(why)
}

func (p *planner) withoutTarget(why error) *Plan {
	if p.doubtHints(why); p.doubtful {
		return p.name()
	}
	return nil
}

// doubtHints tells of a refusal that there is no manifest to dry-run for.
func (p *planner) doubtHints(why error) {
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

func (p *planner) run(ctx context.Context, target *release.Target, armed Uninstall) (*Plan, error) {
	p.Target, p.plan.Revision = target, target.Latest
	blockers, err := p.detect(ctx)
	if err != nil || p.Unrelated {
		return nil, err
	}
	if target.Unknown {
		p.doubtHints(p.unstored)
	}
	if len(blockers) == 0 && !p.doubtful {
		return nil, p.plan.Unsure
	}
	return p.repair(ctx, blockers, armed)
}

func (p *planner) repair(ctx context.Context, blockers []*remedy.Blocker, armed Uninstall) (*Plan, error) {
	for _, b := range blockers {
		if err := p.prescribe(ctx, b); err != nil {
			return nil, err
		}
		if p.pins {
			pin, err := p.pin(ctx, b)
			if err != nil {
				return nil, err
			}
			p.plan.Pins = append(p.plan.Pins, pin)
		}
	}
	// With no blocker nothing is unblocked, and what Helm has not stored need not be guessed at.
	if len(blockers) > 0 || !p.Target.Unknown {
		if err := p.weighUpgrade(ctx, p.Target, true); err != nil {
			return nil, err
		}
	}
	if err := p.checkUninstall(ctx, armed, blockers); err != nil {
		return nil, err
	}
	if err := p.checkPermissions(ctx); err != nil {
		return nil, err
	}
	if !p.checkAll && !p.drift {
		p.findOutages(ctx)
	}
	return p.name(), p.freeze()
}

// detect returns the refused updates, and then what remedies find by themselves.
func (p *planner) detect(ctx context.Context) ([]*remedy.Blocker, error) {
	var detected []*remedy.Blocker
	var hindered []kube.Ref
	for _, r := range remedies {
		detector, ok := r.(remedy.Detector)
		if !ok || p.drift {
			continue
		}
		found, err := detector.Detect(ctx, &p.Draft)
		if err != nil && !p.heard(err) || p.Unrelated {
			return nil, err
		} else if err != nil {
			p.block("What %s would repair cannot be checked: %v", r.Name(), kube.Shorten(err.Error(), 500))
		}
		for _, b := range found {
			b.Remedy, hindered = r, append(hindered, b.Hinders...)
		}
		detected = append(detected, found...)
	}
	refused, err := p.findBlockers(ctx, hindered, len(detected) > 0)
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
