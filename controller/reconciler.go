package controller

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// reconciler takes one HelmRelease at a time, with all of its Remediations. It never waits: watches wake it.
type reconciler struct {
	Options
	// life ends with the controller, and bounds what runs between passes.
	life context.Context
	// cache only tells which releases need nothing. Every decision is made on what client reads afresh.
	cache    client.Reader
	client   client.Client
	selector labels.Selector
	identity identity
	events   *recorder
	queue    workqueue.TypedRateLimitingInterface[reconcile.Request]

	memos      sync.Map
	migrations slots
	lull       lull
	concerns   concerns
	// logged holds the warnings that are logged only once.
	logged sync.Map
}

// pass is one look at one release.
type pass struct {
	*reconciler
	key  client.ObjectKey
	memo *memo
	policy.Subject
	// followed is set once the pass has needed helm-controller's flags.
	followed *followed
	// again is how soon to look again, if nothing happens before.
	again time.Duration
	// undeliverable is set once an event could not be written in this pass.
	undeliverable bool
	// wantsSlot is set if the release stays in the line for moving data.
	wantsSlot bool
	// inCharge is set once the release's plans are known to be this installation's to write.
	inCharge bool
}

// Priorities in the queue.
const (
	// urgent is that of a release whose plan is running, since its application may be down.
	urgent = 100
	// asked is that of one whose annotations somebody has changed, and who may be waiting.
	asked = 50
)

// newReconciler leaves the queue to be set.
func newReconciler(ctx context.Context, config *rest.Config, options Options, selector labels.Selector, cache client.Reader,
	mapper meta.RESTMapper) (*reconciler, error) {
	direct, err := newClient(config, mapper)
	if err != nil {
		return nil, err
	}
	if options.Clock == nil {
		options.Clock = clock.RealClock{}
	}
	events, err := newRecorder(ctx, direct, options)
	return &reconciler{
		Options: options, life: ctx, cache: cache, client: direct, events: events, selector: selector,
		identity: newIdentity(options.Settings, config, direct, options.Clock),
	}, err
}

func (r *reconciler) until(t time.Time) time.Duration { return -r.Clock.Since(t) }

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	p := &pass{reconciler: r, key: request.NamespacedName}
	if idle, err := p.idle(ctx); idle || err != nil {
		return reconcile.Result{RequeueAfter: p.again}, err
	}
	ctx = ctrl.LoggerInto(ctx, mask.Logger(ctrl.LoggerFrom(ctx), p.secrets))
	err := p.look(ctx)
	p.showError(ctx, err)
	if !p.wantsSlot {
		p.migrations.leave(p.key)
	}
	result := reconcile.Result{Priority: new(0)}
	switch {
	case errors.Is(err, errConnecting):
		err = nil
	case apierrors.IsConflict(err):
		// Somebody else wrote first, which is no fault, and does not cost the release its priority.
		p.lookAgain(10 * time.Millisecond)
		result.Priority, err = nil, nil
	}
	if p.Running() != nil {
		// A watch's event inherits the priority of what is in the queue, so a running plan always stays there.
		result.Priority = new(urgent)
		p.lookAgain(time.Hour)
	}
	if err == nil {
		result.RequeueAfter = p.again
	}
	return result, p.secrets().Error(err)
}

func (p *pass) lookAgain(after time.Duration) {
	if after = max(after, time.Millisecond); p.again == 0 || after < p.again {
		p.again = after
	}
}

// wake asks for a pass ahead of the queue.
func (r *reconciler) wake(key client.ObjectKey) {
	request := reconcile.Request{NamespacedName: key}
	if queue, ok := r.queue.(priorityqueue.PriorityQueue[reconcile.Request]); ok {
		queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(urgent)}, request)
	} else {
		r.queue.Add(request)
	}
}

