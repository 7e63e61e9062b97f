// Package controller notices a failed HelmRelease, gets consent, holds the release
// while package remediate repairs it, and has Flux retry.
package controller

import (
	"context"
	"fmt"
	"maps"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	fluxcontroller "github.com/fluxcd/pkg/runtime/controller"
	"github.com/fluxcd/pkg/runtime/leaderelection"
	"github.com/fluxcd/pkg/runtime/pprof"
	"github.com/fluxcd/pkg/runtime/probes"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	runnable "sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Options are the controller's settings.
type Options struct {
	Settings
	MetricsAddr, HealthAddr, EventsAddr string
	// Pprof serves profiles beside the metrics.
	Pprof bool
	// Paused lets running plans finish, and starts no other.
	Paused bool
	// Version is the program's.
	Version string
	// Namespace is where the controller runs.
	Namespace      string
	Watch          fluxcontroller.WatchOptions
	LeaderElection leaderelection.Options
	Concurrent     int
	// ConcurrentMigrations bounds the plans that move data at one time.
	ConcurrentMigrations int
	Limits               step.Limits
	// Retention is how long a finished Remediation is kept.
	Retention time.Duration
	Logger    logr.Logger
	// Clock is the real one unless it is set.
	Clock clock.PassiveClock
}

// Scheme knows every type that the controller reads.
var Scheme = func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(helmv2.AddToScheme(scheme))
	utilruntime.Must(kustomizev1.AddToScheme(scheme))
	utilruntime.Must(sourcev1.AddToScheme(scheme))
	utilruntime.Must(v1alpha1.AddToScheme(scheme))
	return scheme
}()

// releaseIndex finds a release's Remediations in the cache.
const releaseIndex = "release"

// Run runs the controller until ctx ends.
func Run(ctx context.Context, config *rest.Config, options Options) error {
	config = rest.CopyConfig(config)
	config.UserAgent = v1alpha1.Component
	selector, err := fluxcontroller.GetWatchSelector(options.Watch)
	if err != nil {
		return fmt.Errorf("--watch-label-selector: %w", err)
	}
	managerOptions := options.manager()
	managerOptions.Cache.ByObject = map[client.Object]cache.ByObject{
		&helmv2.HelmRelease{}:   {Label: selector, Transform: stripRelease},
		&v1alpha1.Remediation{}: {Label: selector, Transform: stripRemediation},
	}
	managerOptions.Cache.NewInformer = newInformer
	manager, err := ctrl.NewManager(config, managerOptions)
	if err != nil {
		return fmt.Errorf("starting (are the HelmRelease and Remediation CRDs installed?): %w", err)
	}
	probes.SetupChecks(manager, options.Logger)

	r, err := newReconciler(ctx, config, options, selector, manager.GetCache(), manager.GetRESTMapper())
	if err != nil {
		return err
	}
	info.WithLabelValues(options.Version, options.Watch.LabelSelector).Set(1)
	defer registerMetrics(r.cache, &r.concerns)()
	if err := manager.GetFieldIndexer().IndexField(ctx, &v1alpha1.Remediation{}, releaseIndex, func(obj client.Object) []string {
		return []string{obj.GetLabels()[v1alpha1.ReleaseLabel]}
	}); err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(manager).
		Named(v1alpha1.Component).
		For(&helmv2.HelmRelease{}).
		Watches(&helmv2.HelmRelease{}, handler.Funcs{UpdateFunc: putAskedFirst}).
		Watches(&v1alpha1.Remediation{}, handler.EnqueueRequestsFromMapFunc(releaseOf)).
		Watches(&v1alpha1.Remediation{}, handler.Funcs{CreateFunc: putRunningFirst}).
		WatchesRawSource(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			r.queue = queue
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
		// Asked for now, the informer has synced before adopt runs.
		if _, err := manager.GetCache().GetInformer(ctx, &helmv2.HelmRelease{}); err != nil {
			return err
		}
		if err := manager.Add(runnable.RunnableFunc(r.adopt)); err != nil {
			return err
		}
	}
	return manager.Start(ctx)
}

// putAskedFirst keeps an approval from waiting behind a fleet's failures. The cache has only our own annotations.
func putAskedFirst(_ context.Context, e event.UpdateEvent, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) {
	if queue, ok := queue.(priorityqueue.PriorityQueue[reconcile.Request]); ok && !maps.Equal(e.ObjectOld.GetAnnotations(), e.ObjectNew.GetAnnotations()) {
		queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(asked)}, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(e.ObjectNew)})
	}
}

// putRunningFirst does so, after a restart, for the plans that may have stopped an application.
func putRunningFirst(ctx context.Context, e event.CreateEvent, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) {
	if queue, ok := queue.(priorityqueue.PriorityQueue[reconcile.Request]); ok && e.Object.(*v1alpha1.Remediation).Status.Phase == v1alpha1.PhaseRunning {
		queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(urgent)}, releaseOf(ctx, e.Object)...)
	}
}

// electionID names the Lease of the leader. Each shard has its own.
func (o Options) electionID() string {
	id := v1alpha1.Component + "-leader-election"
	if o.Watch.LabelSelector != "" {
		return leaderelection.GenerateID(id, o.Watch.LabelSelector)
	}
	return id
}

func (o Options) manager() ctrl.Options {
	options := ctrl.Options{
		Scheme: Scheme, Logger: o.Logger, HealthProbeBindAddress: o.HealthAddr,
		Metrics:        metricsserver.Options{BindAddress: o.MetricsAddr},
		LeaderElection: o.LeaderElection.Enable, LeaderElectionID: o.electionID(), LeaderElectionNamespace: o.Namespace,
		LeaderElectionReleaseOnCancel: o.LeaderElection.ReleaseOnCancel, LeaseDuration: &o.LeaderElection.LeaseDuration,
		RenewDeadline: &o.LeaderElection.RenewDeadline, RetryPeriod: &o.LeaderElection.RetryPeriod,
	}
	if o.Pprof {
		options.Metrics.ExtraHandlers = pprof.GetHandlers()
	}
	options.Cache.ReaderFailOnMissingInformer = true
	if !o.Watch.AllNamespaces {
		options.Cache.DefaultNamespaces = map[string]cache.Config{o.Namespace: {}}
	}
	return options
}

func releaseOf(_ context.Context, obj client.Object) []reconcile.Request {
	name := obj.GetLabels()[v1alpha1.ReleaseLabel]
	if name == "" {
		return nil
	}
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: obj.GetNamespace(), Name: name}}}
}
