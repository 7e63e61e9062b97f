package cause

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// unit is a HelmRelease or a Kustomization that the release waits for.
type unit struct {
	flux.UnitRef
	// object is nil if the unit is missing, or could not be read.
	object  flux.UnitObject
	through []flux.UnitRef
	missing bool
	// cycle is set if the unit waits for itself.
	cycle bool
}

// maxUnits bounds the units that one look reads.
const maxUnits = 500

// follow suspects the units at the root of a unit's wait, and reports whether the unit is not Ready.
func (l *looker) follow(ctx context.Context, c client.Reader, u unit, remote bool) bool {
	kind := helmReleases
	if u.Kind == kustomizations.Kind {
		kind = kustomizations
	}
	s := &suspect{facts: l.facts, topic: aboutUnit, ref: kind.In(u.Namespace).Named(u.Name), remote: remote}
	u.cycle = slices.Contains(u.through, u.UnitRef) || !remote && s.ref == l.self()
	if waits, seen := l.units[u.UnitRef]; seen && !u.cycle {
		return waits
	}
	if !u.cycle && len(l.units) < maxUnits {
		l.units[u.UnitRef] = true
		var obj flux.UnitObject = &helmv2.HelmRelease{}
		if kind == kustomizations {
			obj = &kustomizev1.Kustomization{}
		}
		switch found, err := kube.Find(ctx, c, u.Namespace, u.Name, obj); {
		case err != nil:
			l.miss(u.UnitRef, err)
		case !found:
			u.missing = true
		case isReadyUnit(obj):
			l.units[u.UnitRef] = false
			return false
		default:
			u.object = obj
		}
	}
	leadsOn := false
	for _, next := range awaitedBy(u.object) {
		leadsOn = l.follow(ctx, c, unit{UnitRef: next, through: append(slices.Clip(u.through), u.UnitRef)}, remote) || leadsOn
	}
	if !leadsOn {
		// A unit that has failed comes before one that is still at work.
		s.unit, s.awaited = u, u.object == nil || conditions.IsFalse(u.object, meta.ReadyCondition)
		l.suspects = append(l.suspects, s)
	}
	return true
}

// isReadyUnit is Flux's own test of a dependency.
func isReadyUnit(obj flux.UnitObject) bool {
	observed := int64(0)
	switch obj := obj.(type) {
	case *helmv2.HelmRelease:
		observed = obj.Status.ObservedGeneration
	case *kustomizev1.Kustomization:
		observed = obj.Status.ObservedGeneration
	}
	return conditions.IsTrue(obj, meta.ReadyCondition) && observed == obj.GetGeneration()
}

func isSuspended(obj flux.UnitObject) bool {
	switch obj := obj.(type) {
	case *helmv2.HelmRelease:
		return obj.Spec.Suspend
	case *kustomizev1.Kustomization:
		return obj.Spec.Suspend
	}
	return false
}

// awaitedBy returns the units that a unit waits for. What a HelmRelease's own attempt waits for is part of that release's diagnosis.
func awaitedBy(obj flux.UnitObject) (refs []flux.UnitRef) {
	if obj == nil || isSuspended(obj) {
		return nil
	}
	if conditions.HasAnyReason(obj, meta.ReadyCondition, meta.DependencyNotReadyReason) {
		return flux.UnitOf(obj).DependsOn()
	}
	k, ok := obj.(*kustomizev1.Kustomization)
	if !ok || k.Spec.KubeConfig != nil || !conditions.HasAnyReason(k, meta.ReadyCondition, meta.HealthCheckFailedReason, meta.ProgressingReason) {
		return nil
	}
	add := func(group, kind, namespace, name string) {
		// A Kustomization may list itself, and does not wait for that.
		ref := flux.UnitRef{Kind: kind, Namespace: namespace, Name: name}
		if strings.Contains(group, ".toolkit.fluxcd.io") && (kind == helmReleases.Kind || kind == kustomizations.Kind) && ref != flux.UnitOf(k).UnitRef {
			refs = append(refs, ref)
		}
	}
	if k.Spec.Wait && k.Status.Inventory != nil {
		for _, entry := range k.Status.Inventory.Entries {
			if id := strings.Split(entry.ID, "_"); len(id) == 4 {
				add(id[2], id[3], id[0], id[1])
			}
		}
		return refs
	}
	for _, check := range k.Spec.HealthChecks {
		add(check.APIVersion, check.Kind, cmp.Or(check.Namespace, k.Namespace), check.Name)
	}
	return refs
}

