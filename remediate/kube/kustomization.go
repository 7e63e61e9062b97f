package kube

import (
	"context"
	"strings"

	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// What kustomize-controller puts on the objects that it applies, and how a live one is hidden from it.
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

// MayBeApplying reports whether an object's Kustomization is in a reconcile that has not got to its health checks.
// That may have read the object before it was hidden, and would then still write it. One that cannot be read is not.
func MayBeApplying(ctx context.Context, c client.Reader, obj metav1.Object) bool {
	k, labels := &kustomizev1.Kustomization{}, obj.GetLabels()
	return c.Get(ctx, client.ObjectKey{Namespace: labels[KustomizationNamespaceLabel], Name: labels[KustomizationNameLabel]}, k) == nil &&
		conditions.HasAnyReason(k, meta.ReconcilingCondition, meta.ProgressingReason) && !conditions.HasAnyReason(k, meta.HealthyCondition, meta.ProgressingReason)
}
