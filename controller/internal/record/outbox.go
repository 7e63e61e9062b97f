package record

import (
	"context"
	"slices"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

const (
	// maxUndelivered keeps a Remediation well within the size that the API server stores.
	maxUndelivered = 500
	// RedeliverAfter is the pause after an event has failed.
	RedeliverAfter = 5 * time.Second
)

// Emit writes an event of this plan. One that cannot be written now is saved with the status,
// so that no event keeps an application down.
func (r *Record) Emit(ctx context.Context, e event.Event) {
	if isQuiet(&r.Status) {
		e.Type = corev1.EventTypeNormal
	}
	stamped := r.store.events.stamp(r.release().UID, e.For(r.Token()+"/"+e.Cause))
	switch waiting := r.Status.Undelivered; {
	case r.memory.sent[stamped.Key] || slices.ContainsFunc(waiting, func(other v1alpha1.Event) bool { return other.Key == stamped.Key }):
	case len(waiting) >= maxUndelivered:
		ctrl.LoggerFrom(ctx).Info("Too many events wait for the API server, so this one is only logged", "reason", e.Reason, "event", stamped.Message)
	default:
		r.Status.Undelivered = append(r.Status.Undelivered, stamped)
		r.deliver(ctx)
	}
}

// deliver writes the events that wait, in order, until one fails.
func (r *Record) deliver(ctx context.Context) {
	for len(r.Status.Undelivered) > 0 {
		// A try may take as long as its timeout, so there are few while the application may be down.
		if r.store.eventsFail || policy.IsRepairing(&r.Status) && r.pass.Until(r.memory.redeliverAt) > 0 {
			r.pass.RequeueAfter(RedeliverAfter)
			return
		}
		e := r.Status.Undelivered[0]
		if err := r.store.events.send(ctx, regarding{r.release(), r.Remediation, r.keepsIncidentOpen(e.Reason)}, e); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "An event is kept for later", "reason", e.Reason)
			r.store.eventsFail, r.memory.redeliverAt = true, r.pass.Clock.Now().Add(RedeliverAfter)
			continue
		}
		r.Status.Undelivered = r.Status.Undelivered[1:]
	}
}

// release returns the HelmRelease that the plan's events are about, even if it is gone.
func (r *Record) release() *helmv2.HelmRelease {
	if r.pass.Release != nil {
		return r.pass.Release
	}
	return &helmv2.HelmRelease{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: r.Spec.Release, UID: r.Status.ReleaseUID}}
}
