// Package kustomize is the kustomize-controller stand-in. It builds, applies and prunes with Flux's own libraries, and with
// that controller's settings for skipping objects and for stripping kubectl's fields.
//
// Its only source is a GitRepository, and it decrypts and impersonates nothing. Its health check takes one look.
package kustomize

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/fluxcd/cli-utils/pkg/kstatus/polling"
	"github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"github.com/fluxcd/cli-utils/pkg/object"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	"github.com/fluxcd/pkg/runtime/predicates"
	"github.com/fluxcd/pkg/ssa"
	"github.com/fluxcd/pkg/ssa/normalize"
	ssautils "github.com/fluxcd/pkg/ssa/utils"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/opencontainers/go-digest"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

const (
	manager = "kustomize-controller"
	group   = "kustomize.toolkit.fluxcd.io"
)

// optOuts hide an object from both an apply and a prune.
var optOuts = map[string]string{group + "/reconcile": "disabled", group + "/ssa": "Ignore"}

type reconciler struct {
	client  client.Client
	cache   client.Reader
	applier *ssa.ResourceManager
	builds  sync.Map
}

// Setup adds the stand-in to mgr.
func Setup(mgr ctrl.Manager, c client.Client) error {
	r := &reconciler{
		client: client.WithFieldOwner(c, manager), cache: mgr.GetClient(),
		applier: ssa.NewResourceManager(c, polling.NewStatusPoller(c, c.RESTMapper(), polling.Options{}), ssa.Owner{Field: manager, Group: group}),
	}
	changed := predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicates.ReconcileRequestedPredicate{})
	return ctrl.NewControllerManagedBy(mgr).Named("kustomize-controller-stand-in").
		For(&kustomizev1.Kustomization{}, builder.WithPredicates(changed)).
		Watches(&sourcev1.GitRepository{}, handler.EnqueueRequestsFromMapFunc(r.usersOf)).
		Complete(r)
}

func sourceOf(k *kustomizev1.Kustomization) client.ObjectKey {
	return client.ObjectKey{Namespace: cmp.Or(k.Spec.SourceRef.Namespace, k.Namespace), Name: k.Spec.SourceRef.Name}
}

func (r *reconciler) usersOf(ctx context.Context, source client.Object) (requests []ctrl.Request) {
	var list kustomizev1.KustomizationList
	if err := r.cache.List(ctx, &list); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "listing Kustomizations")
	}
	for _, k := range list.Items {
		if sourceOf(&k) == client.ObjectKeyFromObject(source) {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&k)})
		}
	}
	return requests
}

func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	k := &kustomizev1.Kustomization{}
	if err := r.client.Get(ctx, request.NamespacedName, k); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if k.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(r.finalize(ctx, k))
	}
	if err := r.editFinalizers(ctx, k, controllerutil.AddFinalizer); err != nil || k.Spec.Suspend {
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
	var source sourcev1.GitRepository
	if err := r.client.Get(ctx, sourceOf(k), &source); err != nil || source.Status.Artifact == nil {
		return meta.ArtifactFailedReason, errors.Join(errors.New("the source has no artifact"), err)
	}
	revision := source.Status.Artifact.Revision
	for _, ref := range k.Spec.DependsOn {
		key, other := client.ObjectKey{Namespace: cmp.Or(ref.Namespace, k.Namespace), Name: ref.Name}, &kustomizev1.Kustomization{}
		if r.client.Get(ctx, key, other) != nil || !conditions.IsTrue(other, meta.ReadyCondition) || other.Status.ObservedGeneration != other.Generation ||
			sourceOf(other) == sourceOf(k) && other.Status.LastAppliedRevision != revision {
			return meta.DependencyNotReadyReason, fmt.Errorf("dependency '%s' is not ready", key)
		}
	}
	// The revision is stored before anything is applied.
	before := k.DeepCopy()
	k.Status.LastAttemptedRevision = revision
	if err := r.client.Status().Patch(ctx, k.DeepCopy(), client.MergeFrom(before)); err != nil {
		return meta.ReconciliationFailedReason, err
	}
	start := time.Now()
	manifests, err := r.build(ctx, k, source.Status.Artifact)
	if err != nil {
		return meta.BuildFailedReason, err
	}
	reason, err := r.apply(ctx, k, manifests)
	k.Status.History.Upsert(digest.FromBytes(manifests).String(), time.Now(), time.Since(start),
		cmp.Or(reason, meta.ReconciliationSucceededReason), map[string]string{"revision": revision})
	return reason, err
}

