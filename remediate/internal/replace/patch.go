package replace

import (
	"context"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// InPlace returns the step that patches the fields. It suits fields that are refused only because of how Helm sends them.
func (r Replacement) InPlace() step.Step {
	return step.Step{
		ID: "patch/" + r.ID(), Title: "Patch " + r.String(), Report: step.Report{Reason: v1alpha1.ReasonPatched},
		Stage: step.Replace, Effect: step.Disruptive, Do: r.patch, Undo: r.unpatch,
	}
}

func (r Replacement) patch(ctx context.Context, env *step.Env) (step.Result, error) {
	live, snapshot, err := Read(ctx, env, r.Ref, r.String())
	if err != nil {
		return step.Result{}, err
	}
	if live == nil || live.GetUID() != r.UID || !env.Owner.Owns(live) {
		return step.Result{}, step.Failf("somebody else has deleted, replaced or relabelled %s", r)
	}
	if len(snapshot) == 0 && r.hasOurChange(env, live) {
		return step.Result{}, step.Failf("somebody has deleted the snapshot of %s", r)
	}
	if len(snapshot) == 0 || !hasPlanMark(env, live) {
		snapshot = []*kube.Object{live.DeepCopy()}
		if err := env.PutSnapshot(ctx, r.String(), snapshot); err != nil {
			return step.Result{}, err
		}
		if err := kube.Patch(ctx, env.Client, live, func() { *live = *r.Marked(live, env.Status.PlanID) }); err != nil {
			return step.Result{}, err
		}
	}
	if err := RestoreManagers(ctx, env, live, snapshot[0]); err != nil {
		return step.Result{}, err
	}
	return step.Done("Patched %s of %s in place", strings.Join(r.Fields, ", "), r)
}

func (r Replacement) unpatch(ctx context.Context, env *step.Env) (step.Result, error) {
	live, snapshot, err := Read(ctx, env, r.Ref, r.String())
	switch {
	case err != nil:
		return step.Result{}, err
	case len(snapshot) == 0:
		return r.withoutSnapshot(env, live)
	case live == nil || live.GetUID() != r.UID:
		return step.Leave("Left %s as it is: somebody else has deleted or replaced it", r)
	}
	if hasPlanMark(env, live) || !kube.Same(live, snapshot[0], r.Fields...) {
		if result, err := r.unlessUpgraded(ctx, env, live, snapshot[0]); !result.Done || result.Left {
			return result, err
		}
		want, why := r.reverted(env, live, snapshot[0])
		if !hasPlanMark(env, live) {
			want, why = nil, "somebody else has changed it"
		}
		if want == nil {
			return step.Leave("Left %s as it is: %s", r, why)
		}
		if err := kube.Patch(ctx, env.Client, live, func() { *live = *want }); err != nil {
			return step.Result{}, err
		}
	}
	if err := RestoreManagers(ctx, env, live, snapshot[0]); err != nil {
		return step.Result{}, err
	}
	return step.Done("%s of %s is back as it was", strings.Join(r.Fields, ", "), r)
}
