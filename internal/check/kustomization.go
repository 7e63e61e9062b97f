package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/check/apply"
	"github.com/helm-remediator/helm-remediator/internal/check/build"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/check/source"
	"github.com/helm-remediator/helm-remediator/internal/check/tree"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
)

// buildInputs say where kustomize-controller would find what it builds a Kustomization from.
type buildInputs struct {
	// live is nil for a new Kustomization. Next has its status.
	next, live *kustomizev1.Kustomization
	variables  *input.Merged
	// deployed takes the files that the source has now.
	deployed bool
}

func sourceOf(k *kustomizev1.Kustomization) source.Ref {
	ref := k.Spec.SourceRef
	return source.Ref{Kind: ref.Kind, Namespace: cmp.Or(ref.Namespace, k.Namespace), Name: ref.Name}
}

// kustomizationIn returns nil if a view has no such Kustomization.
func kustomizationIn(ctx context.Context, view *input.Merged, id input.ID) (*kustomizev1.Kustomization, error) {
	if id.Kind != input.Kustomizations {
		return nil, nil
	}
	k := &kustomizev1.Kustomization{}
	if err := view.Get(ctx, id.ObjectKey, k); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return k, nil
}

// kustomization works out what the commit makes a Kustomization apply and prune.
func (p *pass) kustomization(ctx context.Context, id input.ID) *work {
	w, in := &work{Report: Report{Unit: id}}, buildInputs{variables: p.next}
	var liveErr, nextErr error
	in.live, liveErr = kustomizationIn(ctx, p.now, id)
	in.next, nextErr = kustomizationIn(ctx, p.next, id)
	k := cmp.Or(in.next, in.live)
	if err := cmp.Or(liveErr, nextErr); err != nil || k == nil {
		return w.failIf(err)
	}
	settings := p.changedSettings(id)
	moves, err := p.charts.Moves(ctx, sourceOf(k))
	if in.live != nil && moves && len(settings) > 0 {
		p.raceKustomization(ctx, &in, settings)
	}
	if in.next == nil {
		return w
	}
	if in.next.Status = (kustomizev1.KustomizationStatus{}); in.live != nil {
		in.next.Status = in.live.Status
	}
	w.New, w.Cluster, w.Applies = in.live == nil, clusterOf(id, in.next.Spec.KubeConfig), apply.Inventory(in.next)
	if asked := p.RenderAll && p.concerns(id); err == nil && !moves && len(settings) == 0 && !asked {
		return w
	}
	w.concerned, w.secrets = true, p.secretsOf(ctx, id)
	p.learnSettings(ctx, w.secrets, id)
	if err != nil {
		return w.failIf(err)
	}
	variables, root, err := p.inputsOf(ctx, in, w.secrets)
	if apierrors.IsNotFound(err) && len(settings) == 0 && (k.Spec.Suspend || hasFailed(k)) {
		// Flux cannot build it either, for lack of the same variables.
		w.Unchanged, w.Plan.Notes = true, []string{notReadyNote}
		return w
	} else if err != nil {
		return w.failIf(err)
	}
	w = p.once(workKey{tree.Task{Unit: id}, kube.JSON([]any{in.next.Annotations, in.next.Spec, variables}), root}, w, func() error {
		built, err := build.Run(ctx, in.next, root, variables, w.secrets)
		if w.Unchanged = in.live != nil && !p.RenderAll && p.repeatsBuild(ctx, w, in, built, err); w.Unchanged {
			if in.live.Spec.Suspend || hasFailed(in.live) {
				w.Plan.Notes = append(w.Plan.Notes, notReadyNote)
			}
			return nil
		} else if err != nil {
			return err
		}
		return p.traceApply(ctx, w, in, built)
	})
	if len(w.Drops) > 0 {
		w.Follows = p.follows(ctx, in.next)
	}
	return w
}

func hasFailed(k *kustomizev1.Kustomization) bool {
	return slices.ContainsFunc(k.Status.Conditions, func(c metav1.Condition) bool {
		return c.Type == meta.ReadyCondition && c.Status == metav1.ConditionFalse
	})
}

