package remediate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/message"
	"github.com/helm-remediator/helm-remediator/remediate/release"
	"github.com/helm-remediator/helm-remediator/remediate/remedy"
)

// findBlockers dry-runs the objects that the error names, and those that differ in an immutable field.
// One that is hindered by another object would only be refused again.
func (p *planner) findBlockers(ctx context.Context, hindered []kube.Ref) ([]*remedy.Blocker, error) {
	var blockers []*remedy.Blocker
	cluster := newLookup(p.Client, p.Owner, p.Target.Objects)
	for _, obj := range p.Target.Objects {
		hint, k := p.hintFor(obj.Want), p.Table.Of(obj.Want.GroupVersionKind().GroupKind())
		if hint == nil && k == nil && !p.checkAll || obj.Want.GetName() == "" || slices.Contains(hindered, kube.RefTo(obj.Want)) {
			continue
		}
		live, err := cluster.live(ctx, obj)
		var b *remedy.Blocker
		switch {
		case meta.IsNoMatchError(err):
			// The release brings this kind itself.
			continue
		case apierrors.IsForbidden(err) && hint == nil && (!p.checkAll || k == nil):
			// A preview that could not see a kind with immutable fields must not pass, so there it is a problem.
			if unchecked := &p.plan.Summary.Unchecked; len(*unchecked) < maxListed {
				*unchecked = append(*unchecked, kube.RefTo(obj.Want).String())
			}
			continue
		case err != nil:
		case live == nil && hint != nil:
			err = p.Client.Create(ctx, obj.Want.DeepCopy(), client.DryRunAll)
		case live != nil && (hint != nil || p.checkAll || p.differs(k, obj, live)):
			b, err = p.confirm(ctx, obj, live)
		}
		if b != nil {
			blockers = append(blockers, b)
		}
		if err != nil && !p.heard(err) && !errors.Is(err, release.ErrUnmergeable) {
			return nil, err
		}
		if err != nil {
			p.noBlocker(obj.Want, hint, err)
		}
	}
	return blockers, nil
}

// hintFor leaves namespaces aside: most errors give none, and a dry run too many does no harm.
func (p *planner) hintFor(obj *kube.Object) *message.Refusal {
	for i, hint := range p.Hints {
		if hint.Kind == obj.GetKind() && hint.Name == obj.GetName() {
			return &p.Hints[i]
		}
	}
	return nil
}

// noBlocker records an object that the upgrade would fail on for another reason, or that could not be checked.
func (p *planner) noBlocker(obj *kube.Object, hint *message.Refusal, err error) {
	ref, answer := kube.RefTo(obj), kube.Redact(obj.GetKind(), err)
	k := p.Table.Of(ref.GroupKind())
	p.doubtful = p.doubtful || p.checkAll || hint != nil && hint.Immutable
	switch {
	case apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || kube.IsDenial(err) || errors.Is(err, release.ErrUnmergeable):
		p.problem("%s is refused for a reason that no remedy cures, so correct it in the chart or its values: %v", ref, answer)
	case apierrors.IsForbidden(err) && hint != nil && hint.Immutable && k == nil:
		p.problem("The error names %s, which we may not check. %s", ref, adviceFor(ref.Kind, hint.Fields))
	case apierrors.IsForbidden(err) && k != nil && k.OptIn != "":
		p.problem("%s cannot be checked. %s: %v", ref, k.OptIn, answer)
	default:
		p.problem("%s cannot be checked: %v", ref, answer)
	}
}

// differs is a cheap look, without defaults, for whether an object is worth a dry run.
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

// confirm returns a blocker if the server refuses the update and would accept a create.
func (p *planner) confirm(ctx context.Context, obj release.Object, live *kube.Object) (*remedy.Blocker, error) {
	err := p.Target.Method.DryRun(ctx, p.Client, obj, live)
	b := p.Table.NewBlocker(live)
	named, refused := refusedPaths(b.Row, err)
	if !refused {
		return nil, err
	}
	if b.Row == nil {
		// Under its own name, a valid object is answered with "already exists".
		if err := p.Client.Create(ctx, obj.Want.DeepCopy(), client.DryRunAll); apierrors.IsInvalid(err) || err != nil && !kube.IsAnswer(err) {
			return nil, err
		}
		b.Fields, b.Advice = named, adviceFor(b.Kind, named)
		if p.Table.Named(b.Kind) != nil {
			b.Advice = customResourceAdvice(named)
		}
		return b, nil
	}
	if b.Target, err = b.Row.Probe(ctx, p.Client, obj.Want, live); err != nil {
		return nil, err
	}
	p.findFields(b, obj, named)
	if b.Advice != "" {
		return b, nil
	}
	return b, p.checkRest(ctx, b, obj)
}

