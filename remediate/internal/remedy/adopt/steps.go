package adopt

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

type adoption struct {
	kube.Ref
	UID     types.UID        `json:"uid"`
	Release client.ObjectKey `json:"release"`
}

func steps(work json.RawMessage, _ remedy.Setup) ([]step.Step, error) {
	return remedy.EachItem(work, func(a adoption) []step.Step {
		return []step.Step{{
			ID: "adopt/" + a.ID(), Title: "Mark " + a.String() + " as the release's", Report: step.Report{Reason: v1alpha1.ReasonPatched},
			Stage: step.Replace, Effect: step.Disruptive, Do: a.mark, Undo: a.unmark,
		}}
	})
}

func (a adoption) isMarked(live *kube.Object) bool {
	return release.Owns(live, a.Release.Namespace, a.Release.Name)
}

func (a adoption) mark(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := a.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, err
	}
	if live == nil || live.GetUID() != a.UID {
		return step.Result{}, step.Failf("somebody else has deleted or replaced %s", a)
	}
	if !a.isMarked(live) {
		if owner, err := ownerOf(ctx, env.Cluster, live, a.Release, env.Owner); err != nil {
			return step.Result{}, err
		} else if owner != "" {
			return step.Result{}, step.Failf("%s has come to own %s", owner, a)
		}
		if isAtRisk(live) {
			return step.Result{}, step.Failf("%s may hold data, and has lost its helm.sh/resource-policy: keep", a)
		}
		// Only the marks are stored, since the object is not the release's yet, and its contents may be private.
		before := &kube.Object{}
		kube.Take(before, live, "apiVersion", "kind", "metadata.namespace", "metadata.name")
		copyMarks(before, live)
		if err := env.PutSnapshot(ctx, a.String(), []*kube.Object{before}); err != nil {
			return step.Result{}, err
		}
		if err := kube.Patch(ctx, env.Client, live, func() { release.Own(live, a.Release.Namespace, a.Release.Name) }); err != nil {
			return step.Result{}, kube.Redact(a.Kind, err)
		}
	}
	return step.Done("%s is marked as Helm release %s's", a, a.Release)
}

func copyMarks(to, from *kube.Object) {
	take := func(into, source map[string]string, keys ...string) map[string]string {
		if into == nil {
			into = map[string]string{}
		}
		for _, key := range keys {
			into[key] = source[key]
			if source[key] == "" {
				delete(into, key)
			}
		}
		return into
	}
	to.SetLabels(take(to.GetLabels(), from.GetLabels(), release.ManagedByLabel))
	to.SetAnnotations(take(to.GetAnnotations(), from.GetAnnotations(), release.NameAnnotation, release.NamespaceAnnotation))
}

func (a adoption) unmark(ctx context.Context, env *step.Env) (step.Result, error) {
	snapshot, err := replace.Snapshot(ctx, env, a.Ref, a.String())
	if err != nil {
		return step.Result{}, err
	}
	live, err := a.Get(ctx, env.Client)
	switch {
	case live == nil || live.GetUID() != a.UID || len(snapshot) == 0 && !a.isMarked(live):
		return step.SkipUnless(err)
	case len(snapshot) == 0:
		return step.Leave("Left %s marked as the release's: there is no snapshot of its former marks", a)
	case a.isMarked(live):
		if result, err := replace.UnlessUpgraded(ctx, env, a.Ref, replace.Changed, nil); !result.Done || result.Left {
			return result, err
		}
		if err := kube.Patch(ctx, env.Client, live, func() { copyMarks(live, snapshot[0]) }); err != nil {
			return step.Result{}, kube.Redact(a.Kind, err)
		}
	}
	return step.Done("%s is no longer marked as the release's", a)
}