// dependent names what waits for the unit directly.
func (s *suspect) dependent() string {
	if through := s.unit.through; len(through) > 0 {
		return through[len(through)-1].String()
	}
	return "The release"
}

func dependencyCycle(s *suspect) *Cause {
	if !s.unit.cycle {
		return nil
	}
	return &Cause{
		Reason: DependencyCycle, Through: s.unit.through,
		Message:  fmt.Sprintf("%s waits for itself, so it can never become Ready.", s.unit.UnitRef),
		Evidence: []string{fmt.Sprintf("%s waits for it in turn.", s.dependent())},
		Advice:   "Take one entry of the circle out of its spec.dependsOn.",
		Commands: []Command{on("get", s.ref, "-o", "jsonpath={.spec.dependsOn}")},
	}
}

func dependencyMissing(s *suspect) *Cause {
	if !s.unit.missing {
		return nil
	}
	return &Cause{
		Reason: DependencyMissing, Through: s.unit.through,
		Message:  fmt.Sprintf("%s waits for %s, which does not exist.", s.dependent(), s.unit.UnitRef),
		Advice:   "Create it, or correct the reference. An entry of spec.dependsOn without a namespace means the namespace of the object that has the entry.",
		Commands: []Command{kubectl("", "get", strings.ToLower(s.ref.GroupKind().String()), "-A")},
	}
}

func unitNotReady(s *suspect) *Cause {
	u := s.unit
	c := &Cause{
		Reason: Waiting, Through: u.through, Message: fmt.Sprintf("The release waits for %s, which is not Ready.", u.UnitRef),
		Advice: "Mend that one first.", Commands: []Command{describe(s.ref)},
	}
	if u.object == nil {
		c.Message = fmt.Sprintf("The release waits for %s, which we could not look at.", u.UnitRef)
		return c
	}
	if reason := conditions.GetReason(u.object, meta.ReadyCondition); reason != "" {
		c.Evidence = []string{"Its Ready condition has the reason " + reason + "."}
	}
	switch {
	case s.remote:
	case u.Kind == helmReleases.Kind:
		// That release's message is left to its own diagnosis, which knows the Secrets that it may quote.
		c.Commands = []Command{command(v1alpha1.Component, u.Namespace, "status", u.Name)}
	case isSuspended(u.object):
		c.Advice = "It is suspended. Find out who has done that and why, and then resume it."
		c.Commands = []Command{command("flux", u.Namespace, "resume", "kustomization", u.Name)}
	default:
		c.Detail = conditions.GetMessage(u.object, meta.ReadyCondition)
		c.Commands = append(c.Commands, command("flux", u.Namespace, "reconcile", "kustomization", u.Name))
		c.Advice = "Mend what it reports. If that is over already, have it reconciled."
	}
	return c
}

// dependenciesReady is for a release that still waits, although none of its dependencies is at fault.
func dependenciesReady(s *suspect) *Cause {
	if s.readyReason() != helmv2.DependencyNotReadyReason || len(s.unseen) > 0 || s.failure != "" {
		return nil
	}
	for _, dependency := range s.hr.Spec.DependsOn {
		if dependency.ReadyExpr != "" {
			return &Cause{
				Reason: Unknown, Message: "Every dependency is Ready, so the release probably waits for a readyExpr, which we do not evaluate.",
				Advice: "Compare the readyExpr in spec.dependsOn with that dependency.", Commands: []Command{on("get", s.ref, "-o", "jsonpath={.spec.dependsOn}")},
			}
		}
	}
	return &Cause{
		Reason: Progressing, Message: "The release has waited for its dependencies, and all of them are Ready now.",
		Advice:   "Flux looks at them again by itself. To have it do so at once, ask for a reconcile.",
		Commands: []Command{command("flux", s.hr.Namespace, "reconcile", "helmrelease", s.hr.Name)},
	}
}