// refusedPaths reports whether an error is the server's own validation speaking, and the paths that it names.
func refusedPaths(k *remedy.Kind, err error) ([]string, bool) {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || kube.IsDenial(err) {
		return nil, false
	}
	if apierrors.IsForbidden(err) {
		return []string{""}, k != nil && k.Refuses != nil && k.Refuses(err)
	}
	var named []string
	if details := status.ErrStatus.Details; details != nil {
		for _, cause := range details.Causes {
			if !slices.Contains(named, cause.Field) {
				named = append(named, cause.Field)
			}
		}
	}
	return named, apierrors.IsInvalid(err) && len(named) > 0
}

// findFields compares the live object with the defaulted target, in the fields that the refusal can mean.
func (p *planner) findFields(b *remedy.Blocker, obj release.Object, named []string) {
	vague := slices.ContainsFunc(named, func(path string) bool { return slices.Contains(b.Row.Unnamed, path) })
	var blanked, incurable []string
	for _, f := range b.Row.Fields {
		isNamed := slices.ContainsFunc(named, f.Covers)
		if !isNamed && (!vague || !p.sends(f, obj) || f.Named) {
			continue
		}
		switch {
		case f.Filled && kube.IsBlank(kube.Value(obj.Want, f.Path)) && !kube.IsBlank(kube.Value(b.Live, f.Path)):
			blanked = append(blanked, f.Path)
		case !b.Changed(f):
			continue
		case f.Never:
			incurable = append(incurable, f.Path)
		}
		b.Fields = append(b.Fields, f.Path)
	}
	switch {
	case len(blanked) > 0 || len(b.Fields) == 0 && p.Target.Method == release.Replace:
		if len(b.Fields) == 0 {
			b.Fields = named
		}
		b.Advice = p.blankedAdvice(b, blanked)
	case len(b.Fields) == 0:
		b.Fields, b.Advice = named, adviceFor(b.Kind, named)
	case len(incurable) > 0:
		b.Advice = adviceFor(b.Kind, incurable)
	}
}

// blankedAdvice is for fields that the cluster filled in, and that Helm would blank on a replacement too.
func (p *planner) blankedAdvice(b *remedy.Blocker, paths []string) string {
	what := kube.ListOr(paths, "what the cluster filled in")
	if p.Target.Method == release.Replace {
		return "With force, Helm replaces the whole object and blanks " + what +
			", so it would be refused again after any repair. Set spec.upgrade.force to false in the HelmRelease."
	}
	return fmt.Sprintf("The chart empties or drops %s, so it would be refused again after any repair. "+
		"Set it in the chart's values: to %v to keep things as they are.", what, kube.Value(b.Live, paths[0]))
}

// checkRest dry-runs the update with the refused fields left as they are: whatever is still refused
// would be refused after the repair too.
func (p *planner) checkRest(ctx context.Context, b *remedy.Blocker, obj release.Object) error {
	pinned := obj.Want.DeepCopy()
	kube.Take(pinned, b.Live, b.Row.Follows...)
	for _, f := range b.Row.Fields {
		if slices.Contains(b.Fields, f.Path) {
			kube.Take(pinned, b.Live, f.Paths()...)
		}
	}
	if b.Row.Pins != nil {
		kube.Take(pinned, b.Live, b.Row.Pins(b)...)
	}
	err := p.Target.Method.DryRun(ctx, p.Client, release.Object{Want: pinned, Base: obj.Base}, b.Live)
	if named, refused := refusedPaths(b.Row, err); refused {
		b.Advice = adviceFor(b.Kind, slices.DeleteFunc(named, func(path string) bool { return path == "" }))
		return nil
	}
	return err
}
