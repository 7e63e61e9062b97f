package check

import (
	"cmp"
	"context"
	"errors"
	"slices"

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
