// Package kustomize is the kustomize-controller stand-in. It applies and prunes with Flux's own library, and with that
// controller's settings for skipping objects and for stripping kubectl's fields.
//
// It takes plain manifests from a GitRepository's artifact, and builds, decrypts and impersonates nothing.
// Its health check takes one look.
package kustomize

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"github.com/fluxcd/cli-utils/pkg/object"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	"github.com/fluxcd/pkg/runtime/predicates"
	"github.com/fluxcd/pkg/ssa"
	ssautils "github.com/fluxcd/pkg/ssa/utils"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/helm-remediator/helm-remediator/internal/flux"
)

const (
	manager = "kustomize-controller"
	group   = "kustomize.toolkit.fluxcd.io"
)

// optOuts hide an object from both an apply and a prune.
var optOuts = map[string]string{group + "/reconcile": "disabled", group + "/ssa": "Ignore"}

type reconciler struct {
	client  client.Client
	applier *ssa.ResourceManager
}

// Setup adds the stand-in to mgr. A Kustomization must have its source's name.
func Setup(mgr ctrl.Manager, c client.Client) error {
	r := &reconciler{client.WithFieldOwner(c, manager), ssa.NewResourceManager(c, nil, ssa.Owner{Field: manager, Group: group})}
	changed := predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicates.ReconcileRequestedPredicate{})
	return ctrl.NewControllerManagedBy(mgr).Named("kustomize-controller-stand-in").
		For(&kustomizev1.Kustomization{}, builder.WithPredicates(changed)).
		Watches(&sourcev1.GitRepository{}, &handler.EnqueueRequestForObject{}).
		Complete(r)
}

func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	k := &kustomizev1.Kustomization{}
	if err := r.client.Get(ctx, request.NamespacedName, k); err != nil || k.Spec.Suspend {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	before, next := k.DeepCopy(), k.GetRequeueAfter()
	conditions.MarkReconciling(k, meta.ProgressingReason, "Reconciliation in progress")
	if err := r.client.Status().Patch(ctx, k, client.MergeFrom(before)); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	before = k.DeepCopy()
	if reason, err := r.run(ctx, k); err != nil {
		conditions.MarkFalse(k, meta.ReadyCondition, reason, "%s", err)
		conditions.MarkReconciling(k, meta.ProgressingWithRetryReason, "%s", err)
		if next = k.GetRetryInterval(); reason == meta.DependencyNotReadyReason {
			next = time.Second
		}
	} else {
		conditions.MarkTrue(k, meta.ReadyCondition, meta.ReconciliationSucceededReason, "Applied revision: %s", k.Status.LastAttemptedRevision)
		conditions.Delete(k, meta.ReconcilingCondition)
		k.Status.ObservedGeneration, k.Status.LastAppliedRevision = k.Generation, k.Status.LastAttemptedRevision
	}
	k.Status.LastHandledReconcileAt = k.Annotations[meta.ReconcileRequestAnnotation]
	return ctrl.Result{RequeueAfter: next}, client.IgnoreNotFound(r.client.Status().Patch(ctx, k, client.MergeFrom(before)))
}

// run returns the reason for Ready=False with its error.
func (r *reconciler) run(ctx context.Context, k *kustomizev1.Kustomization) (string, error) {
	for _, ref := range flux.UnitOf(k).DependsOn() {
		if dependency, err := ref.Get(ctx, r.client); err != nil || !dependency.IsReady() {
			return meta.DependencyNotReadyReason, fmt.Errorf("dependency '%s' is not ready", ref.Key())
		}
	}
	objects, err := r.fetch(ctx, k)
	if err != nil {
		return meta.ArtifactFailedReason, err
	}
	r.applier.SetOwnerLabels(objects, k.Name, k.Namespace)
	options := ssa.DefaultApplyOptions()
	options.ExclusionSelector = optOuts
	options.Cleanup.FieldManagers = []ssa.FieldManager{
		{Name: "kubectl", OperationType: metav1.ManagedFieldsOperationApply}, {Name: "kubectl", OperationType: metav1.ManagedFieldsOperationUpdate},
	}
	applied, err := r.applier.ApplyAll(ctx, objects, options)
	if err != nil {
		return meta.ReconciliationFailedReason, err
	}
	if err := r.prune(ctx, k, applied); err != nil {
		return meta.PruneFailedReason, err
	}
	for _, obj := range objects {
		if k.Spec.Wait && !r.isHealthy(ctx, obj) {
			return meta.HealthCheckFailedReason, fmt.Errorf("health check failed: %s", ssautils.FmtUnstructured(obj))
		}
	}
	return "", nil
}

func (r *reconciler) isHealthy(ctx context.Context, obj *unstructured.Unstructured) bool {
	if r.client.Get(ctx, client.ObjectKeyFromObject(obj), obj) != nil {
		return false
	}
	result, err := status.Compute(obj)
	return err == nil && result.Status == status.CurrentStatus || ssautils.AnyInMetadata(obj, optOuts)
}

// fetch reads the artifact's one file, and stores its revision before anything is applied.
func (r *reconciler) fetch(ctx context.Context, k *kustomizev1.Kustomization) ([]*unstructured.Unstructured, error) {
	var source sourcev1.GitRepository
	if err := r.client.Get(ctx, client.ObjectKeyFromObject(k), &source); err != nil || source.Status.Artifact == nil {
		return nil, errors.Join(errors.New("the source has no artifact"), err)
	}
	before := k.DeepCopy()
	k.Status.LastAttemptedRevision = source.Status.Artifact.Revision
	if err := r.client.Status().Patch(ctx, k.DeepCopy(), client.MergeFrom(before)); err != nil {
		return nil, err
	}
	response, err := http.Get(source.Status.Artifact.URL)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	unzipped, err := gzip.NewReader(response.Body)
	if err != nil {
		return nil, err
	}
	archive := tar.NewReader(unzipped)
	if _, err := archive.Next(); err != nil {
		return nil, err
	}
	objects, err := ssautils.ReadObjects(archive)
	for _, obj := range objects {
		obj.SetNamespace(k.Spec.TargetNamespace)
	}
	return objects, err
}

// prune forgets an object that has opted out, as kustomize-controller does.
func (r *reconciler) prune(ctx context.Context, k *kustomizev1.Kustomization, applied *ssa.ChangeSet) error {
	old := k.Status.Inventory
	k.Status.Inventory = &kustomizev1.ResourceInventory{Entries: []kustomizev1.ResourceRef{}}
	for _, entry := range applied.Entries {
		k.Status.Inventory.Entries = append(k.Status.Inventory.Entries, kustomizev1.ResourceRef{ID: entry.ObjMetadata.String(), Version: entry.GroupVersion})
	}
	if old == nil || !k.Spec.Prune {
		return nil
	}
	var stale []*unstructured.Unstructured
	for _, entry := range old.Entries {
		id, err := object.ParseObjMetadata(entry.ID)
		if err == nil && !slices.Contains(k.Status.Inventory.Entries, entry) {
			obj := &unstructured.Unstructured{}
			obj.SetGroupVersionKind(id.GroupKind.WithVersion(entry.Version))
			obj.SetNamespace(id.Namespace)
			obj.SetName(id.Name)
			stale = append(stale, obj)
		}
	}
	_, err := r.applier.DeleteAll(ctx, stale, ssa.DeleteOptions{
		PropagationPolicy: metav1.DeletePropagationBackground, Inclusions: r.applier.GetOwnerLabels(k.Name, k.Namespace), Exclusions: optOuts,
	})
	return err
}
