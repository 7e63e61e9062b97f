package remediate

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// findBlockers dry-runs the objects that the error names, and those that differ in an immutable field.
// It skips the obstructed objects, which would only be refused again.
// With cutShort, Helm may have given up before it came to the others, so every object of a built-in kind is tried.
func (p *planner) findBlockers(ctx context.Context, obstructed []kube.Ref, cutShort bool) ([]*remedy.Blocker, error) {
	var blockers []*remedy.Blocker
	isUntried := func(obj *kube.Object) bool {
		return cutShort && p.Hint(obj.GetKind(), obj.GetName()) == nil && kube.IsBuiltIn(obj.GroupVersionKind().Group)
	}
	isPassedOver := func(obj release.Object) bool {
		ref := kube.RefTo(obj.Want)
		suspect := p.Hint(ref.Kind, ref.Name) != nil || !p.drift && (isUntried(obj.Want) || p.mayDiffer(obj))
		return !suspect || ref.Name == "" || slices.Contains(obstructed, ref)
	}
	cluster := newLookup(ctx, p.Client, slices.DeleteFunc(slices.Clone(p.Target.Objects), isPassedOver))
	for _, obj := range p.Target.Objects {
		if isPassedOver(obj) {
			continue
		}
		hint, k, untried := p.Hint(obj.Want.GetKind(), obj.Want.GetName()), p.Table.Of(obj.Want.GroupVersionKind().GroupKind()), isUntried(obj.Want)
		live, err := cluster.live(ctx, obj)
		if live != nil && k != nil && k.Rerender != nil {
			k.Rerender(p.Target, obj.Want, live)
		}
		var found []*remedy.Blocker
		switch {
		case meta.IsNoMatchError(err):
			// The release has either brought this kind itself or failed over it.
			continue
		case apierrors.IsForbidden(err) && untried && k == nil:
			continue
		case apierrors.IsForbidden(err) && hint == nil:
			p.markUnchecked(obj.Want)
			continue
		case err != nil:
		case live == nil && hint != nil:
			err = p.Client.Create(ctx, obj.Want.DeepCopy(), client.DryRunAll)
		case live != nil && (hint != nil || k != nil && p.differs(k, obj, live)):
			found, err = p.confirm(ctx, obj, live)
		case live != nil && untried:
			// Nothing points to this object, so only a refusal by the server's validation counts.
			if found, err = p.confirm(ctx, obj, live); kube.IsAnswer(err) && kube.NamedPaths(err) == nil {
				continue
			}
		}
		blockers = append(blockers, found...)
		switch {
		case err == nil:
		case !p.noteAPIError(err) && !errors.Is(err, release.ErrUnmergeable):
			return nil, err
		default:
			p.noBlocker(obj.Want, hint, err)
		}
	}
	return blockers, nil
}

func (p *planner) markUnchecked(obj *kube.Object) {
	p.plan.Summary.Unchecked = appendCapped(p.plan.Summary.Unchecked, kube.RefTo(obj).String())
}

// noBlocker records an object that the upgrade would fail on for another reason, or that could not be checked.
func (p *planner) noBlocker(obj *kube.Object, hint *message.Refusal, err error) {
	ref, answer := kube.RefTo(obj), kube.Redact(obj.GetKind(), err)
	k := p.Table.Of(ref.GroupKind())
	p.unconfirmed = p.unconfirmed || p.Previews || hint != nil && (hint.Immutable || hint.Taken)
	switch {
	case isMalformed(err) || kube.IsDenial(err) || errors.Is(err, release.ErrUnmergeable):
		p.problem("%s is refused for a reason that no remedy cures, so correct it in the chart or its values: %v", ref, answer)
	case apierrors.IsForbidden(err) && hint != nil && (hint.Immutable || hint.Exclusive) && k == nil:
		p.block("The error names %s, which we may not check. %s %s", ref, remedy.AllKindsOptIn, p.uncheckedAdvice(obj, hint))
	case apierrors.IsForbidden(err) && k != nil && k.OptIn != "":
		p.problem("%s cannot be checked. %s: %v", ref, k.OptIn, answer)
	default:
		p.problem("%s cannot be checked: %v", ref, answer)
	}
}

// mayDiffer reports whether it takes the live object to tell that Helm sends no immutable field which differs.
func (p *planner) mayDiffer(obj release.Object) bool {
	k := p.Table.Of(obj.Want.GroupVersionKind().GroupKind())
	return k != nil && (k.Rerender != nil || slices.ContainsFunc(k.Fields, func(f remedy.Field) bool { return p.sends(f, obj) }))
}

// differs reports whether an object is worth a dry run. It is a cheap comparison, without the server's defaults.
func (p *planner) differs(k *remedy.Kind, obj release.Object, live *kube.Object) bool {
	sealed := kube.Value(live, "immutable") == true
	return slices.ContainsFunc(k.Fields, func(f remedy.Field) bool {
		return (sealed || !f.Sealed) && p.sends(f, obj) && !kube.Same(obj.Want, live, f.Paths()...)
	})
}

// sends reports whether Helm's request would set or remove a field, rather than leave it as it is.
func (p *planner) sends(f remedy.Field, obj release.Object) bool {
	return p.Target.Method == release.Replace || slices.ContainsFunc(f.Paths(), func(path string) bool {
		return kube.Value(obj.Want, path) != nil || kube.Value(obj.Base, path) != nil
	})
}
