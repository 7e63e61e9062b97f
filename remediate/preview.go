package remediate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/definition"
	"github.com/helm-remediator/helm-remediator/remediate/internal/loss"
	"github.com/helm-remediator/helm-remediator/remediate/internal/outage"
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

// Conduct is how Flux would go about a previewed install or upgrade.
type Conduct struct {
	// DisableHooks is set if the install or upgrade runs no hooks.
	DisableHooks bool
	// RunsTest reports whether Flux runs a test hook afterwards. It is nil if Flux runs none.
	RunsTest func(name string) bool
	// CreatesNamespace is set if an install creates the release's namespace.
	CreatesNamespace bool
	// Remediates is set if Flux undoes every failed attempt, the last one too.
	Remediates bool
	// ActsAsFlux is set if the dry runs have the rights that Helm will have.
	ActsAsFlux bool
}

// Preview is Foresee for a manifest that the user has rendered, and may have got wrong.
func Preview(ctx context.Context, request Request, manifest string) (*Plan, error) {
	return withLesser(request, func(request Request) (*Plan, error) { return previewManifest(ctx, request, manifest) })
}

func previewManifest(ctx context.Context, request Request, manifest string) (*Plan, error) {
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
	return withLesser(request, func(request Request) (*Plan, error) { return foresee(ctx, request, proposal) })
}

func foresee(ctx context.Context, request Request, proposal Proposal) (*Plan, error) {
	if proposal.InstallsServerSide != nil {
		request.Release.ServerSide, request.Release.Force = proposal.InstallsServerSide, false
	}
	p, err := newPreview(ctx, request, proposal)
	if err != nil {
		return nil, err
	}
	if proposal.Uninstalls != nil {
		if err := p.foreseeUninstall(ctx, *proposal.Uninstalls); err != nil {
			return nil, err
		}
	}
	if storage := p.Release.StorageNamespace; p.Target.Latest == 0 && storage != p.Owner.Namespace {
		// Without the right to look, a missing namespace is still found if the chart has objects in it.
		if live, err := (kube.Ref{APIVersion: "v1", Kind: "Namespace", Name: storage}).Get(ctx, p.Client); live == nil && err == nil {
			p.needNamespace(storage, "Helm would store the release in it before it creates anything")
		}
	}
	p.checkRecord()
	return p.preview(ctx)
}

func newPreview(ctx context.Context, request Request, proposal Proposal) (p *planner, err error) {
	p = newPlanner(request)
	p.Previews, p.proposal = true, proposal
	p.fromFolder, p.fromTemplates = map[schema.GroupKind]*kube.Object{}, map[schema.GroupKind]*kube.Object{}
	if proposal.Uninstalls != nil {
		p.history = release.NoHistory(p.Release)
	} else if p.history, err = proposal.History.For(ctx, p.Client, p.Release); err != nil {
		return nil, err
	}
	if p.Target, err = p.history.Proposed(proposal.Objects, p.Owner.Labels()); err != nil {
		return nil, err
	}
	if p.Target.Hooks, err = p.history.ProposedHooks(proposal.Hooks, p.runsHook); err != nil {
		return nil, err
	}
	p.plan.Revision = p.Target.Latest
	for _, obj := range p.Target.Objects {
		if obj.Want.GetName() == "" && obj.Want.GetGenerateName() == "" {
			p.block("A %s has no name: correct the chart or its values.", obj.Want.GetKind())
		}
		if kube.RefTo(obj.Want).Is(kube.Definitions) && (obj.New || !kube.Same(obj.Want, obj.Base, "spec")) {
			p.fromTemplates[definition.KindOf(obj.Want)] = obj.Want
		}
	}
	return p, nil
}

// runsHook reports whether Flux would run a hook for one of its events.
func (p *planner) runsHook(event, name string) bool {
	switch {
	case event == release.TestEvent:
		return p.request.RunsTest != nil && p.request.RunsTest(name)
	case p.Target.Latest == 0:
		return !p.request.DisableHooks && strings.HasSuffix(event, "-install")
	}
	return !p.request.DisableHooks && strings.HasSuffix(event, "-upgrade")
}

