package remediate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/message"
	"github.com/helm-remediator/helm-remediator/remediate/release"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// findBlockers dry-runs the objects that the error names, and those that differ in an immutable field.
func (p *planner) findBlockers(ctx context.Context) ([]*blocker, error) {
	var blockers []*blocker
	cluster := newLookup(p.Cluster.Client, p.Owner, p.target.Objects)
	for _, obj := range p.target.Objects {
		hint, k := p.hintFor(obj.Want), kindOf(obj.Want.GroupVersionKind())
		if hint == nil && k == nil && !p.checkAll || obj.Want.GetName() == "" {
			continue
		}
		live, err := cluster.live(ctx, obj)
		var b *blocker
		switch {
		case meta.IsNoMatchError(err):
			// The release brings this kind itself.
			continue
		case apierrors.IsForbidden(err) && hint == nil && (!p.checkAll || k == nil):
			// A preview that could not see a kind with immutable fields must not pass, so there it is a problem.
			if unchecked := &p.plan.Summary.Unchecked; len(*unchecked) < maxListed {
				*unchecked = append(*unchecked, replace.RefTo(obj.Want).String())
			}
			continue
		case err != nil:
		case live == nil && hint != nil:
			err = p.Cluster.Client.Create(ctx, obj.Want.DeepCopy(), client.DryRunAll)
		case live != nil && (hint != nil || p.checkAll || p.differs(k, obj, live)):
			b, err = p.confirm(ctx, obj, live)
		}
		if b != nil {
			blockers = append(blockers, b)
		}
		if err != nil && !isAnswer(err) && !errors.Is(err, release.ErrUnmergeable) {
			return nil, err
		}
		if err != nil {
			p.noBlocker(obj.Want, hint, err)
		}
	}
	return blockers, nil
}

// hintFor leaves namespaces aside: most errors give none, and a dry run too many does no harm.
func (p *planner) hintFor(obj *unstructured.Unstructured) *message.Refusal {
	for i, hint := range p.hints {
		if hint.Kind == obj.GetKind() && hint.Name == obj.GetName() {
			return &p.hints[i]
		}
	}
	return nil
}

// noBlocker records an object that the upgrade would fail on for another reason, or that could not be checked.
func (p *planner) noBlocker(obj *unstructured.Unstructured, hint *message.Refusal, err error) {
	ref, answer := replace.RefTo(obj), step.Redact(obj.GetKind(), err)
	p.doubtful = p.doubtful || p.checkAll || hint != nil && hint.Immutable
	switch {
	case apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || step.IsDenial(err) || !isAnswer(err):
		p.problem("%s is refused for a reason that no remedy cures, so correct it in the chart or its values: %v", ref, answer)
	case apierrors.IsForbidden(err) && hint != nil && hint.Immutable && kindOf(obj.GroupVersionKind()) == nil:
		p.problem("The error names %s, which we may not check. %s", ref, adviceFor(ref.Kind, hint.Fields))
	case apierrors.IsForbidden(err) && strings.HasSuffix(ref.Kind, "RoleBinding"):
		p.problem("%s cannot be checked. The right to recreate bindings is opt-in (the rbac-objects component): %v", ref, answer)
	default:
		p.problem("%s cannot be checked: %v", ref, answer)
	}
}

// differs is a cheap look, without defaults, for whether an object is worth a dry run.
func (p *planner) differs(k *kind, obj release.Object, live *unstructured.Unstructured) bool {
	sealed := replace.Value(live, "immutable") == true
	return slices.ContainsFunc(k.fields, func(f field) bool {
		if !sealed && slices.Contains([]string{"data", "binaryData", "immutable"}, f.path) {
			return false
		}
		return p.sends(f, obj) && slices.ContainsFunc(f.paths(), func(path string) bool {
			return !equality.Semantic.DeepEqual(replace.Value(obj.Want, path), replace.Value(live, path))
		})
	})
}

// sends reports whether Helm's request would set or remove a field, rather than leave it as it is.
func (p *planner) sends(f field, obj release.Object) bool {
	return p.target.Method == release.Replace || slices.ContainsFunc(f.paths(), func(path string) bool {
		return replace.Value(obj.Want, path) != nil || replace.Value(obj.Base, path) != nil
	})
}

