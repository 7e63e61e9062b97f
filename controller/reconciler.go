package controller

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/runtime/conditions"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/admission"
	"github.com/helm-remediator/helm-remediator/controller/internal/cache"
	"github.com/helm-remediator/helm-remediator/controller/internal/cluster"
	"github.com/helm-remediator/helm-remediator/controller/internal/metrics"
	"github.com/helm-remediator/helm-remediator/controller/internal/ownership"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
)

// floodRecheck is how soon a diagnosis that was put off is tried again.
const floodRecheck = 2 * time.Second

// reconciler takes one HelmRelease at a time, with all of its Remediations. It holds what all releases share.
type reconciler struct {
	Options
	cache     client.Reader
	queue     queue
	shard     ownership.Shard
	connector *cluster.Connector
	recorder  *record.Recorder
	slots     admission.Slots
	stops     admission.Stops
	concerns  metrics.Concerns
	// memories holds a *memory for each release that needs anything.
	memories sync.Map
}

// newReconciler leaves the queue to be set.
func newReconciler(ctx context.Context, config *rest.Config, options Options, selector labels.Selector, cache client.Reader,
	mapper apimeta.RESTMapper) (*reconciler, error) {
	if options.Clock == nil {
		options.Clock = clock.RealClock{}
	}
	home, err := access.NewHome(config, mapper, options.Clock)
	if err != nil {
		return nil, err
	}
	r := &reconciler{
		Options: options, cache: cache,
		shard: ownership.Shard{Selector: selector, Namespace: options.watched(), Client: home.Client, Cache: cache},
	}
	r.connector = &cluster.Connector{Home: home, Concerns: &r.concerns, Life: ctx, Wake: r.wake}
	r.recorder, err = record.NewRecorder(ctx, home.Client, options.EventsAddr, options.Logger)
	return r, err
}

func (r *reconciler) wake(key client.ObjectKey) {
	enqueue(r.queue, urgent, reconcile.Request{NamespacedName: key})
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	p := &pass.Pass{Key: request.NamespacedName, Client: r.connector.Home.Client, Clock: r.Clock, DiagnoseOnly: r.DiagnoseOnly}
	m, err := r.triage(ctx, p)
	if m == nil {
		return reconcile.Result{RequeueAfter: p.Next()}, err
	}
	s := r.stagesFor(p, m)
	ctx = ctrl.LoggerInto(ctx, mask.Logger(ctrl.LoggerFrom(ctx), m.cluster.Mask))
	m.roster.doubted = m.roster.doubted || r.shard.MayMissOthers()
	ours, err := r.read(ctx, s, &m.roster)
	if ours {
		err = s.run(ctx)
	}
	s.admission.EndPass()

	result := reconcile.Result{Priority: new(0)}
	switch {
	case errors.Is(err, cluster.ErrConnecting):
		err = nil
	case apierrors.IsConflict(err):
		// Somebody else wrote first, which is no fault, and does not cost the release its priority.
		p.RequeueAfter(10 * time.Millisecond)
		result.Priority, err = nil, nil
	}
	if p.Running() != nil {
		// A watch's event inherits the priority of what is in the queue, so a running plan always stays there.
		result.Priority = new(urgent)
		p.RequeueAfter(time.Hour)
	}
	if err == nil {
		result.RequeueAfter = p.Next()
	}
	return result, m.cluster.Mask().Error(err)
}

// triage returns the release's memory, or nil if the cache alone shows that the release needs nothing now.
func (r *reconciler) triage(ctx context.Context, p *pass.Pass) (*memory, error) {
	hr := &helmv2.HelmRelease{}
	found, err := kube.Find(ctx, r.cache, p.Key.Namespace, p.Key.Name, hr)
	if err != nil {
		return nil, err
	}
	var list v1alpha1.RemediationList
	if err := r.cache.List(ctx, &list, client.InNamespace(p.Key.Namespace), client.MatchingFields{cache.ReleaseIndex: p.Key.Name}); err != nil {
		return nil, err
	}
	refused, marked := flux.IsRefused(hr), flux.IsMarked(hr) || flux.KeepsCopy(hr) || slices.Contains(hr.Finalizers, v1alpha1.MovingFinalizer)
	if len(list.Items) == 0 && !refused && !marked && len(hr.Annotations) == 0 {
		r.forget(p)
		return nil, nil
	}
	stored, _ := r.memories.LoadOrStore(p.Key, &memory{})
	m := stored.(*memory)
	for i := range list.Items {
		m.roster.note(list.Items[i].Name)
	}
	runs := slices.ContainsFunc(list.Items, func(rem v1alpha1.Remediation) bool { return rem.Status.Phase == v1alpha1.PhaseRunning })
	if !runs && refused && !marked && r.stops.PutsOff(r.Clock.Now(), r.queue.Len() > 2*r.Concurrent) {
		p.RequeueAfter(floodRecheck)
		return nil, nil
	}
	if !found || refused || marked || m.advised != adviceKey(hr) || m.owesLook && conditions.IsTrue(hr, helmv2.ReleasedCondition) ||
		hr.Annotations[v1alpha1.AbortedAnnotation] != "" || hr.Annotations[v1alpha1.RetryAnnotation] != "" || hr.Annotations[v1alpha1.RestoreAnnotation] != "" ||
		hr.Annotations[v1alpha1.MoveClaimsAnnotation] != "" || hr.Annotations[v1alpha1.MovingAnnotation] != "" {
		return m, nil
	}
	for i := range list.Items {
		if rem := &list.Items[i]; !isSettled(rem) || !isRetained(p, rem, r.Retention, m.prunableAt) {
			return m, nil
		}
	}
	m.shrink()
	r.concerns.Set(p.Key, v1alpha1.ReasonClusterUnreachable, false)
	r.concerns.Set(p.Key, v1alpha1.ReasonRollbackRefused, false)
	return nil, nil
}

// read reads the release and its Remediations afresh, and reports whether they are this controller's to act on.
func (r *reconciler) read(ctx context.Context, s *stages, plans *roster) (bool, error) {
	p, hr := s.pass, &helmv2.HelmRelease{}
	found, err := kube.Find(ctx, p.Client, p.Key.Namespace, p.Key.Name, hr)
	if err != nil {
		return false, err
	}
	if !found {
		hr = nil
	}
	if p.Remediations, err = plans.read(ctx, p.Client, p.Key, hr); err != nil {
		return false, err
	}
	if found {
		if err := r.shard.Relabel(ctx, hr, p.Remediations); err != nil {
			return false, err
		}
		if !r.shard.Selector.Matches(labels.Set(hr.Labels)) {
			r.forget(p)
			return false, nil
		}
		p.Release = hr
	} else {
		r.concerns.Drop(p.Key)
	}
	others, err := s.owner.IsOther(ctx)
	if others {
		s.session.StopWatching()
		s.admission.FreeSlot()
		r.concerns.Drop(p.Key)
	}
	return !others && err == nil, err
}

// forget drops all that is kept for a release which needs nothing, or which has moved to another shard.
func (r *reconciler) forget(p *pass.Pass) {
	if stored, ok := r.memories.LoadAndDelete(p.Key); ok {
		stored.(*memory).shrink()
	}
	a := r.admissionFor(p)
	a.FreeSlot()
	a.EndPass()
	r.concerns.Drop(p.Key)
}