func (p *planner) preview(ctx context.Context) (*Plan, error) {
	inFolder, err := p.tryDefinitions(ctx)
	if err != nil {
		return nil, err
	}
	deployed := slices.Concat(p.former, p.Target.Dropped)
	for _, obj := range p.Target.Objects {
		if !obj.New {
			deployed = append(deployed, obj.Base)
		}
	}
	p.checkDeployedKinds(deployed)
	if err := p.noteMoves(ctx); err != nil {
		return nil, err
	}
	blockers, _, err := p.detect(ctx)
	if err != nil {
		return nil, err
	}
	var later []*remedy.Blocker
	if len(inFolder) > 0 {
		p.note("Flux would stop at the chart's crds folder.")
		blockers, later = inFolder, blockers
	} else if blockers, later = firstFailure(blockers); len(blockers) > 0 {
		if err := p.foreseeOutages(ctx, blockers); err != nil {
			return nil, err
		}
	}
	fails := len(inFolder) == 0 && len(blockers) > 0 && !slices.ContainsFunc(blockers, func(b *remedy.Blocker) bool { return b.Turn == remedy.BeforeManifest })
	if err := p.foreseeNextPlan(ctx, fails, append(p.next, later...)); err != nil {
		return nil, err
	}
	if err := p.reportUnseenLosses(loss.InHooks(ctx, p.Cluster, p.Target)); err != nil {
		return nil, err
	}
	if len(blockers) == 0 && !p.unconfirmed {
		return p.plan, p.reportUpgradeLosses(ctx, p.Target, false)
	}
	return p.repair(ctx, blockers)
}

// firstFailure parts the blockers that the controller finds after the first failure from those that it finds only after their repair.
func firstFailure(all []*remedy.Blocker) (first, later []*remedy.Blocker) {
	turn := remedy.AfterManifest
	for _, b := range all {
		turn = min(turn, b.Turn)
	}
	for _, b := range all {
		// After a failure at a hook, the controller looks at every hook, and at the objects of built-in kinds.
		if b.Turn == turn || turn == remedy.BeforeManifest && kube.IsBuiltIn(b.GroupKind().Group) {
			first = append(first, b)
		} else {
			later = append(later, b)
		}
	}
	return first, later
}

// foreseeNextPlan tells of the blockers that would need a second plan. This plan's ID does not cover them.
// Fails says that the first attempt would run its pre-upgrade hooks, and then fail.
func (p *planner) foreseeNextPlan(ctx context.Context, fails bool, blockers []*remedy.Blocker) error {
	for _, h := range p.Target.Hooks {
		staysInTheWay := h.IsDueFirst() && !h.IsDeletedBeforeCreation() && !h.IsDeletedOn("succeeded") && p.Target.Method != release.ServerSideApply
		if staysInTheWay && fails {
			p.plan.Summary.Warnings = appendCapped(p.plan.Summary.Warnings, fmt.Sprintf(
				"The failed upgrade would leave the hook %s %s in the way of any retry, and the plan's ID does not cover that. %s", h.Kind, h.Name, remedy.HookAdvice))
		}
	}
	next := newPlanner(p.request)
	next.Input = p.Input
	for _, b := range blockers {
		if err := next.planBlocker(ctx, b); err != nil {
			return err
		}
	}
	for _, problem := range next.plan.Summary.Problems {
		p.problem("%s", problem)
	}
	for _, b := range next.plan.Summary.Blockers {
		if b.Remedy == "" {
			p.problem("After this repair, the upgrade would fail again at %s, which has no remedy. %s", b, b.Advice)
		} else {
			p.plan.Summary.Warnings = appendCapped(p.plan.Summary.Warnings,
				fmt.Sprintf("After this repair, the upgrade would fail again at %s. That needs a second plan, with %s.", b, b.Remedy))
		}
	}
	return nil
}

