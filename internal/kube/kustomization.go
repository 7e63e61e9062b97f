package kube

import (
	"context"
	"slices"
	"strings"

	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// kustomize-controller puts these labels on the objects that it applies. It skips a live object whose apply policy is Ignore.
const (
	KustomizationNameLabel      = "kustomize.toolkit.fluxcd.io/name"
	KustomizationNamespaceLabel = "kustomize.toolkit.fluxcd.io/namespace"
	ApplyPolicyAnnotation       = "kustomize.toolkit.fluxcd.io/ssa"
	ApplyIgnore                 = "Ignore"
)

// IsReapplied reports whether a Kustomization writes an object again at each of its reconciles.
func IsReapplied(obj metav1.Object) bool {
	policy := obj.GetAnnotations()[ApplyPolicyAnnotation]
	return obj.GetLabels()[KustomizationNameLabel] != "" && !strings.EqualFold(policy, ApplyIgnore) && !strings.EqualFold(policy, "IfNotPresent")
}

// kustomizationOf returns the Kustomization that applies an object, or nil if that cannot be read.
func kustomizationOf(ctx context.Context, c client.Reader, obj metav1.Object) *kustomizev1.Kustomization {
	k, labels := &kustomizev1.Kustomization{}, obj.GetLabels()
	if c.Get(ctx, client.ObjectKey{Namespace: labels[KustomizationNamespaceLabel], Name: labels[KustomizationNameLabel]}, k) != nil {
		return nil
	}
	return k
}

// IsApplying reports whether a Kustomization is in a reconcile that has not got to its health checks.
func IsApplying(k *kustomizev1.Kustomization) bool {
	return conditions.HasAnyReason(k, meta.ReconcilingCondition, meta.ProgressingReason) && !conditions.HasAnyReason(k, meta.HealthyCondition, meta.ProgressingReason)
}

// MayBeApplying reports whether an object's Kustomization is in a reconcile that may still write the object, even if the object has just
// got the apply policy Ignore.
func MayBeApplying(ctx context.Context, c client.Reader, obj metav1.Object) bool {
	k := kustomizationOf(ctx, c, obj)
	return k != nil && IsApplying(k)
}

// IsOutOfInventory reports whether an object's Kustomization no longer lists it.
// An object with the apply policy Ignore leaves the inventory without being pruned.
func IsOutOfInventory(ctx context.Context, c client.Reader, obj *Object) bool {
	k, kind := kustomizationOf(ctx, c, obj), obj.GroupVersionKind()
	id := strings.Join([]string{obj.GetNamespace(), obj.GetName(), kind.Group, kind.Kind}, "_")
	return k != nil && k.Spec.KubeConfig == nil && k.Status.Inventory != nil &&
		!slices.ContainsFunc(k.Status.Inventory.Entries, func(entry kustomizev1.ResourceRef) bool { return entry.ID == id })
}
