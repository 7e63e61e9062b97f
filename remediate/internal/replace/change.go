// Package replace deletes a live object and creates a repaired copy of it, which has the chart's values in the refused fields.
// It knows no particular kind, so each remedy supplies a Handling.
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
	// UID identifies the object that the plan was made for.
	UID types.UID `json:"uid"`
	// Fields are the refused paths.
	Fields []string `json:"fields"`
	// Target holds their new values.
	Target *kube.Object `json:"target,omitempty"`
}

// Handling is what differs by kind in a replacement. The zero value suits most kinds.
// A probe is a dry-run create that shows whether the server would accept an object.
type Handling struct {
	// Follow makes the further changes to the repaired copy that the refused fields require.
	Follow func(repaired, live *kube.Object, change *Change)
	// Strip removes what a new object must not inherit.
	Strip func(obj *kube.Object)
	// SameName probes under the object's own name, for a kind whose rules may depend on the name. Such a probe gets no defaults.
	SameName bool
	// Unique removes from a probe the values that the live object holds, and that no second object can have.
	Unique func(probe, live *kube.Object)
	// Probed corrects the values that a dry run has made up. Defaulted is false if a full quota has refused the probe.
	// If Probed is nil, that refusal is an error.
	Probed func(probe, obj, live *kube.Object, defaulted bool)
	// Assigned copies into the repaired copy what the server or we have set on the live object since it was created.
	Assigned func(repaired, live *kube.Object)
	// Cascade deletes the object's dependents with it.
	Cascade bool
	// Keep says why an object must not be deleted, or returns "". If Keep is nil, a kind that holds data is never deleted.
	Keep func(live *kube.Object) string
	// BeforeUndo makes it safe for an undo to delete the repaired object.
	BeforeUndo func(ctx context.Context, env *step.Env, repaired *kube.Object) (step.Result, error)
	// Dependents returns the dependents that change with the object, or nil.
	Dependents func(*Change) Dependents
}

// Dependents are objects that outlive their owner, and that must be changed to fit the next owner.
type Dependents interface {
	// Members returns their kind and namespace.
	Members() kube.Ref
	// List returns an owner's dependents, once it has checked that each could be made to fit the next owner.
	List(ctx context.Context, env *step.Env, owner, next *kube.Object) ([]*kube.Object, error)
	// Fit changes the dependents while they have no owner.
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

// Repaired returns a copy of the live object that has the target's values in the refused fields, and in those that must change with them.
func (r Replacement) Repaired(live *kube.Object) *kube.Object {
	repaired := live.DeepCopy()
	kube.Take(repaired, r.Target, r.Fields...)
	if r.Follow != nil {
		r.Follow(repaired, live, r.Change)
	}
	return repaired
}

// Marked returns the repaired copy, annotated with the plan's ID.
func (r Replacement) Marked(live *kube.Object, planID string) *kube.Object {
	repaired := r.Repaired(live)
	_ = unstructured.SetNestedField(repaired.Object, planID, "metadata", "annotations", v1alpha1.PlanAnnotation)
	return repaired
}

// hasPlanMark reports whether an object is the one that this plan put in the original's place.
func hasPlanMark(env *step.Env, live *kube.Object) bool {
	return live.GetAnnotations()[v1alpha1.PlanAnnotation] == env.Status.PlanID
}

// hasOurChange reports whether an object has our change. The annotation alone is no proof, since it may be from an earlier attempt.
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
