// Package controller takes each HelmRelease's plans through their stages. It proposes a plan, starts it once it is
// admitted, holds the release, repairs it, has Flux retry, verifies the outcome, and tidies up. Each stage has a file.
package controller

import (
	"context"
	"fmt"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	fluxcontroller "github.com/fluxcd/pkg/runtime/controller"
	"github.com/fluxcd/pkg/runtime/probes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	runnable "sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/cache"
	"github.com/helm-remediator/helm-remediator/controller/internal/metrics"
)

// Run runs the controller until ctx ends.
func Run(ctx context.Context, config *rest.Config, options Options) error {
	config = rest.CopyConfig(config)
	config.UserAgent = v1alpha1.Component
	selector, err := fluxcontroller.GetWatchSelector(options.Watch)
	if err != nil {
		return fmt.Errorf("--watch-label-selector: %w", err)
	}
	manager, err := ctrl.NewManager(config, options.manager(selector))
	if err != nil {
		return fmt.Errorf("starting (are the HelmRelease and Remediation CRDs installed?): %w", err)
	}
	probes.SetupChecks(manager, options.Logger)

	r, err := newReconciler(ctx, config, options, selector, manager.GetCache(), manager.GetRESTMapper())
	if err != nil {
		return err
	}
	metrics.SetInfo(options.Version, options.Watch.LabelSelector)
	defer metrics.Register(r.cache, &r.concerns)()
	if err := cache.AddIndexes(ctx, manager.GetFieldIndexer()); err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(manager).
		Named(v1alpha1.Component).
		For(&helmv2.HelmRelease{}).
		Watches(&helmv2.HelmRelease{}, handler.Funcs{UpdateFunc: putAskedFirst}).
		Watches(&v1alpha1.Remediation{}, handler.EnqueueRequestsFromMapFunc(releaseOf)).
		Watches(&v1alpha1.Remediation{}, handler.Funcs{CreateFunc: putRunningFirst, UpdateFunc: putAbortFirst}).
		WatchesRawSource(source.Func(func(_ context.Context, q queue) error {
			r.queue = q
			return nil
		})).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: options.Concurrent, SkipNameValidation: new(true),
			RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](20*time.Millisecond, time.Minute),
		}).
		Complete(r)
	if err != nil {
		return err
	}
	if !selector.Empty() {
		// Asking for the informer now makes sure that it has synced before Adopt runs.
		if _, err := manager.GetCache().GetInformer(ctx, &helmv2.HelmRelease{}); err != nil {
			return err
		}
		if err := manager.Add(runnable.RunnableFunc(r.shard.Adopt)); err != nil {
			return err
		}
	}
	return manager.Start(ctx)
}
