// Package replace grafts refused fields onto a live object, and deletes and creates it. It knows no kind:
// a remedy brings what is particular to its own.
package replace

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Change is what a plan will do to one object.
type Change struct {
	kube.Ref
	// UID is the object that the plan was made for.
	UID types.UID `json:"uid"`
	// Fields are the refused paths.
	Fields []string `json:"fields"`
	// Target holds their new values.
	Target *kube.Object `json:"target,omitempty"`
}

// Handling is what differs by kind in a replacement. The zero value does for most kinds.
type Handling struct {
	// Follow changes what must change in a graft with the refused fields.
	Follow func(repaired, live *kube.Object, change *Change)
	// Strip removes what a new object must not inherit.
	Strip func(obj *kube.Object)
	// SameName probes under the object's own name, for a kind whose rules may depend on it. Such a probe is not defaulted.
	SameName bool
	// Unique removes from a probe what the live object holds, and no second one could.
	Unique func(probe, live *kube.Object)
	// Probed corrects what a dry run has made up. Unless defaulted, a quota had no room for the probe.
	// Without it, such a probe fails.
	Probed func(probe, obj, live *kube.Object, defaulted bool)
	// Assigned brings into our graft what the live one has got since, from the server or from us.
	Assigned func(repaired, live *kube.Object)
	// Cascade deletes the object's dependents with it.
	Cascade bool
	// Keep says why an object must not be deleted, or "". A kind that holds data is never deleted without it.
	Keep func(live *kube.Object) string
	// BeforeUndo makes it safe to delete a graft.
	BeforeUndo func(ctx context.Context, env *step.Env, repaired *kube.Object) (step.Result, error)
	// Dependents returns the dependents that change with the object, or nil.
	Dependents func(*Change) Dependents
}

// Dependents is dependents that outlive their owner, and must fit the next one.
type Dependents interface {
	// Members is their kind and namespace.
	Members() kube.Ref
	// List returns an owner's dependents, once it has shown that each could be made to fit next.
	List(ctx context.Context, env *step.Env, owner, next *kube.Object) ([]*kube.Object, error)
	// Fit changes them while they have no owner.
	Fit(ctx context.Context, env *step.Env, next *kube.Object, members []*kube.Object) (step.Result, error)
}

// Fresh returns a copy that is ready to be created.
func (h Handling) Fresh(obj *kube.Object) *kube.Object {
	fresh := kube.Fresh(obj)
	if h.Strip != nil {
		h.Strip(fresh)
	}
	return fresh
}

// Replacement is a change with the handling of its kind.
type Replacement struct {
	*Change
	Handling
}

// Repaired returns the live object with the refused fields, and what must change with them, taken from the target.
func (r Replacement) Repaired(live *kube.Object) *kube.Object {
	repaired := live.DeepCopy()
	kube.Take(repaired, r.Target, r.Fields...)
	if r.Follow != nil {
		r.Follow(repaired, live, r.Change)
	}
	return repaired
}

// Marked returns the graft with the plan's ID on it.
func (r Replacement) Marked(live *kube.Object, planID string) *kube.Object {
	repaired := r.Repaired(live)
	_ = unstructured.SetNestedField(repaired.Object, planID, "metadata", "annotations", v1alpha1.PlanAnnotation)
	return repaired
}

// hasPlanMark reports whether an object is the one that this plan put in the original's place.
func hasPlanMark(env *step.Env, live *kube.Object) bool {
	return live.GetAnnotations()[v1alpha1.PlanAnnotation] == env.Status.PlanID
}

// hasOurChange reports whether an object has our change. The mark alone may be an earlier attempt's.
func (r Replacement) hasOurChange(env *step.Env, live *kube.Object) bool {
	return hasPlanMark(env, live) && kube.Same(live, r.Marked(live, env.Status.PlanID), r.Fields...)
}

func (r Replacement) dependents() Dependents {
	if r.Dependents == nil {
		return nil
	}
	return r.Dependents(r.Change)
}

func (r Replacement) mustKeep(live *kube.Object) string {
	switch {
	case r.Keep != nil:
		return r.Keep(live)
	case r.HoldsData():
		return "it may hold data"
	}
	return ""
}

// read returns the live object and its snapshot, provided that the snapshot is the release's.
func (r Replacement) read(ctx context.Context, env *step.Env) (*kube.Object, []*kube.Object, error) {
	snapshot, err := OwnSnapshot(ctx, env, r.Ref, r.String())
	if err != nil {
		return nil, nil, err
	}
	live, err := r.Get(ctx, env.Client)
	return live, snapshot, err
}
