package remediate

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helm-remediator/helm-remediator/remediate/message"
	"github.com/helm-remediator/helm-remediator/remediate/release"
	"github.com/helm-remediator/helm-remediator/remediate/step"
	"github.com/helm-remediator/helm-remediator/remediate/volume"
)

// Request is a release, and how its owner wants it repaired.
type Request struct {
	Cluster step.Cluster
	Owner   step.Owner
	Release release.Ref
	Mover   volume.Options
	// MigrateClaims makes a StatefulSet's existing claims follow its template.
	MigrateClaims bool
	// UninstallArmed, if set, is the setting by which a failed retry would uninstall the release.
	UninstallArmed string
}

// Suspicious reports whether a failure's message is worth a look at the cluster.
func Suspicious(failure string) bool {
	return message.CutShort(failure) || slices.ContainsFunc(message.Parse(failure), func(r message.Refusal) bool {
		return r.Cause == message.UpdateOnly || r.Cause == message.Invalid || r.Cause == message.Unknown
	})
}

// Diagnose plans the repair of a release whose last attempt ended with this message.
// It changes nothing, and returns nil if no object is in the way.
func Diagnose(ctx context.Context, request Request, failure string) (*Plan, error) {
	p := newPlanner(request)
	target, err := release.Failed(ctx, request.Cluster.Client, request.Release)
	if errors.As(err, new(release.UnusableError)) || apierrors.IsForbidden(err) {
		return p.withoutTarget(message.Parse(failure), err), nil
	}
	if err != nil {
		return nil, err
	}
	// The condition's message may be cut short. The revision has all of it.
	p.hints = message.Parse(target.Description[:min(len(target.Description), message.MaxSize)])
	return p.run(ctx, target)
}

// Preview plans the repair that an upgrade to a rendered manifest would need, as Diagnose does.
// With no object in the way, it still returns a plan if some could not be checked.
func Preview(ctx context.Context, request Request, manifest string) (*Plan, error) {
	target, err := release.Proposed(ctx, request.Cluster.Client, request.Release, manifest, request.Owner.Labels())
	if err != nil {
		return nil, err
	}
	p := newPlanner(request)
	p.checkAll = true
	return p.run(ctx, target)
}

// Unconfirmed returns the Blocked plan for a failure that cannot be looked into, or nil if it only looks alike.
func Unconfirmed(owner step.Owner, failure string, why error) *Plan {
	return newPlanner(Request{Owner: owner}).withoutTarget(message.Parse(failure), why)
}

// HasClaims reports whether uninstalling the release would delete a claim, or the workload of one.
func HasClaims(ctx context.Context, request Request) (bool, error) {
	objects, err := release.Deployed(ctx, request.Cluster.Client, request.Release)
	return slices.ContainsFunc(objects, holdsClaims), err
}

func holdsClaims(obj *unstructured.Unstructured) bool {
	templates, _, _ := unstructured.NestedFieldNoCopy(obj.Object, "spec", "volumeClaimTemplates")
	list, _ := templates.([]any)
	return obj.GetKind() == "PersistentVolumeClaim" || obj.GetKind() == "StatefulSet" && len(list) > 0
}

func (p *planner) withoutTarget(hints []message.Refusal, why error) *Plan {
	for _, hint := range hints {
		if hint.Immutable {
			p.problem("The error names %s %s, which cannot be confirmed: %v", hint.Kind, hint.Name, why)
			if hint.Kind == "CustomResourceDefinition" {
				p.problem("%s", adviceFor(hint.Kind, hint.Fields))
			}
			return p.finish()
		}
	}
	return nil
}

func (p *planner) run(ctx context.Context, target *release.Target) (*Plan, error) {
	p.target, p.plan.Revision = target, target.Latest
	blockers, err := p.findBlockers(ctx)
	if err != nil {
		return nil, err
	}
	p.checkHooks()
	if len(blockers) == 0 && !p.doubtful {
		if p.checkAll && len(p.plan.Summary.Unchecked) > 0 {
			return p.plan, nil
		}
		return nil, nil
	}
	for _, b := range blockers {
		if err := p.prescribe(ctx, b); err != nil {
			return nil, err
		}
	}
	if p.UninstallArmed != "" && slices.ContainsFunc(target.Objects, func(o release.Object) bool { return holdsClaims(o.Want) }) {
		p.problem("If the retry failed, Flux would uninstall the release and delete its claims: %s", p.UninstallArmed)
	}
	if err := p.checkPermissions(ctx); err != nil {
		return nil, err
	}
	if !p.checkAll {
		p.plan.Summary.Outages = p.outages(ctx)
	}
	return p.finish(), nil
}

// checkHooks reports refused hooks. They are not part of the manifest, so no dry run has seen them.
func (p *planner) checkHooks() {
	for _, hint := range p.hints {
		if hint.Immutable && slices.Contains(p.target.Hooks, release.Hook{Kind: hint.Kind, Name: hint.Name}) {
			hint.Hook, p.doubtful = true, true
			p.problem("%s %s was refused. %s", hint.Kind, hint.Name, obstacleTo(hint))
		}
	}
}
