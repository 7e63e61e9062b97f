package replace

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// InPlace returns the step that patches the fields, for those that only Helm's way of sending them gets refused.
func (c *Change) InPlace() step.Step {
	return step.Step{Name: "Patch " + c.String(), Reason: v1alpha1.ReasonPatched, Do: c.patch, Undo: c.unpatch}
}

func (c *Change) patch(ctx context.Context, env *step.Env) (step.Result, error) {
	live, snapshot, err := c.look(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if live == nil || live.GetUID() != c.UID || !env.Owner.Owns(live) {
		return step.Result{}, step.Failf("somebody else has deleted, replaced or relabelled %s", c)
	}
	if len(snapshot) == 0 || !isGraft(env, live) {
		snapshot = []*object{live.DeepCopy()}
		if err := env.PutSnapshot(ctx, c.String(), snapshot); err != nil {
			return step.Result{}, err
		}
		if err := step.Patch(ctx, env.Client, live, func() { *live = *c.Graft(live, env.Status.PlanID) }); err != nil {
			return step.Result{}, err
		}
	}
	if err := RestoreManagers(ctx, env, live, snapshot[0]); err != nil {
		return step.Result{}, err
	}
	return step.Done("Patched %s of %s in place", strings.Join(c.Fields, ", "), c)
}

func (c *Change) unpatch(ctx context.Context, env *step.Env) (step.Result, error) {
	live, snapshot, err := c.look(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if len(snapshot) == 0 || live == nil || live.GetUID() != c.UID || !env.Owner.Owns(live) {
		return step.Skip()
	}
	if err := step.Patch(ctx, env.Client, live, func() {
		Take(live, snapshot[0], c.Fields...)
		mark := []string{"metadata", "annotations", v1alpha1.PlanAnnotation}
		unstructured.RemoveNestedField(live.Object, mark...)
		if earlier := snapshot[0].GetAnnotations()[v1alpha1.PlanAnnotation]; earlier != "" {
			_ = unstructured.SetNestedField(live.Object, earlier, mark...)
		}
	}); err != nil {
		return step.Result{}, err
	}
	if err := RestoreManagers(ctx, env, live, snapshot[0]); err != nil {
		return step.Result{}, err
	}
	return step.Done("Put %s of %s back", strings.Join(c.Fields, ", "), c)
}