func (r *reconciler) apply(ctx context.Context, k *kustomizev1.Kustomization, manifests []byte) (string, error) {
	objects, err := ssautils.ReadObjects(bytes.NewReader(manifests))
	if err := errors.Join(err, normalize.UnstructuredList(objects)); err != nil {
		return meta.BuildFailedReason, err
	}
	r.applier.SetOwnerLabels(objects, k.Name, k.Namespace)
	if common := k.Spec.CommonMetadata; common != nil {
		ssautils.SetCommonMetadata(objects, common.Labels, common.Annotations)
	}
	options := ssa.DefaultApplyOptions()
	options.ExclusionSelector, options.Force = optOuts, k.Spec.Force
	options.Cleanup.FieldManagers = []ssa.FieldManager{
		{Name: "kubectl", OperationType: metav1.ManagedFieldsOperationApply}, {Name: "kubectl", OperationType: metav1.ManagedFieldsOperationUpdate},
	}
	applied, err := r.applier.ApplyAllStaged(ctx, objects, options)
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
	return r.deleteAll(ctx, k, slices.DeleteFunc(slices.Clone(old.Entries), func(entry kustomizev1.ResourceRef) bool {
		return slices.ContainsFunc(k.Status.Inventory.Entries, func(kept kustomizev1.ResourceRef) bool { return kept.ID == entry.ID })
	}))
}

func (r *reconciler) finalize(ctx context.Context, k *kustomizev1.Kustomization) error {
	policy := k.GetDeletionPolicy()
	orphans := policy == kustomizev1.DeletionPolicyOrphan || policy == kustomizev1.DeletionPolicyMirrorPrune && !k.Spec.Prune
	if !orphans && !k.Spec.Suspend && k.Status.Inventory != nil {
		if err := r.deleteAll(ctx, k, k.Status.Inventory.Entries); err != nil {
			return err
		}
	}
	return r.editFinalizers(ctx, k, controllerutil.RemoveFinalizer)
}

func (r *reconciler) editFinalizers(ctx context.Context, k *kustomizev1.Kustomization, edit func(client.Object, string) bool) error {
	if before := k.DeepCopy(); edit(k, kustomizev1.KustomizationFinalizer) {
		return r.client.Patch(ctx, k, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	}
	return nil
}

// deleteAll spares an object that has opted out, or that another Kustomization has taken over.
func (r *reconciler) deleteAll(ctx context.Context, k *kustomizev1.Kustomization, entries []kustomizev1.ResourceRef) error {
	var stale []*unstructured.Unstructured
	for _, entry := range entries {
		id, err := object.ParseObjMetadata(entry.ID)
		if err != nil {
			return err
		}
		obj := &unstructured.Unstructured{}
		obj.SetGroupVersionKind(id.GroupKind.WithVersion(entry.Version))
		obj.SetNamespace(id.Namespace)
		obj.SetName(id.Name)
		stale = append(stale, obj)
	}
	_, err := r.applier.DeleteAll(ctx, stale, ssa.DeleteOptions{
		PropagationPolicy: metav1.DeletePropagationBackground, Inclusions: r.applier.GetOwnerLabels(k.Name, k.Namespace),
		Exclusions: labels.Merge(optOuts, labels.Set{group + "/prune": "disabled"}),
	})
	return err
}
