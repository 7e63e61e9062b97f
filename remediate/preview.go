package remediate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/loss"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// Proposal is an upgrade that Flux has not tried yet.
type Proposal struct {
	Objects []*kube.Object
	// Hooks are all of the chart's hooks, whatever their events.
	Hooks []*kube.Object
	// Record is what else Helm would store.
	Record release.Record
	// Definitions are the CustomResourceDefinitions in the chart's crds folder. With Replace, Flux updates the ones that exist.
	Definitions []*kube.Object
	Replace     bool
	// Uninstalls is the release that Flux would first uninstall, if any.
	Uninstalls *release.Ref
	// DisableTakeOwnership is set if Helm takes over no object that exists.
	DisableTakeOwnership bool
	// HasDependencies is set if other releases may first bring kinds or namespaces that this one needs.
	HasDependencies bool
	// Brings reports whether something else in the same commit creates or changes a kind's definition, and BringsNamespace whether it
	// creates a namespace. They are nil unless the whole commit is known. If they are set, HasDependencies counts for nothing.
	Brings          func(schema.GroupKind) bool
	BringsNamespace func(string) bool
	// InstallsServerSide says whether an install uses server-side apply. It is nil for an upgrade.
	InstallsServerSide *bool
	// History is Helm's storage, if the caller has read it already.
	History *release.History
}

// Preview is Foresee for a manifest that the user has rendered, and may have got wrong.
func Preview(ctx context.Context, request Request, manifest string) (*Plan, error) {
	manifest, err := release.Normalise(manifest)
	if err != nil {
		return nil, err
	}
	objects, err := release.Parse(manifest, request.Release.Namespace)
	if err != nil {
		return nil, err
	}
	if len(objects) == 0 {
		return nil, release.UnusableError("the manifest holds no objects")
	}
	p, err := newPreview(ctx, request, Proposal{Objects: objects, HasDependencies: true})
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(p.Target.Objects, func(obj release.Object) bool {
		return obj.New && obj.Want.GetKind() == "HelmRelease" && obj.Want.GetName() == p.Owner.Name
	}) {
		return nil, release.UnusableError("the manifest is the HelmRelease itself, and not its render: pass it to the command check")
	}
	if why := p.Target.Foreign(); why != "" {
		if err := p.reportUpgradeLosses(ctx, p.Target, false); err != nil {
			return nil, err
		}
		return nil, release.UnusableError(kube.Sentences(fmt.Sprintf(
			"the manifest seems not to be a render of release %s in namespace %s: %s. Render it under that name and namespace, or use the command check.",
			p.Release.Name, p.Release.Namespace, why), strings.Join(p.plan.Summary.Deletions, " ")))
	}
	return p.preview(ctx)
}

// Foresee plans the repair that a proposal would need, as Upgrade.Plan does after the failure. It always returns a plan.
func Foresee(ctx context.Context, request Request, proposal Proposal) (*Plan, error) {
	if proposal.Uninstalls != nil {
		p := newPlanner(request)
		return p.plan, p.foreseeUninstall(ctx, *proposal.Uninstalls, proposal.Objects)
	}
	if proposal.InstallsServerSide != nil {
		request.Release.ServerSide, request.Release.Force = proposal.InstallsServerSide, false
	}
	p, err := newPreview(ctx, request, proposal)
	if err != nil {
		return nil, err
	}
	blockers, err := p.tryDefinitions(ctx, proposal)
	if err != nil {
		return nil, err
	}
	if len(blockers) > 0 {
		p.note("Flux would stop at the chart's crds folder, so the rest of the upgrade is not checked.")
		return p.repair(ctx, blockers)
	}
	return p.preview(ctx)
}

func newPreview(ctx context.Context, request Request, proposal Proposal) (p *planner, err error) {
	p = newPlanner(request)
	p.checkAll, p.proposal = true, proposal
	if p.history, err = proposal.History.For(ctx, p.Client, p.Release); err != nil {
		return nil, err
	}
	if p.Target, err = p.history.Proposed(proposal.Objects, p.Owner.Labels()); err != nil {
		return nil, err
	}
	for _, obj := range p.Target.Objects {
		if obj.Want.GetName() == "" && obj.Want.GetGenerateName() == "" {
			p.block("A %s has no name: correct the chart or its values.", obj.Want.GetKind())
		}
		if kube.RefTo(obj.Want).Is(kube.Definitions) && !kube.Same(obj.Want, obj.Base, "spec") {
			p.redefine(obj.Want)
		}
	}
	return p, nil
}

