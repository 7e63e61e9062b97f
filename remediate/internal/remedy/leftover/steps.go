package leftover

import (
	"context"
	"encoding/json"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// patch is the work for one object.
// It recognises the object by its values, and not by its UID or our mark, since the same plan may also recreate the object.
type patch struct {
	kube.Ref
	// Fields are the dotted paths that enclose the Changed ones. Before and After hold their values.
	Fields  []string     `json:"fields"`
	Before  *kube.Object `json:"before"`
	After   *kube.Object `json:"after"`
	Changed []string     `json:"changed"`
}

func steps(work json.RawMessage, _ remedy.Setup) ([]step.Step, error) {
	return remedy.EachItem(work, func(p patch) []step.Step {
		if p.Before == nil || p.After == nil || p.HoldsData() {
			return nil
		}
		return []step.Step{{
			ID: "drop-field/" + p.ID(), Title: "Drop what is left over in " + p.String(), Report: step.Report{Reason: v1alpha1.ReasonPatched},
			Stage: step.Replace, Effect: step.Disruptive, Do: p.do, Undo: p.undo,
		}}
	})
}

func (p patch) key() string { return p.String() + " with its leftovers" }

// has reports whether the live object has the values of part, and not those of other.
// It allows for what the server has filled in, such as a node port.
func (p patch) has(live, part, other *kube.Object) bool {
	return kube.Same(live, part, p.Fields...) || kube.Contains(live.Object, part.Object) && !kube.Contains(live.Object, other.Object)
}

// isAsWeLeftIt asks the server whether our patch, made again, would change anything.
func (p patch) isAsWeLeftIt(ctx context.Context, env *step.Env, live *kube.Object) (bool, error) {
	again := live.DeepCopy()
	kube.Take(again, p.After, p.Fields...)
	err := env.Client.Patch(ctx, again, client.MergeFromWithOptions(live, client.MergeFromWithOptimisticLock{}), client.DryRunAll)
	return err == nil && kube.Same(again, live, p.Fields...), kube.Redact(p.Kind, unlessAnswered(err))
}

func (p patch) do(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := p.Get(ctx, env.Client)
	switch {
	case err != nil:
		return step.Result{}, err
	case live == nil || !env.Owner.Owns(live):
		return step.Result{}, step.Failf("somebody else has deleted or relabelled %s", p)
	case kube.Same(live, p.Before, p.Fields...):
		if err := env.PutSnapshot(ctx, p.key(), []*kube.Object{live}); err != nil {
			return step.Result{}, err
		}
		if err := p.set(ctx, env, live, p.After); err != nil {
			return step.Result{}, err
		}
	case !p.has(live, p.After, p.Before):
		return step.Result{}, step.Failf("somebody else has changed %s of %s", strings.Join(p.Fields, ", "), p)
	}
	snapshot, err := replace.OwnSnapshot(ctx, env, p.Ref, p.key())
	if err != nil {
		return step.Result{}, err
	}
	if len(snapshot) == 0 {
		return step.Done("Somebody else has mended %s of %s", strings.Join(p.Changed, ", "), p)
	}
	if err := replace.RestoreManagers(ctx, env, live, snapshot[0]); err != nil {
		return step.Result{}, err
	}
	return step.Done("Dropped what was left over in %s: %s now follows the chart", p, strings.Join(p.Changed, ", "))
}

func (p patch) set(ctx context.Context, env *step.Env, live, to *kube.Object) error {
	return kube.Redact(p.Kind, kube.Patch(ctx, env.Client, live, func() { kube.Take(live, to, p.Fields...) }))
}

func (p patch) undo(ctx context.Context, env *step.Env) (step.Result, error) {
	live, snapshot, err := replace.Read(ctx, env, p.Ref, p.key())
	switch {
	case err != nil:
		return step.Result{}, err
	case len(snapshot) == 0 && live != nil && p.has(live, p.After, p.Before):
		return step.Leave("Left %s with the chart's %s: there is no snapshot of it", p, strings.Join(p.Changed, ", "))
	case len(snapshot) == 0:
		return step.Skip()
	case live == nil || !env.Owner.Owns(live):
		return step.Leave("Left %s as it is: somebody else has deleted or relabelled it", p)
	}
	if !kube.Same(live, p.Before, p.Fields...) {
		if result, err := replace.UnlessUpgraded(ctx, env, p.Ref, replace.Changed, nil); !result.Done || result.Left {
			return result, err
		}
		if untouched, err := p.isAsWeLeftIt(ctx, env, live); err != nil {
			return step.Result{}, err
		} else if !untouched {
			return step.Leave("Left %s as it is: somebody else has changed its %s since", p, strings.Join(p.Fields, ", "))
		}
		if err := p.set(ctx, env, live, p.Before); err != nil {
			return step.Result{}, err
		}
	}
	if err := replace.RestoreManagers(ctx, env, live, snapshot[0]); err != nil {
		return step.Result{}, err
	}
	if pods, err := stranded(ctx, env, snapshot[0]); err != nil {
		return step.Result{}, err
	} else if len(pods) > 0 {
		return step.Leave("%s has its old pod template again, but replaces no pod that is not Ready: delete pod %s if it stays so", p, strings.Join(pods, ", "))
	}
	return step.Done("%s of %s is back as it was", strings.Join(p.Changed, ", "), p)
}
