package replace

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// Change is what a plan will do to one object.
type Change struct {
	Ref
	// UID is the object that the plan was made for.
	UID types.UID `json:"uid"`
	// Fields are the refused paths.
	Fields []string `json:"fields"`
	// Target holds their new values.
	Target *unstructured.Unstructured `json:"target,omitempty"`
}

// Graft applies the change to an object, and marks it with the plan's ID.
func (c *Change) Graft(live *unstructured.Unstructured, planID string) *unstructured.Unstructured {
	graft := Graft(live, c.Target, c.Fields)
	_ = unstructured.SetNestedField(graft.Object, planID, "metadata", "annotations", v1alpha1.PlanAnnotation)
	return graft
}

// isGraft reports whether an object is the one that this plan put in the original's place.
func isGraft(env *step.Env, live *unstructured.Unstructured) bool {
	return live.GetAnnotations()[v1alpha1.PlanAnnotation] == env.Status.PlanID
}

// Recreate returns the step that deletes the object and creates its graft.
func (c *Change) Recreate() step.Step {
	watch := []step.Watch{c.Watch()}
	if c.relabels() {
		watch = append(watch, step.Watch{Resource: historyOf(c.Ref).Resource(), Namespace: c.Namespace})
	}
	return step.Step{Name: "Recreate " + c.String(), Reason: v1alpha1.ReasonReplaced, Do: c.recreate, Undo: c.putBack, Watch: watch}
}

// orphans reports whether the object's dependents should outlive it. A Service's are only its EndpointSlices,
// and orphaning them would keep it absent for longer.
func (c *Change) orphans() bool { return c.Kind != "Service" }

func (c *Change) recreate(ctx context.Context, env *step.Env) (step.Result, error) {
	live, snapshot, err := c.look(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if live != nil && live.GetUID() == c.UID && live.GetDeletionTimestamp() == nil {
		if snapshot, err = c.remove(ctx, env, live); err != nil {
			return step.Result{}, err
		}
		if !c.orphans() && len(live.GetFinalizers()) == 0 {
			// It has gone, and every request before the create keeps it absent for longer.
			live = nil
		} else if live, err = c.Get(ctx, env.Client); err != nil {
			return step.Result{}, err
		}
	}
	switch {
	case len(snapshot) == 0:
		return step.Result{}, step.Failf("somebody else has deleted or replaced %s", c)
	case live != nil && live.GetUID() != c.UID && !isGraft(env, live):
		return step.Result{}, step.Failf("somebody else has created %s again", c)
	}
	if result, err := c.settle(ctx, env, live, c.Graft(snapshot[0], env.Status.PlanID), snapshot); !result.Done {
		return result, err
	}
	return step.Done("Recreated %s with the new %s", c, strings.Join(c.Fields, ", "))
}

// look returns the live object and its snapshot, provided that they are the release's.
func (c *Change) look(ctx context.Context, env *step.Env) (*object, []*object, error) {
	snapshot, err := c.Snapshot(ctx, env, c.String())
	if err != nil {
		return nil, nil, err
	}
	if len(snapshot) > 0 && !env.Owner.Owns(snapshot[0]) {
		return nil, nil, step.Failf("the snapshot of %s is not labelled as this release's", c)
	}
	live, err := c.Get(ctx, env.Client)
	return live, snapshot, err
}

func (c *Change) remove(ctx context.Context, env *step.Env, live *object) ([]*object, error) {
	if !env.Owner.Owns(live) {
		return nil, step.Failf("%s is not labelled as this release's", c)
	}
	if c.Kind == "PersistentVolumeClaim" && text(live, "spec.volumeName") != "" {
		return nil, step.Failf("%s has been bound since the plan was made, and may hold data", c)
	}
	if err := Accepted(ctx, env.Client, c.Graft(live, env.Status.PlanID), live); err != nil {
		return nil, err
	}
	snapshot := []*object{live}
	if c.relabels() {
		history, err := listHistory(ctx, env, live)
		if err != nil {
			return nil, err
		}
		snapshot = append(snapshot, history...)
	}
	return snapshot, Remove(ctx, env, c.String(), c.orphans(), snapshot...)
}

// settle ends a replacement in either direction: once the name is free, want takes it.
func (c *Change) settle(ctx context.Context, env *step.Env, live, want *object, snapshot []*object) (step.Result, error) {
	if live != nil && live.GetDeletionTimestamp() != nil {
		return waitGone(live)
	}
	if live == nil {
		if c.relabels() {
			family := family{owner: want, history: snapshot[1:], keys: selectorKeys(c.Target)}
			if result, err := family.relabel(ctx, env); !result.Done {
				return result, err
			}
		}
		var err error
		if live, err = Create(ctx, env, want); err != nil {
			return step.Result{}, err
		}
	}
	if err := RestoreManagers(ctx, env, live, snapshot[0]); err != nil {
		return step.Result{}, err
	}
	return step.Skip()
}

func (c *Change) putBack(ctx context.Context, env *step.Env) (step.Result, error) {
	live, snapshot, err := c.look(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if len(snapshot) == 0 || live != nil && live.GetDeletionTimestamp() == nil && (live.GetUID() == c.UID || !env.Owner.Owns(live)) {
		return step.Skip()
	}
	if live != nil && isGraft(env, live) {
		if c.Kind == "PersistentVolumeClaim" && text(live, "spec.volumeName") != "" {
			return step.Done("Kept the new %s: it has been bound, and may hold data", c)
		}
		if c.Kind == "StatefulSet" {
			if result, err := disarm(ctx, env, live); !result.Done {
				return result, err
			}
		}
		if err := deleteAsRead(ctx, env, live, c.orphans()); err != nil {
			return step.Result{}, err
		}
		if live, err = c.Get(ctx, env.Client); err != nil {
			return step.Result{}, err
		}
	}
	if result, err := c.settle(ctx, env, live, snapshot[0], snapshot); !result.Done {
		return result, err
	}
	return step.Done("Put %s back from its snapshot", c)
}
