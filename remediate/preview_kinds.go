package remediate

import (
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/definition"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// tryDefinitions dry-runs what Flux does with the crds folder. With server-side apply, even the policy Create updates a definition.
func (p *planner) tryDefinitions(ctx context.Context) (blockers []*remedy.Blocker, _ error) {
	method, updates := release.Replace, p.proposal.Replace
	if p.Target.Method == release.ServerSideApply {
		method, updates = release.ServerSideApply, true
	}
	var trials []*trial
	var group errgroup.Group
	group.SetLimit(parallelTrials)
	for _, want := range p.proposal.Definitions {
		if !updates && p.serves(definition.KindOf(want)) {
			continue
		}
		t := &trial{Object: release.Object{Want: want, Base: want, New: true}}
		trials = append(trials, t)
		group.Go(func() error {
			if t.live, t.err = kube.RefTo(want).Get(ctx, p.Client); t.live != nil {
				t.err = method.DryRun(ctx, p.Client, release.Object{Want: want}, t.live)
			} else if t.err == nil {
				t.err = p.tryCreate(ctx, want)
			}
			return nil
		})
	}
	// Each error is kept in its trial.
	_ = group.Wait()
	for _, t := range trials {
		changes := t.live == nil || !kube.Contains(kube.Value(t.live, "spec"), kube.Value(t.Want, "spec"))
		if changes {
			p.fromFolder[definition.KindOf(t.Want)] = t.Want
		}
		switch named := kube.NamedPaths(t.err); {
		case t.err == nil:
		case named != nil && t.live != nil:
			found, err := p.examine(ctx, p.Table.NewBlocker(t.live), t.Object, named)
			if err != nil {
				return nil, err
			}
			// Flux stops at the first definition that is refused, so the plan does too.
			if blockers == nil {
				blockers = found
			} else {
				p.next = append(p.next, found...)
			}
		case kube.IsUnauthorized(t.err):
			t.New = changes
			p.mayNotTry(t.Object, t.err)
		case !p.noteAPIError(t.err):
			return nil, t.err
		default:
			p.noBlocker(t.Want, nil, t.err)
		}
	}
	return blockers, nil
}

// serves reports whether the cluster serves a kind, in one of the versions if any are given.
func (p *planner) serves(kind schema.GroupKind, versions ...string) bool {
	_, err := p.Client.RESTMapper().RESTMapping(kind, versions...)
	return !meta.IsNoMatchError(err)
}

func (p *planner) isBrought(kind schema.GroupKind) bool {
	return p.proposal.Brings != nil && p.proposal.Brings(kind)
}

// isRedefined reports whether the upgrade or its commit changes a kind's definition.
func (p *planner) isRedefined(kind schema.GroupKind) bool {
	return p.fromFolder[kind] != nil || p.fromTemplates[kind] != nil || p.isBrought(kind)
}

// nextDefinition returns the chart's new definition of a trial's kind, or nil. Helm needs every kind of the manifest before it applies
// anything, so a definition among the templates can bring a kind only for a hook.
func (p *planner) nextDefinition(t *trial) *kube.Object {
	kind := t.Want.GroupVersionKind().GroupKind()
	if t.hook != nil {
		before := p.comesBefore(t)
		if i := slices.IndexFunc(before, func(obj *kube.Object) bool {
			return kube.RefTo(obj).Is(kube.Definitions) && definition.KindOf(obj) == kind
		}); i >= 0 {
			return before[i]
		}
	} else if !meta.IsNoMatchError(t.err) && p.fromTemplates[kind] != nil {
		return p.fromTemplates[kind]
	}
	return p.fromFolder[kind]
}

// violatesNextDefinition reports an object that does not fit the schema which the chart brings. No dry run can show that.
func (p *planner) violatesNextDefinition(t *trial) bool {
	next, ref := p.nextDefinition(t), kube.RefTo(t.Want)
	if next == nil {
		return false
	}
	version := ref.GroupVersionKind().Version
	if !definition.Serves(next, version) {
		p.block("The chart's new definition does not serve %s in %s: correct the chart or its values.", ref, ref.APIVersion)
		return true
	}
	paths := definition.Violations(next, t.Want, p.Target.Method == release.ServerSideApply)
	switch {
	case len(paths) == 0:
		return false
	case t.New:
		p.block("%s does not fit the chart's new definition of its kind, so correct %s in the chart or its values.", ref, strings.Join(paths, ", "))
	default:
		// A server lets an update keep some values that have become invalid.
		p.uncheck("%s may be refused: %s does not fit the chart's new definition of its kind.", ref, strings.Join(paths, ", "))
	}
	return true
}

// unserved reports an object whose kind or version the cluster lacks today.
func (p *planner) unserved(t *trial) {
	ref := kube.RefTo(t.Want)
	kind := ref.GroupKind()
	switch brought := p.nextDefinition(t) != nil || p.isBrought(kind) && (p.fromTemplates[kind] == nil || t.hook != nil); {
	case p.violatesNextDefinition(t):
	case brought && !t.New && t.hook == nil && p.serves(kind):
		p.uncheck("%s is not checked: it exists, and the cluster does not serve %s yet. Merge the definition first.", ref, ref.APIVersion)
	case brought:
		p.note("%s is not dry-run: it is new, and the same change brings %s.", ref, ref.APIVersion)
	case p.fromTemplates[kind] != nil && t.hook == nil:
		p.block("The cluster does not serve %s in %s. Its definition is among the chart's templates, but Helm needs it before it applies any of them: "+
			"install its definition first, or move it into the chart's crds folder.", ref, ref.APIVersion)
	case p.proposal.Brings == nil && p.proposal.HasDependencies && !kube.IsBuiltIn(kind.Group):
		report := p.note
		if !t.New && p.serves(kind) {
			report = p.uncheck
		}
		report("%s is not checked: the cluster does not serve %s yet, and the upgrade fails until it does.", ref, ref.APIVersion)
	default:
		p.block("The cluster does not serve %s in %s: install its definition, or change the chart.", ref, ref.APIVersion)
	}
}

// checkDeployedKinds reports the kinds in the deployed manifest that will not be served. Helm reads all of that manifest before it does anything.
func (p *planner) checkDeployedKinds(deployed []*kube.Object) {
	seen := map[schema.GroupVersionKind]bool{}
	for _, obj := range deployed {
		gvk := obj.GroupVersionKind()
		if seen[gvk] {
			continue
		}
		seen[gvk] = true
		switch next := p.fromFolder[gvk.GroupKind()]; {
		case next != nil && definition.Serves(next, gvk.Version):
		case next != nil:
			p.block("The deployed revision has %s in %s, which the chart's crds folder stops serving. Helm then cannot read that revision, and the upgrade fails. "+
				"First deploy a revision without that version.", kube.RefTo(obj), obj.GetAPIVersion())
		case p.serves(gvk.GroupKind(), gvk.Version):
		case p.isBrought(gvk.GroupKind()):
			p.note("The deployed revision has %s in %s. Helm fails until the same change has brought that kind back.", kube.RefTo(obj), obj.GetAPIVersion())
		default:
			p.block("The deployed revision has %s in %s, which the cluster no longer serves. Helm cannot read that revision, so it fails even if the chart "+
				"drops the object. Install the kind's definition again, or take the object out of Helm's record with the plugin helm-mapkubeapis.",
				kube.RefTo(obj), obj.GetAPIVersion())
		}
	}
}
