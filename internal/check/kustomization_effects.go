package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/helm-remediator/helm-remediator/internal/check/apply"
	"github.com/helm-remediator/helm-remediator/internal/check/build"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/check/tree"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// traceApply dry-runs a build, and records what it writes and deletes.
func (p *pass) traceApply(ctx context.Context, w *work, in buildInputs, built *build.Result) error {
	k := in.next
	site, applier, err := p.connect(ctx, w, k)
	if err != nil {
		return err
	}
	applier.Baseline = sync.OnceValue(func() *build.Baseline {
		if k.Status.LastAppliedRevision == "" {
			return &build.Baseline{}
		}
		before, err := p.buildAt(ctx, in.live, k.Status.LastAppliedRevision, w.secrets)
		if err != nil {
			w.Plan.Notes = append(w.Plan.Notes, w.secrets.Text(fmt.Sprintf("The deployed revision cannot be built, so what cannot be tried counts as changed: %v", err)))
			return &build.Baseline{}
		}
		return built.Since(before)
	})
	if slices.ContainsFunc(built.Objects, func(obj *kube.Object) bool { return build.IsEncrypted(k, obj) }) {
		if err := applier.Baseline().Rename(k, built.Objects, apply.Inventory(k)); err != nil {
			return err
		}
	}
	flux.SpareNames(w.secrets, built.Objects)
	for _, obj := range built.Objects {
		if obj.GetKind() == "Secret" {
			w.secrets.AddSecret(obj.Object)
		}
	}
	if p.RenderAll {
		w.Objects = maskedCopies(w.secrets, built.Objects)
	}
	applies := applier.IDs(built.Objects)
	changes, left := applier.Changes(ctx, built.Objects)
	var stale []*kube.Object
	if k.Spec.Prune {
		if stale, err = applier.Stale(ctx, applies); err != nil {
			return err
		}
	}
	if p.order != settled && applier.Fails(changes) {
		return errors.New("the Kustomization would fail")
	}
	w.objects, w.Recipe = built.Objects, "the folder "+k.Spec.Path
	unlisted := sets.New(apply.Inventory(k)...).Delete(applies...)
	w.Applies = slices.DeleteFunc(applies, func(id input.ID) bool { return slices.Contains(left, id) })
	w.prune(stale)
	for _, c := range changes {
		w.Applies = append(w.Applies, input.IDOf(c.Next))
		w.write(input.Object{Object: c.Next, Sealed: c.Sealed})
		if c.Live == nil || c.Recreated {
			w.added = append(w.added, c.Next)
		}
		if c.Recreated {
			w.Drops = append(w.Drops, input.IDOf(c.Live))
		}
	}
	if w.Unchanged = len(changes)+len(unlisted) == 0 && built.Undefined == nil; !w.Unchanged && k.Spec.Suspend {
		w.Plan.Notes = append(w.Plan.Notes, suspendedNote)
	}
	w.judge = func(ctx context.Context, p *pass, r *Report) error {
		if err := p.judgeRemoval(ctx, site, tree.Task{Unit: w.Unit}, r, stale, changes); err != nil {
			return err
		}
		p.noteUnmanaged(w, r, unlisted)
		applier.Judge(&r.Plan, changes, p.arrivalsFor(w, true))
		if built.Undefined != nil && !build.AllowsUndefined(ctx, p.Inspector.Client) {
			r.Plan.Unchecked = append(r.Plan.Unchecked, fmt.Sprintf("%v. From version 1.9, kustomize-controller fails on that. "+
				"Define the variable, give it a default as in ${name:=}, or write $${name} if it is none.", built.Undefined))
		}
		r.Plan.Hide(w.secrets)
		return nil
	}
	return nil
}

// noteUnmanaged names the objects that leave the inventory, and that are neither deleted nor taken over.
func (p *pass) noteUnmanaged(w *work, r *Report, unlisted sets.Set[input.ID]) {
	var names []string
	for id := range unlisted {
		if _, deleted := p.walk.Deleter(w.Cluster, id); !deleted && len(p.walk.Appliers(w.Cluster, id)) == 0 {
			names = append(names, id.String())
		}
	}
	if slices.Sort(names); len(names) > 0 {
		r.Plan.Notes = append(r.Plan.Notes, "Flux would no longer manage these objects, and would not delete them: "+kube.Shorten(strings.Join(names, ", "), 600)+".")
	}
}

func (w *work) prune(stale []*kube.Object) {
	w.Drops = idsOf(stale)
	for _, obj := range stale {
		if apply.IsNeverUpdated(obj) {
			w.Fixed = append(w.Fixed, input.IDOf(obj))
		}
	}
}

// connect reaches a Kustomization's cluster. Where the caller may not act as its service account, it uses its own rights.
func (p *pass) connect(ctx context.Context, w *work, k *kustomizev1.Kustomization) (*inspect.Site, *apply.Applier, error) {
	like := &helmv2.HelmRelease{
		ObjectMeta: metav1.ObjectMeta{Namespace: k.Namespace, Name: k.Name, Annotations: k.Annotations},
		Spec:       helmv2.HelmReleaseSpec{KubeConfig: k.Spec.KubeConfig, ServiceAccountName: k.Spec.ServiceAccountName},
	}
	if like.Spec.ServiceAccountName != "" && k.Spec.KubeConfig == nil {
		missing, err := kube.Missing(ctx, p.Inspector.Client, kube.Ref{APIVersion: "v1", Kind: "ServiceAccount"}.In(k.Namespace).Needs("impersonate"))
		if err != nil {
			return nil, nil, err
		}
		// An account that the commit creates has no rights yet.
		if len(missing) > 0 || w.New {
			like.Spec.ServiceAccountName = ""
			w.Plan.Notes = append(w.Plan.Notes, "The rights of its service account "+k.Spec.ServiceAccountName+" are not checked.")
		}
	}
	site, err := p.Inspector.Site(ctx, like)
	if err != nil {
		return nil, nil, err
	}
	if site.Secrets = w.secrets; like.Spec.ServiceAccountName != k.Spec.ServiceAccountName {
		site.Client = site.Own
	}
	return site, &apply.Applier{Kustomization: k, Client: site.Client, AsFlux: like.Spec.ServiceAccountName != "" || k.Spec.KubeConfig != nil}, nil
}
