// Package source is the source-controller stand-in. It fetches GitRepositories with the git program, reads the indexes of
// HelmRepositories over HTTP, and builds HelmCharts from both.
//
// It follows a branch or a tag, and sends no credentials. It fetches again only if the spec changes, or on a reconcile request.
package source

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	"github.com/fluxcd/pkg/runtime/predicates"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

type reconciler struct {
	client.Client
	dir, url string
}

// Setup adds the stand-in to mgr. It keeps the artifacts in dir, which the caller serves at url.
func Setup(mgr ctrl.Manager, live client.Client, dir, url string) error {
	r := &reconciler{client.WithFieldOwner(live, "source-controller"), dir, url}
	changed := builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicates.ReconcileRequestedPredicate{}))
	users := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, source client.Object) []ctrl.Request {
		return chartsOf(ctx, mgr.GetClient(), source)
	})
	return errors.Join(
		ctrl.NewControllerManagedBy(mgr).For(&sourcev1.GitRepository{}, changed).Complete(reconcile.AsReconciler(live, step[*sourcev1.GitRepository](r.git))),
		ctrl.NewControllerManagedBy(mgr).For(&sourcev1.HelmRepository{}, changed).Complete(reconcile.AsReconciler(live, step[*sourcev1.HelmRepository](r.index))),
		ctrl.NewControllerManagedBy(mgr).For(&sourcev1.HelmChart{}, changed).Watches(&sourcev1.GitRepository{}, users).Watches(&sourcev1.HelmRepository{}, users).
			Complete(reconcile.AsReconciler(live, step[*sourcev1.HelmChart](r.chart))),
	)
}

type step[T client.Object] func(context.Context, T) error

func (s step[T]) Reconcile(ctx context.Context, obj T) (ctrl.Result, error) {
	return ctrl.Result{}, client.IgnoreNotFound(s(ctx, obj))
}

func chartsOf(ctx context.Context, c client.Reader, source client.Object) (requests []ctrl.Request) {
	var charts sourcev1.HelmChartList
	if err := c.List(ctx, &charts, client.InNamespace(source.GetNamespace())); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "listing HelmCharts")
	}
	for _, chart := range charts.Items {
		if chart.Spec.SourceRef.Name == source.GetName() {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&chart)})
		}
	}
	return requests
}

// update runs fetch, which changes obj's status, and records how that has ended. A failure leaves the last artifact in place.
func (r *reconciler) update(ctx context.Context, obj conditions.Setter, handled *meta.ReconcileRequestStatus, observed *int64, fetch func() error) error {
	before := obj.DeepCopyObject().(client.Object)
	if err := fetch(); err != nil {
		conditions.MarkFalse(obj, meta.ReadyCondition, meta.FailedReason, "%s", err)
	} else {
		conditions.MarkTrue(obj, meta.ReadyCondition, meta.SucceededReason, "stored artifact")
		*observed = obj.GetGeneration()
	}
	handled.LastHandledReconcileAt = obj.GetAnnotations()[meta.ReconcileRequestAnnotation]
	return r.Status().Patch(ctx, obj, client.MergeFrom(before))
}

// store replaces an artifact, unless that has this content and revision already.
func (r *reconciler) store(artifact **meta.Artifact, revision, suffix string, content []byte) error {
	digest := fmt.Sprintf("%x", sha256.Sum256(content))
	if old := *artifact; old != nil && old.Revision == revision && old.Digest == "sha256:"+digest {
		return nil
	}
	// Another source may have the same content, and a reader of it.
	partial, err := os.CreateTemp(r.dir, "partial")
	if err != nil {
		return err
	}
	_, err = partial.Write(content)
	if err := errors.Join(err, partial.Close(), os.Rename(partial.Name(), filepath.Join(r.dir, digest+suffix))); err != nil {
		return err
	}
	*artifact = &meta.Artifact{Path: digest + suffix, URL: r.url + "/" + digest + suffix, Revision: revision, Digest: "sha256:" + digest, LastUpdateTime: metav1.Now()}
	return nil
}
