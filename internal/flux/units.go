package flux

import (
	"cmp"
	"context"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// UnitRef names a unit, which is a HelmRelease or a Kustomization. Either kind can apply other units, and wait for them.
type UnitRef struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (r UnitRef) String() string { return r.Kind + " " + r.Key().String() }

// Key returns the unit's namespace and name.
func (r UnitRef) Key() client.ObjectKey {
	return client.ObjectKey{Namespace: r.Namespace, Name: r.Name}
}

// UnitObject is a HelmRelease or a Kustomization.
type UnitObject = conditions.Setter

// Unit is a HelmRelease or a Kustomization as it was read. Object is nil if it does not exist, or may not be read.
type Unit struct {
	UnitRef
	Object UnitObject
}

// UnitOf wraps a HelmRelease or a Kustomization in a Unit.
func UnitOf(obj UnitObject) Unit {
	kind := helmv2.HelmReleaseKind
	if _, ok := obj.(*kustomizev1.Kustomization); ok {
		kind = kustomizev1.KustomizationKind
	}
	return Unit{UnitRef{kind, obj.GetNamespace(), obj.GetName()}, obj}
}

// Get reads the unit. An invalid reference counts as not found, since it may come from a label or an error message.
func (r UnitRef) Get(ctx context.Context, c client.Reader) (Unit, error) {
	obj := map[string]UnitObject{helmv2.HelmReleaseKind: &helmv2.HelmRelease{}, kustomizev1.KustomizationKind: &kustomizev1.Kustomization{}}[r.Kind]
	if obj == nil || len(validation.IsDNS1123Label(r.Namespace))+len(validation.IsDNS1123Subdomain(r.Name)) > 0 {
		return Unit{UnitRef: r}, nil
	}
	err := c.Get(ctx, r.Key(), obj)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || apimeta.IsNoMatchError(err) {
		return Unit{UnitRef: r}, nil
	} else if err != nil {
		return Unit{UnitRef: r}, err
	}
	return Unit{r, obj}, nil
}

// IsReady reports whether the unit's latest spec is Ready.
func (u Unit) IsReady() bool {
	switch obj := u.Object.(type) {
	case *helmv2.HelmRelease:
		return IsReady(obj)
	case *kustomizev1.Kustomization:
		return conditions.IsReady(obj) && obj.Status.ObservedGeneration == obj.Generation
	}
	return false
}

// DependsOn returns the units in spec.dependsOn.
func (u Unit) DependsOn() (refs []UnitRef) {
	add := func(namespace, name string) {
		refs = append(refs, UnitRef{u.Kind, cmp.Or(namespace, u.Namespace), name})
	}
	switch obj := u.Object.(type) {
	case *helmv2.HelmRelease:
		for _, dependency := range obj.Spec.DependsOn {
			add(dependency.Namespace, dependency.Name)
		}
	case *kustomizev1.Kustomization:
		for _, dependency := range obj.Spec.DependsOn {
			add(dependency.Namespace, dependency.Name)
		}
	}
	return refs
}

// WrittenBy returns the unit that has applied this one, according to this one's labels. The Name is empty if there is none.
func (u Unit) WrittenBy() UnitRef {
	labels := u.Object.GetLabels()
	if name := labels[kube.KustomizationNameLabel]; name != "" {
		return UnitRef{kustomizev1.KustomizationKind, labels[kube.KustomizationNamespaceLabel], name}
	}
	return UnitRef{helmv2.HelmReleaseKind, labels[kube.NamespaceLabel], labels[kube.NameLabel]}
}

// Writer reads the unit that has applied this one. Anybody can set a label, so a Kustomization counts only if its
// inventory lists this unit.
func (u Unit) Writer(ctx context.Context, c client.Reader) (Unit, error) {
	writer, err := u.WrittenBy().Get(ctx, c)
	if writer.UnitRef == u.UnitRef || writer.Kind == kustomizev1.KustomizationKind && !writer.Lists(u.UnitRef) {
		writer.Object = nil
	}
	return writer, err
}

// Lists reports whether the unit is a Kustomization that applies to this cluster and has the other in its inventory.
func (u Unit) Lists(other UnitRef) bool {
	k, ok := u.Object.(*kustomizev1.Kustomization)
	return ok && k.Spec.KubeConfig == nil && k.Status.Inventory != nil && slices.ContainsFunc(k.Status.Inventory.Entries, func(entry kustomizev1.ResourceRef) bool {
		return strings.HasPrefix(entry.ID, other.Namespace+"_"+other.Name+"_") && strings.HasSuffix(entry.ID, ".toolkit.fluxcd.io_"+other.Kind)
	})
}

// maxAncestors limits how many levels of writers Ancestors reads.
const maxAncestors = 8

// Ancestors returns the unit's writer, that one's writer, and so on.
func (u Unit) Ancestors(ctx context.Context, c client.Reader) (all []Unit, err error) {
	for seen := []UnitRef{u.UnitRef}; len(all) < maxAncestors; seen = append(seen, u.UnitRef) {
		if u, err = u.Writer(ctx, c); u.Object == nil || slices.Contains(seen, u.UnitRef) {
			break
		}
		all = append(all, u)
	}
	return all, err
}

// Waiters maps each unit to the units that are not Ready and wait for it, because they depend on it or have applied it.
type Waiters map[UnitRef][]UnitRef

// WaitersAmong works out which of the given units wait for which. It reads no others.
func WaitersAmong(units []Unit) Waiters {
	w, ready := Waiters{}, map[UnitRef]bool{}
	for _, u := range units {
		ready[u.UnitRef] = u.IsReady()
	}
	for _, u := range units {
		if u.IsReady() {
			continue
		}
		for _, dependency := range u.DependsOn() {
			w[dependency] = append(w[dependency], u.UnitRef)
		}
		if isReady, known := ready[u.WrittenBy()]; known && !isReady {
			w[u.UnitRef] = append(w[u.UnitRef], u.WrittenBy())
		}
	}
	return w
}

// On returns the units that wait for a unit, directly or through others, with the nearest first.
func (w Waiters) On(ref UnitRef) []UnitRef {
	all, seen := []UnitRef{ref}, map[UnitRef]bool{ref: true}
	for i := 0; i < len(all); i++ {
		for _, waiter := range w[all[i]] {
			if !seen[waiter] {
				all, seen[waiter] = append(all, waiter), true
			}
		}
	}
	return all[1:]
}

// RequestReconcile asks Flux to reconcile the unit now.
func (u Unit) RequestReconcile(ctx context.Context, c client.Client, token string) error {
	return kube.Patch(ctx, c, u.Object, func() {
		u.Object.SetAnnotations(labels.Merge(u.Object.GetAnnotations(), labels.Set{meta.ReconcileRequestAnnotation: token}))
	})
}
