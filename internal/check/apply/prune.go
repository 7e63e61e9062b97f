package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fluxcd/cli-utils/pkg/object"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	ssautils "github.com/fluxcd/pkg/ssa/utils"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/helm-remediator/helm-remediator/internal/check/build"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// NoPruning is the annotation that keeps Flux from pruning an object.
const NoPruning = pruneKey + ": " + kustomizev1.DisabledValue

// Inventory returns the objects that a Kustomization has applied.
func Inventory(k *kustomizev1.Kustomization) (all []input.ID) {
	if k.Status.Inventory == nil {
		return nil
	}
	for _, entry := range k.Status.Inventory.Entries {
		// Flux cannot delete what it cannot parse either.
		if parsed, err := object.ParseObjMetadata(entry.ID); err == nil {
			all = append(all, input.NewID(parsed.GroupKind, parsed.Namespace, parsed.Name))
		}
	}
	return all
}

// DeletesWhenRemoved reports whether a Kustomization deletes its objects when it is deleted itself.
func DeletesWhenRemoved(k *kustomizev1.Kustomization) bool {
	policy := k.GetDeletionPolicy()
	return !k.Spec.Suspend && policy != kustomizev1.DeletionPolicyOrphan && (policy != kustomizev1.DeletionPolicyMirrorPrune || k.Spec.Prune)
}

// IDs returns the IDs under which the inventory would list some objects.
func (a *Applier) IDs(objects []*kube.Object) []input.ID {
	// kustomize gives a namespace to every kind that it does not know.
	hasNone := map[string]bool{}
	for _, id := range Inventory(a.Kustomization) {
		hasNone[id.Kind.String()] = id.Namespace == ""
	}
	all := make([]input.ID, len(objects))
	for i, obj := range objects {
		if all[i] = input.IDOf(obj); hasNone[all[i].Kind.String()] {
			all[i].Namespace = ""
		}
	}
	return all
}

// Stale returns the live objects of the inventory that are not among some others, and that Flux would delete.
// Of an object that we may not read, it returns only the name.
func (a *Applier) Stale(ctx context.Context, kept []input.ID) (stale []*kube.Object, err error) {
	stays := make(map[input.ID]bool, len(kept))
	for _, id := range kept {
		stays[id] = true
	}
	type answer struct {
		live *kube.Object
		err  error
	}
	for _, one := range inParallel(slices.DeleteFunc(Inventory(a.Kustomization), func(id input.ID) bool { return stays[id] }), func(id input.ID) answer {
		live, err := a.ifPruned(ctx, id)
		return answer{live, err}
	}) {
		if err = errors.Join(err, one.err); one.live != nil {
			stale = append(stale, one.live)
		}
	}
	return stale, err
}

// owns reports whether an object has the Kustomization's labels, without which Flux does not prune it.
func (a *Applier) owns(live *kube.Object) bool {
	return build.OwnerLabels(a.Kustomization).AsSelector().Matches(labels.Set(live.GetLabels()))
}

// IsNeverUpdated reports whether Flux only creates an object, so that no Kustomization can take it over.
func IsNeverUpdated(live *kube.Object) bool { return ssautils.AnyInMetadata(live, ifNotPresent) }

// ifPruned does not trust another Kustomization's labels, because this one may put its own back at any time before the merge.
func (a *Applier) ifPruned(ctx context.Context, id input.ID) (*kube.Object, error) {
	mapping, err := a.Client.RESTMapper().RESTMapping(id.Kind)
	if meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	name := &kube.Object{}
	name.SetGroupVersionKind(mapping.GroupVersionKind)
	name.SetNamespace(id.Namespace)
	name.SetName(id.Name)
	switch live, err := a.read(ctx, kube.RefTo(name)); {
	case lacksRights(err):
		return name, nil
	case err != nil:
		return nil, fmt.Errorf("reading %s: %w", id, err)
	case live == nil, !a.owns(live) && (a.Kustomization.Spec.Suspend || IsNeverUpdated(live)),
		ssautils.AnyInMetadata(live, ignored), ssautils.AnyInMetadata(live, map[string]string{pruneKey: kustomizev1.DisabledValue}):
		return nil, nil
	default:
		return live, nil
	}
}