func (p *planner) preview(ctx context.Context) (*Plan, error) {
	plan, err := p.run(ctx, p.Target)
	if plan == nil && err == nil {
		return p.plan, p.reportUpgradeLosses(ctx, p.Target, false)
	}
	return plan, err
}

func (p *planner) foreseeUninstall(ctx context.Context, former release.Ref, next []*kube.Object) error {
	p.note("The release's name, namespace, storage or chart name changes, so Flux would uninstall it and install it anew. No update is checked.")
	objects, err := release.Deployed(ctx, p.Client, former)
	if err != nil {
		return err
	}
	losses, err := loss.InUninstall(ctx, p.Cluster, objects, next)
	return p.reportLosses(losses, false, err)
}

func (p *planner) note(format string, args ...any) {
	p.plan.Notes = appendCapped(p.plan.Notes, fmt.Sprintf(format, args...))
}

func (p *planner) redefine(definition *kube.Object) {
	p.redefined = append(p.redefined, definedBy(definition))
}

func definedBy(definition *kube.Object) schema.GroupKind {
	return schema.GroupKind{Group: kube.Text(definition, "spec.group"), Kind: kube.Text(definition, "spec.names.kind")}
}

// unserved reports an object whose kind the cluster lacks. Helm needs every kind before it applies any template.
func (p *planner) unserved(obj *kube.Object) {
	ref := kube.RefTo(obj)
	switch {
	case slices.ContainsFunc(p.proposal.Definitions, func(d *kube.Object) bool { return definedBy(d) == ref.GroupKind() }):
	case p.proposal.HasDependencies && !kube.IsBuiltIn(ref.GroupKind().Group):
		p.note("%s is not checked: the cluster does not serve %s yet, and the upgrade fails until it does.", ref, ref.APIVersion)
	default:
		p.block("The cluster does not serve %s in %s: install its definition, or change the chart.", ref, ref.APIVersion)
	}
}

// tryNew returns why the server would refuse a new object.
// A refusal by admission is only noted, since it may depend on what the upgrade creates first.
func (p *planner) tryNew(ctx context.Context, obj *kube.Object) error {
	err := p.Client.Create(ctx, obj.DeepCopy(), client.DryRunAll)
	switch {
	case kube.IsDenial(err):
		p.note("%s is refused by admission, as the cluster is now: %v", kube.RefTo(obj), kube.Redact(obj.GetKind(), err))
	case apierrors.IsNotFound(err):
		if p.Target.Latest > 0 && !p.proposal.HasDependencies && !slices.ContainsFunc(p.Target.Objects, func(other release.Object) bool {
			return other.Want.GetKind() == "Namespace" && other.Want.GetName() == obj.GetNamespace()
		}) {
			p.block("The namespace of %s does not exist, and the chart does not make it.", kube.RefTo(obj))
		}
	case !apierrors.IsForbidden(err):
		return err
	}
	return nil
}

// tryDefinitions dry-runs what Flux does with the crds folder. With server-side apply, even the policy Create updates a definition.
func (p *planner) tryDefinitions(ctx context.Context, proposal Proposal) (blockers []*remedy.Blocker, _ error) {
	method := release.Replace
	if p.Target.Method == release.ServerSideApply {
		method = release.ServerSideApply
	} else if !proposal.Replace {
		return nil, nil
	}
	for _, want := range proposal.Definitions {
		live, err := kube.RefTo(want).Get(ctx, p.Client)
		if live != nil {
			if !kube.Contains(kube.Value(live, "spec"), kube.Value(want, "spec")) {
				p.redefine(want)
			}
			err = method.DryRun(ctx, p.Client, release.Object{Want: want}, live)
		}
		switch named := kube.NamedPaths(err); {
		case named != nil:
			found, err := p.examine(ctx, p.Table.NewBlocker(live), release.Object{Want: want, Base: want, New: true}, named)
			if err != nil {
				return nil, err
			}
			// Flux stops at the first definition that is refused, so the plan does too.
			return found, nil
		case apierrors.IsForbidden(err) && !kube.IsDenial(err):
			p.markUnchecked(want)
		case err != nil && !p.noteAPIError(err):
			return nil, err
		case err != nil:
			p.noBlocker(want, nil, err)
		}
	}
	return nil, nil
}
