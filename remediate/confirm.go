package remediate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// confirm returns an object's blockers if the server refuses the update and would accept a create.
func (p *planner) confirm(ctx context.Context, obj release.Object, live *kube.Object) ([]*remedy.Blocker, error) {
	err := p.Target.Method.DryRun(ctx, p.Client, obj, live)
	b := p.Table.NewBlocker(live)
	if !obj.New {
		b.Deployed = obj.Base
	}
	named, refused := refusedPaths(b.Ref, b.Row, err)
	if !refused {
		return nil, err
	}
	if b.Row == nil {
		// A create under the object's own name is answered with "already exists" if the object is valid.
		if err := p.Client.Create(ctx, obj.Want.DeepCopy(), client.DryRunAll); apierrors.IsInvalid(err) || kube.IsDenial(err) || err != nil && !kube.IsAnswer(err) {
			return nil, err
		}
		return p.examine(ctx, b, obj, named)
	}
	if b.Target, err = b.Row.Probe(ctx, p.Client, obj.Want, live); err != nil {
		return nil, err
	}
	p.findFields(b, obj, named)
	if b.Advice == "" {
		var besides []string
		besides, err = p.refusedBesides(ctx, b, obj)
		if besides != nil {
			return p.examine(ctx, b, obj, besides)
		}
	}
	if len(b.Fields) == 0 {
		// The object has changed between the dry runs.
		return nil, err
	}
	noteDrift(b, obj)
	// The second dry run has kept the live pod template, and so does not show what is refused in the chart's template.
	inPods := slices.DeleteFunc(named, func(path string) bool { return !strings.HasPrefix(path, "spec.template.spec.") })
	if err == nil && b.Advice == "" && len(inPods) > 0 && slices.Contains(b.Row.Follows, "spec.template") {
		if found, err := p.offer(ctx, obj, live, inPods); err != nil {
			return nil, err
		} else if found != nil {
			return []*remedy.Blocker{found, b}, nil
		}
	}
	return []*remedy.Blocker{b}, err
}

// offer returns the blocker of the first remedy that accounts for a refusal, or nil.
func (p *planner) offer(ctx context.Context, obj release.Object, live *kube.Object, named []string) (*remedy.Blocker, error) {
	for _, r := range remedies {
		if r.Examine == nil {
			continue
		}
		found, err := r.Examine(ctx, &p.Draft, remedy.Refused{Object: obj, Live: live, Paths: named})
		if err != nil {
			return nil, err
		}
		if found != nil {
			found.Remedy = r
			if found.Cause == "" {
				noteDrift(found, obj)
			}
			if found.Advice != "" && !kube.IsBuiltIn(found.GroupKind().Group) {
				found.Advice = p.withAuthors(found.Advice, obj, live, named)
			}
			return found, nil
		}
	}
	return nil, nil
}

// examine offers the remedies a refusal that the table does not fully account for.
func (p *planner) examine(ctx context.Context, b *remedy.Blocker, obj release.Object, named []string) ([]*remedy.Blocker, error) {
	noteDrift(b, obj)
	switch found, err := p.offer(ctx, obj, b.Live, named); {
	case err != nil:
		return nil, err
	case found != nil && len(b.Fields) > 0:
		return []*remedy.Blocker{found, b}, nil
	case found != nil:
		return []*remedy.Blocker{found}, nil
	}
	if len(b.Fields) == 0 {
		b.Fields = named
		if p.onlyMergeFails(ctx, obj, b.Live) {
			b.Advice = "The chart's object is valid, but Helm's client-side merge makes it invalid. That happens, for example, if TCP and UDP use the same port number. " +
				"Set spec.upgrade.serverSideApply to enabled, where Flux has that, or edit the live object to match the chart."
			return []*remedy.Blocker{b}, nil
		}
	}
	advice := adviceFor(b.Kind, slices.DeleteFunc(slices.Clone(named), func(path string) bool { return path == "" }))
	b.Advice = p.withAuthors(advice, obj, b.Live, named)
	return []*remedy.Blocker{b}, nil
}