// idle reports, from the cache alone, whether the release needs nothing now.
func (p *pass) idle(ctx context.Context) (bool, error) {
	release := &helmv2.HelmRelease{}
	found, err := kube.Find(ctx, p.cache, p.key.Namespace, p.key.Name, release)
	if err != nil {
		return false, err
	}
	var list v1alpha1.RemediationList
	if err := p.cache.List(ctx, &list, client.InNamespace(p.key.Namespace), client.MatchingFields{releaseIndex: p.key.Name}); err != nil {
		return false, err
	}
	if len(list.Items) == 0 && !flux.IsRefused(release) && !flux.IsMarked(release) && len(release.Annotations) == 0 {
		p.forget()
		return true, nil
	}
	stored, _ := p.memos.LoadOrStore(p.key, &memo{})
	p.memo = stored.(*memo)
	runs := slices.ContainsFunc(list.Items, func(rem v1alpha1.Remediation) bool { return rem.Status.Phase == v1alpha1.PhaseRunning })
	if !runs && flux.IsRefused(release) && !flux.IsMarked(release) && p.lull.putsOff(p.Clock.Now(), p.queue.Len() > 2*p.Concurrent) {
		p.lookAgain(lullRecheck)
		return true, nil
	}
	if !found || flux.IsRefused(release) || flux.IsMarked(release) || p.memo.advised != adviceKey(release) ||
		release.Annotations[v1alpha1.AbortedAnnotation] != "" || release.Annotations[v1alpha1.RestoreAnnotation] != "" {
		return false, nil
	}
	for i := range list.Items {
		if rem := &list.Items[i]; !isSettled(rem) || !p.keepsFor(rem) {
			return false, nil
		}
	}
	p.memo.rest()
	p.concern(v1alpha1.ReasonClusterUnreachable, false)
	p.concern(v1alpha1.ReasonRollbackRefused, false)
	return true, nil
}

func (p *pass) look(ctx context.Context) error {
	release := &helmv2.HelmRelease{}
	found, err := kube.Find(ctx, p.client, p.key.Namespace, p.key.Name, release)
	if err != nil {
		return err
	}
	if p.Remediations, err = Remediations(ctx, p.client, p.key); err != nil {
		return err
	}
	if found {
		if err := p.relabel(ctx, release); err != nil {
			return err
		}
		if !p.selector.Matches(labels.Set(release.Labels)) {
			// It is another shard's.
			p.forget()
			return nil
		}
		p.Release = release
	} else {
		p.dropConcerns()
	}

	if yields, err := p.yields(ctx); yields || err != nil {
		return err
	}
	p.recallSecrets(ctx)
	for _, rem := range p.Remediations {
		if err := p.leaveFailedRollout(ctx, rem); err != nil {
			return err
		}
	}
	rem := p.Running()
	stranded := rem != nil && p.DiagnoseOnly
	p.inCharge = !stranded
	p.concern(v1alpha1.ReasonStuck, stranded)
	if stranded {
		return p.warn(ctx, v1alpha1.ReasonStuck, "Plan "+rem.Status.PlanID+" stands still, and its application may be down: "+
			"the only controller that is left for it has --diagnose-only. Run one without that flag until the plan has ended")
	} else if rem != nil {
		if err := p.advance(ctx, rem); err != nil || rem.Status.Phase == v1alpha1.PhaseRunning {
			return err
		}
	}
	p.memo.stopWatching()
	p.memo.timers = nil
	p.freeSlot()
	p.lull.end(p.key)
	if err := p.tidy(ctx); err != nil {
		return err
	}
	if p.Release == nil || p.Release.DeletionTimestamp != nil {
		return p.supersede(ctx, nil, "the HelmRelease has been deleted")
	}
	return errors.Join(p.advise(ctx), p.propose(ctx))
}

// Remediations returns a release's Remediations, oldest first.
func Remediations(ctx context.Context, c client.Reader, release client.ObjectKey) ([]*v1alpha1.Remediation, error) {
	var list v1alpha1.RemediationList
	if err := c.List(ctx, &list, client.InNamespace(release.Namespace), client.MatchingLabels{v1alpha1.ReleaseLabel: release.Name}); err != nil {
		return nil, err
	}
	var all []*v1alpha1.Remediation
	for i := range list.Items {
		if list.Items[i].Spec.Release == release.Name {
			all = append(all, &list.Items[i])
		}
	}
	slices.SortStableFunc(all, func(a, b *v1alpha1.Remediation) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return all, nil
}

func (p *pass) forget() {
	if stored, ok := p.memos.LoadAndDelete(p.key); ok {
		stored.(*memo).rest()
	}
	p.freeSlot()
	p.migrations.leave(p.key)
	p.dropConcerns()
}
