package replace

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// undoing undoes a replacement, provided that the object is still as we left it.
type undoing struct {
	Replacement
	note *undoNote
}

type undoNote struct {
	// PuttingBack is set once we begin to put the object back. It tells our object from one that somebody else has created.
	PuttingBack bool `json:"puttingBack,omitempty"`
}

// key names the snapshot that the undo creates again. That is the original object, with what others have changed since.
func (u undoing) key() string { return u.String() + " to put back" }

func (u undoing) putBack(ctx context.Context, env *step.Env) (step.Result, error) {
	live, snapshot, err := Read(ctx, env, u.Ref, u.String())
	if err != nil {
		return step.Result{}, err
	}
	standing := live != nil && live.GetDeletionTimestamp() == nil
	if standing && live.GetUID() == u.UID {
		return step.Skip()
	}
	if len(snapshot) == 0 {
		return u.withoutSnapshot(env, live)
	}
	if standing && !hasPlanMark(env, live) {
		return u.replaced(ctx, env, live, snapshot[0])
	}
	if result, err := u.unlessUpgraded(ctx, env, live, snapshot[0]); !result.Done || result.Left {
		return result, err
	}
	if standing {
		if result, err := u.removeRepaired(ctx, env, live, snapshot[0]); !result.Done || result.Left {
			return result, err
		}
		if live, err = u.afterDelete(ctx, env, live); err != nil {
			return step.Result{}, err
		}
	}
	if newer, err := OwnSnapshot(ctx, env, u.Ref, u.key()); err != nil {
		return step.Result{}, err
	} else if len(newer) > 0 {
		snapshot = newer
	}
	u.note.PuttingBack = true
	if err := env.Save(ctx); err != nil {
		return step.Result{}, err
	}
	if live != nil && live.GetDeletionTimestamp() == nil {
		return step.Wait("a check of %s, which somebody has just created again", u)
	}
	if result, err := u.createOnceGone(ctx, env, live, snapshot[0], snapshot[1:]); !result.Done {
		return result, err
	}
	return step.Done("Put %s back from its snapshot", u)
}

// withoutSnapshot ends the undo of a change that was never made, or whose snapshot somebody has deleted by force.
func (r Replacement) withoutSnapshot(env *step.Env, live *kube.Object) (step.Result, error) {
	switch {
	case live == nil || live.GetDeletionTimestamp() != nil:
		return step.Leave("%s is missing, and there is no snapshot to put back. Helm creates it at the next upgrade", r)
	case r.hasOurChange(env, live):
		return step.Leave("Left %s with our change: its snapshot has been deleted", r)
	}
	return step.Skip()
}

// replaced ends the undo of an object that is neither the original nor our repaired copy.
func (u undoing) replaced(ctx context.Context, env *step.Env, live, original *kube.Object) (step.Result, error) {
	if !env.Owner.Owns(live) || !kube.Same(live, original, u.Fields...) {
		return step.Leave("Left %s as it is: somebody else has replaced it", u)
	}
	if err := RestoreManagers(ctx, env, live, original); err != nil {
		return step.Result{}, err
	}
	if !u.note.PuttingBack {
		return step.Done("Found %s back as it was", u)
	}
	return step.Done("Put %s back from its snapshot", u)
}

// unlessUpgraded asks Helm's storage, since a newer revision may want just what we made, and so leave no trace on the object.
func (r Replacement) unlessUpgraded(ctx context.Context, env *step.Env, live, original *kube.Object) (step.Result, error) {
	if live == nil || live.GetDeletionTimestamp() != nil {
		return UnlessUpgraded(ctx, env, r.Ref, Missing, nil)
	}
	// Only an upgrade that asks for the old values does not rely on our change.
	return UnlessUpgraded(ctx, env, r.Ref, Changed, func(sent *kube.Object) bool {
		return sent != nil && (r.satisfies(live, sent) || !r.satisfies(original, sent))
	})
}

// satisfies reports whether an object has what a manifest sets in the refused fields.
func (r Replacement) satisfies(obj, manifest *kube.Object) bool {
	return !slices.ContainsFunc(r.Fields, func(path string) bool {
		wanted := kube.Value(manifest, path)
		return wanted != nil && !equality.Semantic.DeepDerivative(wanted, kube.Value(obj, path))
	})
}

// reverted returns the live, repaired object without our change. If that is impossible, it returns nil and the reason.
func (r Replacement) reverted(env *step.Env, live, original *kube.Object) (*kube.Object, string) {
	if !env.Owner.Owns(live) {
		return nil, "it is no longer labelled as this release's"
	}
	ours, result := r.Marked(original, env.Status.PlanID), live.DeepCopy()
	if r.Assigned != nil {
		r.Assigned(ours, live)
	}
	if path := revert(result.Object, ours.Object, original.Object); path != "" {
		return nil, "somebody else has changed its " + path + " since"
	}
	return result, ""
}

func (u undoing) removeRepaired(ctx context.Context, env *step.Env, live, original *kube.Object) (step.Result, error) {
	if why := u.mustKeep(live); why != "" {
		return step.Leave("Kept the new %s: %s", u, why)
	}
	want, why := u.reverted(env, live, original)
	if want == nil {
		return step.Leave("Left %s as it is: %s", u, why)
	}
	var members []*kube.Object
	err := u.Accepted(ctx, env.Client, want, live)
	if err == nil {
		members, err = u.members(ctx, env, live, want)
	}
	if step.IsFinal(err) {
		return step.Leave("Left %s as it is, since its return would be refused: %v", u, err)
	} else if err != nil {
		return step.Result{}, err
	}
	if u.BeforeUndo != nil {
		if result, err := u.BeforeUndo(ctx, env, live); !result.Done {
			return result, err
		}
	}
	u.note.PuttingBack = true
	if err := env.Save(ctx); err != nil {
		return step.Result{}, err
	}
	if err := env.PutSnapshot(ctx, u.key(), append([]*kube.Object{want}, members...)); err != nil {
		return step.Result{}, err
	}
	return step.SkipUnless(u.Delete(ctx, env, live))
}