// foreseeOutages reports what would be broken between the failure and the repair.
func (p *planner) foreseeOutages(ctx context.Context, blockers []*remedy.Blocker) error {
	stuck, stopsAtServices := map[kube.Ref]bool{}, false
	var unbound []kube.Ref
	for _, b := range blockers {
		if b.Turn != remedy.InManifest {
			// Helm would apply none of the manifest, or all of it.
			return nil
		}
		stuck[b.Ref] = stuck[b.Ref] || len(b.Obstructs) == 0
		if b.Is(kube.Claims) && kube.Text(b.Live, "status.phase") != string(corev1.ClaimBound) {
			unbound = append(unbound, b.Ref)
		}
		for _, ref := range b.Obstructs {
			stuck[ref] = true
			// Helm gives up at an object that it cannot create.
			stopsAtServices = stopsAtServices || ref.Is(kube.Services) && slices.ContainsFunc(p.Target.Objects, func(obj release.Object) bool {
				return obj.New && kube.RefTo(obj.Want) == ref
			})
		}
	}
	p.StaysHalfApplied = !p.request.Remediates && !stopsAtServices
	found, err := outage.Foresee(ctx, p.Client, p.Target.Objects, func(ref kube.Ref) bool {
		return stuck[ref] || stopsAtServices && !slices.Contains([]string{"NetworkPolicy", "Secret", "ConfigMap", "Service"}, ref.Kind)
	}, unbound)
	if apierrors.IsForbidden(err) {
		p.uncheck("It is not checked whether the failed upgrade would cause an outage: %v", err)
	} else if err != nil {
		return err
	}
	for _, sentence := range found {
		end := "That lasts until the repair."
		p.plan.Outage = UntilRepaired
		if p.request.Remediates {
			p.plan.Outage, end = UntilRemediated, "That lasts until Flux has remediated the failure, and comes back with each retry."
		}
		p.plan.Summary.Outages = appendCapped(p.plan.Summary.Outages, kube.Sentences(sentence, end))
	}
	return nil
}

// foreseeUninstall reports what the uninstall would lose, and notes the objects that the install would therefore create anew.
func (p *planner) foreseeUninstall(ctx context.Context, former release.Ref) (err error) {
	p.note("The release's name, namespace, storage or chart name changes, so Flux would uninstall it and install it anew.")
	if p.former, err = release.Deployed(ctx, p.Client, former); err != nil {
		return err
	}
	p.uninstalled = map[string]bool{}
	for _, old := range p.former {
		// The manifest gives a namespace even to an object whose kind has none.
		ref := kube.RefTo(old)
		p.uninstalled[ref.ID()], p.uninstalled[ref.In("").Named(ref.Name).ID()] = !release.IsKept(old), !release.IsKept(old)
	}
	return p.reportUnseenLosses(loss.InUninstall(ctx, p.Cluster, p.former, p.proposal.Objects))
}

// reportUnseenLosses reports losses that the controller's plan would not know of, so that the plan's ID must not cover them.
func (p *planner) reportUnseenLosses(losses []loss.Loss, err error) error {
	covered := len(p.identities)
	err = p.reportLosses(losses, false, err)
	p.identities = p.identities[:covered]
	return err
}

// recordMargin allows for what Measure leaves out, such as the chart's notes.
const recordMargin = release.MaxStoredSize / 50

// checkRecord reports a revision that Helm could not store.
func (p *planner) checkRecord() {
	size, shares := p.proposal.Record.Measure(slices.Concat(p.proposal.Objects, p.proposal.Hooks))
	if size < release.MaxStoredSize-recordMargin {
		return
	}
	var largest []string
	for _, share := range shares[:min(len(shares), 5)] {
		if share.Size > recordMargin || largest == nil {
			largest = append(largest, fmt.Sprintf("%s (%d KiB)", share.Name, share.Size>>10))
		}
	}
	report, outcome := p.block, "would fail"
	if size < release.MaxStoredSize+recordMargin {
		report, outcome = p.uncheck, "may fail"
	}
	report("Helm's record of this revision would take about %d KiB, and its Secret holds at most 1 MiB (1024 KiB), so the upgrade %s. "+
		"The most room goes to %s. Move large data out of the chart, or list unused files in .helmignore.", size>>10, outcome, strings.Join(largest, ", "))
}

func (p *planner) note(format string, args ...any) {
	p.plan.Notes = appendNew(p.plan.Notes, fmt.Sprintf(format, args...))
}

// uncheck records that a refusal or a loss could not be ruled out.
func (p *planner) uncheck(format string, args ...any) {
	p.plan.Unchecked = appendNew(p.plan.Unchecked, fmt.Sprintf(format, args...))
}

// appendNew is appendCapped, unless the list has the text already.
func appendNew(list []string, text string) []string {
	if slices.Contains(list, text) {
		return list
	}
	return appendCapped(list, text)
}
