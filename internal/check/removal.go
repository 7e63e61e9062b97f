package check

import (
	"context"
	"fmt"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/check/apply"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/check/tree"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// removal works out what Flux deletes along with a unit.
func (p *pass) removal(ctx context.Context, task tree.Task) *work {
	w := &work{Report: Report{Unit: task.Unit, Removed: true}, concerned: true, secrets: p.secretsOf(ctx, task.Unit)}
	return p.once(workKey{task: task}, w, func() error {
		trace := p.traceFinalizer
		if task.Unit.Kind == input.Releases {
			trace = p.traceUninstall
		}
		site, objects, err := trace(ctx, w)
		if site == nil || err != nil {
			return err
		}
		flux.SpareNames(w.secrets, objects)
		w.judge = func(ctx context.Context, p *pass, r *Report) error {
			err := p.judgeRemoval(ctx, site, task, r, objects, nil)
			r.Plan.Hide(w.secrets)
			return err
		}
		return nil
	})
}

// traceFinalizer returns no site if the Kustomization deletes nothing.
func (p *pass) traceFinalizer(ctx context.Context, w *work) (*inspect.Site, []*kube.Object, error) {
	k, err := kustomizationIn(ctx, p.now, w.Unit)
	if err != nil {
		return nil, nil, err
	}
	if !apply.DeletesWhenRemoved(k) {
		w.Plan.Notes = append(w.Plan.Notes, "Flux would leave its objects in the cluster.")
		return nil, nil, nil
	}
	site, applier, err := p.connect(ctx, w, k)
	if err != nil {
		return nil, nil, err
	}
	objects, err := applier.Stale(ctx, nil)
	w.Cluster = clusterOf(w.Unit, k.Spec.KubeConfig)
	w.prune(objects)
	return site, objects, err
}

// traceUninstall returns no site if Flux uninstalls nothing.
func (p *pass) traceUninstall(ctx context.Context, w *work) (*inspect.Site, []*kube.Object, error) {
	hr := &helmv2.HelmRelease{}
	if err := p.now.Get(ctx, w.Unit.ObjectKey, hr); err != nil {
		return nil, nil, err
	}
	last := hr.Status.History.Latest()
	switch {
	case last == nil || hr.Status.StorageNamespace == "":
		return nil, nil, nil
	case hr.Spec.Suspend && !flux.IsHeld(hr):
		w.Plan.Notes = append(w.Plan.Notes, "It is suspended, so Flux would leave the release installed.")
		return nil, nil, nil
	}
	site, err := p.Inspector.Site(ctx, hr)
	if err != nil {
		return nil, nil, err
	}
	site.Secrets = w.secrets
	w.installed = release.Ref{Name: last.Name, Namespace: last.Namespace, StorageNamespace: hr.Status.StorageNamespace}
	objects, err := uninstalled(ctx, site.Client, w.installed)
	w.Cluster, w.chartName = clusterOf(w.Unit, hr.Spec.KubeConfig), last.ChartName
	w.Drops = idsOf(slices.DeleteFunc(slices.Clone(objects), func(obj *kube.Object) bool { return release.IsKept(obj) }))
	return site, objects, err
}

// uninstalled returns the objects that an uninstall looks at. Helm takes the newest revision, which a rollback may yet
// replace by the deployed one.
func uninstalled(ctx context.Context, c client.Reader, ref release.Ref) ([]*kube.Object, error) {
	history, err := release.ReadHistory(ctx, c, ref)
	if err != nil {
		return nil, err
	}
	renders, err := history.Renders()
	if err != nil || len(renders) == 0 {
		return nil, err
	}
	newest := slices.DeleteFunc(renders[0].Objects, func(obj *kube.Object) bool { return obj.GetAnnotations()[release.HookAnnotation] != "" })
	target, err := history.Proposed(newest, nil)
	if err != nil {
		return nil, err
	}
	return append(newest, target.Dropped...), nil
}

// workloads are what the changed units run in one namespace.
type workloads struct {
	all []*kube.Object
	// hasNew is set if one of them is new, and may be meant to replace one that goes.
	hasNew bool
}

func isWorkload(obj *kube.Object) bool {
	return kube.RefTo(obj).Is(kube.Pods) || kube.Value(obj, "spec.template.spec") != nil && !kube.RefTo(obj).Is(kube.Jobs)
}

func (p *pass) noteWorkloads(w *work) {
	added := map[input.ID]bool{}
	for _, obj := range w.added {
		added[input.IDOf(obj)] = true
		p.namesakes[[3]string{w.Cluster, obj.GetKind(), obj.GetName()}] = true
	}
	for _, obj := range w.objects {
		if at := [2]string{w.Cluster, obj.GetNamespace()}; isWorkload(obj) {
			if p.workloads[at] == nil {
				p.workloads[at] = &workloads{}
			}
			p.workloads[at].all = append(p.workloads[at].all, obj)
			p.workloads[at].hasNew = p.workloads[at].hasNew || added[input.IDOf(obj)]
		}
	}
}

// judgeRemoval adds to a report the data that is lost if a task drops some objects and changes others.
func (p *pass) judgeRemoval(ctx context.Context, site *inspect.Site, task tree.Task, r *Report, dropped []*kube.Object, changes []*apply.Change) error {
	w := p.works[task]
	removal := remediate.Removal{Removed: remediate.Removed{ByHelm: task.Unit.Kind == input.Releases}}
	removal.Dropped = slices.DeleteFunc(slices.Clone(dropped), func(obj *kube.Object) bool { return !p.walk.Deletes(task, input.IDOf(obj)) })
	for _, obj := range removal.Dropped {
		if !removal.ByHelm {
			r.Pruned = append(r.Pruned, w.secrets.Text(input.IDOf(obj).String()))
		}
	}
	recreated := map[kube.Ref]bool{}
	for _, c := range changes {
		if c.Recreated {
			removal.Dropped, recreated[kube.RefTo(c.Live)] = append(removal.Dropped, c.Live), true
		} else if c.Live != nil && !c.Sealed && isWorkload(c.Live) {
			removal.Changed = append(removal.Changed, release.Object{Base: c.Live, Want: c.Next})
		}
	}
	removal.Goes = func(ref kube.Ref) bool { return p.goes(w.Cluster, input.IDOfRef(ref)) }
	removal.Advice = func(ref kube.Ref) string {
		if recreated[ref] {
			return "Flux deletes it because of force. To keep it, take force away, or put the old value back."
		}
		return p.adviceToKeep(task, input.IDOfRef(ref))
	}
	p.addSuccessors(task, &removal.Removed)
	p.addAcceptance(task, &removal)
	plan, err := site.ForeseeRemoval(ctx, removal)
	plan.Notes = append(r.Plan.Notes, plan.Notes...)
	if len(plan.Summary.Deletions) > 0 {
		plan.Notes = append(plan.Notes, p.stepsToRename(task)...)
	}
	if causes := p.walk.Causes(task); len(causes) > 0 {
		plan.Notes = append(plan.Notes, p.whyRemoved(task, causes[0]))
	}
	r.Plan, r.Unchanged = *plan, r.Unchanged && len(removal.Dropped) == 0
	return err
}

func (p *pass) whyRemoved(task, cause tree.Task) string {
	why := fmt.Sprintf("%s would delete it.", cause.Unit)
	if appliers := p.walk.Appliers("", task.Unit); len(appliers) > 0 {
		why += fmt.Sprintf(" %s applies it too, but nothing makes sure that this comes first. So it may be deleted, and then made anew.", appliers[0].Unit)
	}
	return why
}

func (p *pass) adviceToKeep(task tree.Task, id input.ID) string {
	if task.Removal && p.walk.Unit(task.Unit) != nil {
		return fmt.Sprintf("To move %s safely, first merge the annotation %s on it, in a commit of its own.", task.Unit, apply.NoPruning)
	}
	if p.stepsToRename(task) != nil {
		return "To rename the HelmRelease and keep its data, follow the steps in the notes."
	}
	if task.Unit.Kind == input.Releases {
		return fmt.Sprintf("To keep it, first deploy the %s with the annotation helm.sh/resource-policy: keep, in a commit of its own.", id.Kind.Kind)
	}
	return fmt.Sprintf("To keep it, first merge the annotation %s on the %s, in a commit of its own.", apply.NoPruning, id.Kind.Kind)
}

// addSuccessors says what runs after the commit in the namespaces of the workloads that go or change.
func (p *pass) addSuccessors(task tree.Task, removed *remediate.Removed) {
	w, seen := p.works[task], map[string]bool{}
	before := slices.Clone(removed.Dropped)
	for _, obj := range removed.Changed {
		before = append(before, obj.Base)
	}
	for _, obj := range before {
		removed.Replaced = removed.Replaced || isWorkload(obj) && p.namesakes[[3]string{w.Cluster, obj.GetKind(), obj.GetName()}]
		if there := p.workloads[[2]string{w.Cluster, obj.GetNamespace()}]; there != nil && isWorkload(obj) && !seen[obj.GetNamespace()] {
			seen[obj.GetNamespace()], removed.After, removed.Replaced = true, append(removed.After, there.all...), removed.Replaced || there.hasNew
		}
	}
	if !task.Removal {
		return
	}
	if again := p.works[tree.Task{Unit: task.Unit}]; p.walk.Unit(task.Unit) != nil && again.objects == nil {
		// The unit is made anew, and applies what it had.
		removed.After = append(removed.After, removed.Dropped...)
	}
	for _, other := range p.works {
		removed.Replaced = removed.Replaced || other.New && other.chartName != "" && other.chartName == w.chartName
	}
}

// addAcceptance reads the losses that are accepted on the unit that stays and deletes, or on one of its writers.
func (p *pass) addAcceptance(task tree.Task, removal *remediate.Removal) {
	if causes := p.walk.Causes(task); len(causes) > 0 {
		task = causes[len(causes)-1]
	}
	removal.Acceptor = task.Unit.String()
	for _, id := range append(p.walk.Writers(task.Unit), task.Unit) {
		if unit := p.walk.Unit(id); unit != nil {
			removal.Accepted = append(removal.Accepted, terms.ParseDeletions(unit.GetAnnotations()[v1alpha1.AcceptDeletionAnnotation])...)
		}
	}
}