// confirm returns a blocker if the server refuses the update and would accept a create.
func (p *planner) confirm(ctx context.Context, obj release.Object, live *unstructured.Unstructured) (*blocker, error) {
	err := p.target.Method.DryRun(ctx, p.Cluster.Client, obj, live)
	named, refused := refusedPaths(live.GetKind(), err)
	if !refused {
		return nil, err
	}
	b := &blocker{Change: replace.Change{Ref: replace.RefTo(live), UID: live.GetUID()}, live: live, kind: kindOf(live.GroupVersionKind())}
	if b.kind == nil {
		// Under its own name, a valid object is answered with "already exists".
		if err := p.Cluster.Client.Create(ctx, obj.Want.DeepCopy(), client.DryRunAll); apierrors.IsInvalid(err) || err != nil && !isAnswer(err) {
			return nil, err
		}
		b.Fields, b.advice = named, adviceFor(b.Kind, named)
		if kindNamed(b.Kind) != nil {
			b.advice = customResourceAdvice(named)
		}
		return b, nil
	}
	if b.Target, err = replace.Probe(ctx, p.Cluster.Client, obj.Want, live); err != nil {
		return nil, err
	}
	p.findFields(b, obj, named)
	if b.advice != "" {
		return b, nil
	}
	return b, p.checkRest(ctx, b, obj)
}

// refusedPaths reports whether an error is the server's own validation speaking, and the paths that it names.
func refusedPaths(kind string, err error) ([]string, bool) {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || step.IsDenial(err) {
		return nil, false
	}
	if apierrors.IsForbidden(err) {
		// A refused resize comes from admission, with no cause.
		text := status.ErrStatus.Message
		return []string{""}, kind == "PersistentVolumeClaim" && (strings.Contains(text, "can be resized") || strings.Contains(text, "can be expanded"))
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
func (p *planner) findFields(b *blocker, obj release.Object, named []string) {
	vague := slices.ContainsFunc(named, func(path string) bool { return slices.Contains(b.kind.unnamed, path) })
	var blanked, incurable []string
	for _, f := range b.kind.fields {
		isNamed := slices.ContainsFunc(named, f.covers)
		if !isNamed && (!vague || !p.sends(f, obj) || f.remedy == v1alpha1.SwitchStrategy) {
			continue
		}
		switch {
		case f.filled && isBlank(replace.Value(obj.Want, f.path)) && !isBlank(replace.Value(b.live, f.path)):
			blanked = append(blanked, f.path)
		case !b.changed(f):
			continue
		case f.remedy == "":
			incurable = append(incurable, f.path)
		}
		b.Fields = append(b.Fields, f.path)
	}
	switch {
	case len(blanked) > 0 || len(b.Fields) == 0 && p.target.Method == release.Replace:
		if len(b.Fields) == 0 {
			b.Fields = named
		}
		b.advice = p.blankedAdvice(b, blanked)
	case len(b.Fields) == 0:
		b.Fields, b.advice = named, adviceFor(b.Kind, named)
	case len(incurable) > 0:
		b.advice = adviceFor(b.Kind, incurable)
	}
}

func isBlank(value any) bool { return value == nil || value == "" || value == int64(0) }

// blankedAdvice is for fields that the cluster filled in, and that Helm would blank on a replacement too.
func (p *planner) blankedAdvice(b *blocker, paths []string) string {
	what := listOr(paths, "what the cluster filled in")
	if p.target.Method == release.Replace {
		return "With force, Helm replaces the whole object and blanks " + what +
			", so it would be refused again after any repair. Set spec.upgrade.force to false in the HelmRelease."
	}
	return fmt.Sprintf("The chart empties or drops %s, so it would be refused again after any repair. "+
		"Set it in the chart's values: to %v to keep things as they are.", what, replace.Value(b.live, paths[0]))
}

// checkRest dry-runs the update with the refused fields left as they are: whatever is still refused
// would be refused after the repair too.
func (p *planner) checkRest(ctx context.Context, b *blocker, obj release.Object) error {
	pinned := obj.Want.DeepCopy()
	replace.Take(pinned, b.live, b.kind.follows...)
	for _, f := range b.kind.fields {
		if slices.Contains(b.Fields, f.path) {
			replace.Take(pinned, b.live, f.paths()...)
		}
	}
	if b.Kind == "Service" && replace.Value(b.Target, "spec.type") != replace.Value(b.live, "spec.type") {
		replace.Take(pinned, b.live, "spec")
	}
	err := p.target.Method.DryRun(ctx, p.Cluster.Client, release.Object{Want: pinned, Base: obj.Base}, b.live)
	if named, refused := refusedPaths(b.Kind, err); refused {
		b.advice = adviceFor(b.Kind, slices.DeleteFunc(named, func(path string) bool { return path == "" }))
		return nil
	}
	return err
}
