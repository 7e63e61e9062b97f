// Package standin is the helm-controller stand-in. It drives the real Helm 3 and Helm 4 programs
// and writes a HelmRelease's status as helm-controller does.
//
// It takes charts only from HelmCharts, by chartRef or by spec.chart. It has no drift detection, Helm tests,
// post-renderers, inventory, or handling of a changed chart name.
//
// It reads valuesFrom's ConfigMaps and Secrets in each pass, and does not watch them. It refuses a targetPath.
package standin

import (
	"context"
	"errors"
	"sync"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/predicates"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// Label chooses the Helm program for a HelmRelease. The default is Helm4.
const Label = "e2e.helm-remediator.dev/helm"

// The values of Label.
const (
	Helm3  = "helm3"
	Helm4  = "helm4"
	Ignore = "none" // the release is left alone, and the test writes its status
)

const fieldManager = "helm-controller"

var (
	errRetry   = errors.New("retrying")
	errWaiting = errors.New("waiting")
)

type reconciler struct {
	client  client.Client
	live    client.Reader
	config  *rest.Config
	plugins string
	running sync.Map // a HelmRelease's UID to the cancellation of its pass
}

// Setup adds the stand-in to mgr. It keeps its files in dir, and needs helm3, helm4 and kubectl on PATH.
func Setup(mgr ctrl.Manager, dir string) error {
	if err := installLabeller(dir); err != nil {
		return err
	}
	r := &reconciler{
		client:  client.WithFieldOwner(mgr.GetClient(), fieldManager),
		live:    mgr.GetAPIReader(),
		config:  mgr.GetConfig(),
		plugins: dir,
	}
	served := predicate.NewPredicateFuncs(func(o client.Object) bool { return o.GetLabels()[Label] != Ignore })
	changed := predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicates.ReconcileRequestedPredicate{})
	return ctrl.NewControllerManagedBy(mgr).Named("helm-controller-stand-in").
		For(&helmv2.HelmRelease{}, builder.WithPredicates(served, changed, predicate.Funcs{DeleteFunc: r.abandon})).
		Watches(&sourcev1.HelmChart{}, handler.EnqueueRequestsFromMapFunc(r.usersOf)).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 32,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](100*time.Millisecond, 10*time.Second),
		}).
		Complete(r)
}

// abandon ends the Helm run of a release that a test's cleanup removed.
func (r *reconciler) abandon(e event.DeleteEvent) bool {
	if cancel, ok := r.running.Load(e.Object.GetUID()); ok {
		cancel.(context.CancelFunc)()
	}
	return false
}

func (r *reconciler) usersOf(ctx context.Context, chart client.Object) []ctrl.Request {
	var list helmv2.HelmReleaseList
	if err := r.client.List(ctx, &list); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "listing HelmReleases")
	}
	var requests []ctrl.Request
	for i := range list.Items {
		if hr := &list.Items[i]; hr.Labels[Label] != Ignore && chartKey(hr) == client.ObjectKeyFromObject(chart) {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(hr)})
		}
	}
	return requests
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	hr := &helmv2.HelmRelease{}
	if err := r.live.Get(ctx, req.NamespacedName, hr); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r.running.Store(hr.UID, cancel)
	defer r.running.Delete(hr.UID)

	p := &pass{reconciler: r, hr: hr, saved: hr.DeepCopy()}
	if hr.DeletionTimestamp != nil {
		return ctrl.Result{}, p.finalize(ctx)
	}
	if err := p.editFinalizers(ctx, controllerutil.AddFinalizer); err != nil {
		return ctrl.Result{}, err
	}

	var next time.Duration
	var err error
	if !hr.Spec.Suspend {
		next, err = p.run(ctx)
	}
	if token, ok := meta.ReconcileAnnotationValue(hr.Annotations); ok {
		hr.Status.SetLastHandledReconcileRequest(token)
	}
	if err == nil {
		hr.Status.ObservedGeneration = hr.Generation
	} else if errors.Is(err, errWaiting) {
		next, err = time.Second, nil
	}
	if err = errors.Join(err, p.save(ctx)); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: next}, nil
}
