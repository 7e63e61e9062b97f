package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/fluxcd/cli-utils/pkg/object"
	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/check/tree"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// reportBrokenReferences adds a problem for each unit that needs something which will not be there, even if the unit itself is unchanged.
func (p *pass) reportBrokenReferences(ctx context.Context, reports map[tree.Task]*Report) error {
	problem := func(unit input.ID, format string, args ...any) {
		r := reportOn(reports, tree.Task{Unit: unit})
		r.Plan.Summary.Problems = append(r.Plan.Summary.Problems, p.secretsOf(ctx, unit).Text(fmt.Sprintf(format, args...)))
	}
	for _, deadlock := range p.walk.Deadlocks() {
		if deadlock.Cycle != nil {
			names := make([]string, len(deadlock.Cycle))
			for i, id := range deadlock.Cycle {
				names[i] = id.String()
			}
			return fmt.Errorf("there is a cycle in dependsOn, so none of these would be applied again: %s", strings.Join(names, " waits for "))
		}
		problem(deadlock.Unit, "It depends on %s, which will not exist, so it would wait for ever. Correct its spec.dependsOn.", deadlock.Missing)
	}
	served, claimants := p.servedVersions(), map[string][]input.ID{}
	for _, task := range p.walk.Tasks() {
		w, hr := p.works[task], &helmv2.HelmRelease{}
		if task.Removal || p.walk.Unit(task.Unit) == nil {
			continue
		}
		cluster, used := w.Cluster, w.Applies
		if task.Unit.Kind == input.Releases && p.next.Get(ctx, task.Unit.ObjectKey, hr) == nil && (!hr.Spec.Suspend || flux.IsHeld(hr)) {
			cluster = clusterOf(task.Unit, hr.Spec.KubeConfig)
			stored := input.Setting("Secret", hr.GetStorageNamespace(), flux.Release(hr).Name)
			claimants[cluster+stored.String()] = append(claimants[cluster+stored.String()], task.Unit)
			if !hr.GetInstall().CreateNamespace {
				used = append(slices.Clip(used), stored, input.Setting("Secret", hr.GetReleaseNamespace(), ""))
			}
		}
		if i := slices.IndexFunc(used, func(id input.ID) bool { return p.goes(cluster, input.Namespace(id.Namespace)) }); i >= 0 {
			problem(task.Unit, "It needs the namespace %s, which the commit deletes.", used[i].Namespace)
		}
		k, _ := kustomizationIn(ctx, p.next, task.Unit)
		if k == nil {
			continue
		}
		if missing, err := p.missingKey(ctx, task.Unit, k); err != nil {
			return err
		} else if missing.Name != "" {
			problem(task.Unit, "Its spec.decryption names %s, which will not exist.", missing)
		}
		for _, check := range k.Spec.HealthChecks {
			id := input.NewID(schema.FromAPIVersionAndKind(check.APIVersion, check.Kind).GroupKind(), check.Namespace, check.Name)
			if !k.Spec.Wait && p.goes(w.Cluster, id) {
				problem(task.Unit, "Its spec.healthChecks names %s, which the commit deletes, so it would never be Ready again.", id)
			}
		}
		for _, kind := range kindsOf(w, k) {
			if versions, changes := served[w.Cluster][kind.GroupKind()]; changes && !slices.Contains(versions, kind.Version) {
				problem(task.Unit, "It has a %s in %s, which the commit's definition of that kind does not serve. Change its apiVersion.", kind.Kind, kind.GroupVersion())
			}
		}
	}
	for _, units := range claimants {
		if len(units) == 1 || !slices.ContainsFunc(units, p.next.Changes) {
			continue
		}
		for i, unit := range units {
			problem(unit, "%s names the same Helm release. The two would upgrade it in turn for ever, and deleting either would uninstall it. "+
				"Give them different release names, or suspend the old one first and then delete it.", units[(i+1)%len(units)])
		}
	}
	return nil
}

// goes reports whether the commit deletes an object for good.
func (p *pass) goes(cluster string, id input.ID) bool {
	_, deleted := p.walk.Deleter(cluster, id)
	return deleted && len(p.walk.Appliers(cluster, id)) == 0
}

// missingKey returns the Secret with a Kustomization's keys, if the commit deletes it or newly names one that does not exist.
func (p *pass) missingKey(ctx context.Context, unit input.ID, k *kustomizev1.Kustomization) (none input.ID, _ error) {
	if k.Spec.Decryption == nil || k.Spec.Decryption.SecretRef == nil {
		return none, nil
	}
	id := input.Setting("Secret", k.Namespace, k.Spec.Decryption.SecretRef.Name)
	next, changes := p.next.Change(id)
	if changes && next.Object != nil || !changes && kube.Text(cmp.Or(p.walk.Live(unit), &kube.Object{}), "spec.decryption.secretRef.name") == id.Name {
		return none, nil
	}
	if live, err := p.now.Find(ctx, id); err != nil || live != nil && !changes {
		return none, err
	}
	return id, nil
}

// servedVersions returns the versions of each kind whose definition the commit writes, by cluster.
func (p *pass) servedVersions() map[string]map[schema.GroupKind][]string {
	served := map[string]map[schema.GroupKind][]string{}
	for _, w := range p.works {
		for _, obj := range w.Writes {
			if !kube.RefTo(obj.Object).Is(kube.Definitions) {
				continue
			}
			var versions []string
			for _, version := range kube.Items(kube.Value(obj.Object, "spec.versions")) {
				if version["served"] == true {
					versions = append(versions, fmt.Sprint(version["name"]))
				}
			}
			if served[w.Cluster] == nil {
				served[w.Cluster] = map[schema.GroupKind][]string{}
			}
			served[w.Cluster][definedBy(obj.Object).Kind] = versions
		}
	}
	return served
}

// kindsOf returns the kinds and versions that a Kustomization applies after the commit, each once.
func kindsOf(w *work, k *kustomizev1.Kustomization) (all []schema.GroupVersionKind) {
	add := func(kind schema.GroupVersionKind) {
		if !slices.Contains(all, kind) {
			all = append(all, kind)
		}
	}
	for _, obj := range w.objects {
		add(obj.GroupVersionKind())
	}
	if w.objects == nil && w.Err == nil && k.Status.Inventory != nil && len(w.Drops) == 0 {
		for _, entry := range k.Status.Inventory.Entries {
			if parsed, err := object.ParseObjMetadata(entry.ID); err == nil {
				add(parsed.GroupKind.WithVersion(entry.Version))
			}
		}
	}
	return all
}