// onlyMergeFails reports whether the server refuses only Helm's three-way patch, and accepts both a replace and an apply.
func (p *planner) onlyMergeFails(ctx context.Context, obj release.Object, live *kube.Object) bool {
	return p.Target.Method == release.ThreeWayPatch &&
		release.Replace.DryRun(ctx, p.Client, obj, live) == nil && release.ServerSideApply.DryRun(ctx, p.Client, obj, live) == nil
}

// refusedPaths returns the paths that an error names, and reports whether the error comes from validating an update.
func refusedPaths(of kube.Ref, k *remedy.Kind, err error) ([]string, bool) {
	switch {
	case kube.IsDenial(err):
		// A custom kind's validation is often a webhook.
		said := message.Parse(err.Error())
		if len(said) == 0 || !said[0].Immutable || kube.IsBuiltIn(of.GroupKind().Group) {
			return nil, false
		}
		return said[0].Fields, true
	case apierrors.IsForbidden(err):
		return []string{""}, k != nil && k.Refuses != nil && k.Refuses(err)
	}
	named := kube.NamedPaths(err)
	return named, len(named) > 0
}

// findFields finds the refused fields, by comparing the live object with the defaulted target in each field that the refusal can mean.
func (p *planner) findFields(b *remedy.Blocker, obj release.Object, named []string) {
	vague := isVague(b.Row, named)
	var blanked, incurable []string
	for _, f := range b.Row.Fields {
		isNamed := slices.ContainsFunc(named, f.Covers)
		if !isNamed && (!vague || !p.sends(f, obj) || f.Named || f.OnlyOnOldServers) {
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
	case len(blanked) > 0 || len(b.Fields) == 0 && p.Target.Method == release.Replace && !slices.ContainsFunc(b.Row.Fields, changedOnOldServers(b)):
		if len(b.Fields) == 0 {
			b.Fields = named
		}
		b.Advice = p.blankedAdvice(b, blanked)
	case len(incurable) > 0:
		b.Advice = p.withAuthors(adviceFor(b.Kind, incurable), obj, b.Live, incurable)
	}
}

// blankedAdvice returns the advice for fields that the cluster has filled in, and that Helm would blank on a new object too.
func (p *planner) blankedAdvice(b *remedy.Blocker, paths []string) string {
	what := kube.ListOr(paths, "what the cluster filled in")
	if p.Target.Method == release.Replace {
		return "With force, Helm replaces the whole object and blanks " + what +
			", so it would be refused again after any repair. Set spec.upgrade.force to false in the HelmRelease."
	}
	return fmt.Sprintf("The chart empties or drops %s, so it would be refused again after any repair. "+
		"Set it in the chart's values: to %v to keep things as they are.", what, kube.Value(b.Live, paths[0]))
}

func changedOnOldServers(b *remedy.Blocker) func(remedy.Field) bool {
	return func(f remedy.Field) bool {
		return f.OnlyOnOldServers && b.Changed(f) && !slices.Contains(b.Fields, f.Path)
	}
}

// refusedBesides dry-runs the update with the refused fields left as they are.
// Whatever is still refused would be refused after the repair too. This also reveals a field that only some servers refuse.
func (p *planner) refusedBesides(ctx context.Context, b *remedy.Blocker, obj release.Object) ([]string, error) {
	pinned := obj.Want.DeepCopy()
	if len(b.Fields) > 0 {
		kube.Take(pinned, b.Live, b.Row.Follows...)
		if b.Row.Pins != nil {
			kube.Take(pinned, b.Live, b.Row.Pins(b)...)
		}
	}
	for _, f := range b.Row.Fields {
		if slices.Contains(b.Fields, f.Path) {
			kube.Take(pinned, b.Live, f.Paths()...)
		}
	}
	err := p.Target.Method.DryRun(ctx, p.Client, release.Object{Want: pinned, Base: obj.Base}, b.Live)
	named, refused := refusedPaths(b.Ref, b.Row, err)
	if !refused {
		return nil, err
	}
	if i := slices.IndexFunc(b.Row.Fields, changedOnOldServers(b)); i >= 0 && isVague(b.Row, named) {
		b.Fields = append(b.Fields, b.Row.Fields[i].Path)
		return p.refusedBesides(ctx, b, obj)
	}
	return named, nil
}

func isVague(k *remedy.Kind, named []string) bool {
	return slices.ContainsFunc(named, func(path string) bool { return slices.Contains(k.Unnamed, path) })
}