func (p *pass) inputsOf(ctx context.Context, in buildInputs, secrets *mask.Mask) (variables map[string]string, root string, err error) {
	if variables, err = build.Variables(ctx, in.variables, in.next, secrets); err != nil {
		return nil, "", err
	}
	var files *source.Artifact
	if in.deployed {
		if files, err = p.charts.Deployed(ctx, sourceOf(in.next), ""); err != nil {
			err = deployedError{err}
		}
	} else {
		files, err = p.charts.Artifact(ctx, sourceOf(in.next))
	}
	if err != nil {
		return nil, "", err
	}
	return variables, files.Dir, nil
}

// buildAt builds the live Kustomization at one revision, or at that which its source has now.
func (p *pass) buildAt(ctx context.Context, live *kustomizev1.Kustomization, revision string, secrets *mask.Mask) (*build.Result, error) {
	variables, err := build.Variables(ctx, p.now, live, secrets)
	if err != nil {
		return nil, err
	}
	files, err := p.Charts.Deployed(ctx, sourceOf(live), revision)
	if err != nil {
		return nil, err
	}
	return build.Run(ctx, live, files.Dir, variables, secrets)
}

// repeatsBuild reports whether Flux would only do again what it has done or tried already.
func (p *pass) repeatsBuild(ctx context.Context, w *work, in buildInputs, built *build.Result, buildErr error) bool {
	live, last := in.live, in.live.Status.History.Latest()
	same := equality.Semantic.DeepEqual(in.next.Spec, live.Spec)
	isReady := flux.UnitOf(live).IsReady() && !live.Spec.Suspend
	if applying := func(s kustomizev1.KustomizationSpec) []any {
		return []any{s.CommonMetadata, s.KubeConfig, s.ServiceAccountName, s.Ignore, s.Decryption}
	}; isReady {
		// A variable that has lost its value may fail the build, whatever the result is.
		same = same && p.keepsVariables(ctx, w, in) ||
			buildErr == nil && built.Undefined == nil && equality.Semantic.DeepEqual(applying(in.next.Spec), applying(live.Spec))
	}
	switch {
	case !same:
		return false
	case buildErr == nil && last != nil && last.Digest == built.Digest:
		return true
	case isReady && last != nil && live.Spec.Decryption == nil:
		return false
	}
	revision := ""
	if isReady {
		revision = live.Status.LastAppliedRevision
	}
	before, err := p.buildAt(ctx, live, revision, w.secrets)
	if buildErr != nil || err != nil {
		return !isReady && errors.As(err, new(build.Error)) && errors.Is(buildErr, err)
	}
	return before.Digest == built.Digest && (live.Spec.Decryption == nil || p.keepsVariables(ctx, w, in))
}

func (p *pass) keepsVariables(ctx context.Context, w *work, in buildInputs) bool {
	before, beforeErr := build.Variables(ctx, p.now, in.live, w.secrets)
	after, afterErr := build.Variables(ctx, in.variables, in.next, w.secrets)
	return beforeErr == nil && afterErr == nil && equality.Semantic.DeepEqual(before, after)
}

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
	if w.Unchanged = len(changes)+len(stale) == 0 && built.Undefined == nil; !w.Unchanged && k.Spec.Suspend {
		w.Plan.Notes = append(w.Plan.Notes, suspendedNote)
	}
	w.judge = func(ctx context.Context, p *pass, r *Report) error {
		if err := p.judgeRemoval(ctx, site, tree.Task{Unit: w.Unit}, r, stale, changes); err != nil {
			return err
		}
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

// follows returns the Kustomizations that must have applied a revision before this one does.
// kustomize-controller compares revisions only with a dependency that has the same source.
func (p *pass) follows(ctx context.Context, k *kustomizev1.Kustomization) (all []input.ID) {
	for queue := []*kustomizev1.Kustomization{k}; len(queue) > 0; queue = queue[1:] {
		for _, dependency := range queue[0].Spec.DependsOn {
			id := input.NewID(input.Kustomizations, cmp.Or(dependency.Namespace, queue[0].Namespace), dependency.Name)
			if other, _ := kustomizationIn(ctx, p.next, id); other != nil && sourceOf(other) == sourceOf(k) && dependency.ReadyExpr == "" && !slices.Contains(all, id) {
				all, queue = append(all, id), append(queue, other)
			}
		}
	}
	return all
}
