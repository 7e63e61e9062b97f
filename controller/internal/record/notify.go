package record

import (
	"context"
	"fmt"
	"net/url"
	"time"

	fluxevents "github.com/fluxcd/pkg/runtime/events"
	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

const (
	// notificationBacklog is how many events may wait for notification-controller.
	notificationBacklog = 4096
	// headStart keeps an error from being overtaken by the event before it: notification-controller sends them side by side.
	headStart = time.Second
)

// startNotifier posts events in the background, so that a slow receiver lengthens nobody's downtime.
func startNotifier(ctx context.Context, eventsAddr string, log logr.Logger) (chan<- *corev1.Event, error) {
	if address, err := url.Parse(eventsAddr); err != nil || address.Host == "" {
		return nil, fmt.Errorf("--events-addr: %q is not a URL such as http://notification-controller.flux-system/", eventsAddr)
	}
	poster, err := fluxevents.NewRecorder(log, eventsAddr, v1alpha1.Component, fluxevents.WithScheme(access.Scheme))
	if err != nil {
		return nil, err
	}
	events, informed := make(chan *corev1.Event, notificationBacklog), cache.NewExpiring()
	go func() {
		for {
			select {
			case e := <-events:
				if at, lately := informed.Get(e.InvolvedObject.UID); lately && e.Type == corev1.EventTypeWarning {
					time.Sleep(headStart - time.Since(at.(time.Time)))
				}
				poster.AnnotatedEventf(&e.InvolvedObject, nil, e.Annotations, e.Type, e.Reason, e.Action, "%s", e.Message)
				if e.Type != corev1.EventTypeWarning {
					informed.Set(e.InvolvedObject.UID, time.Now(), headStart)
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	return events, nil
}

// keepsIncidentOpen reports whether a Normal event is to be posted as an error. PagerDuty and incident.io resolve
// a release's incident whenever they get an event that is no error.
func (r *Record) keepsIncidentOpen(reason string) bool {
	status := &r.Status
	switch run := status.Run; {
	case reason == v1alpha1.ReasonSuperseded:
		return r.pass.Release != nil && flux.IsFailing(r.pass.Release)
	case len(status.Outages) > 0 && (reason == v1alpha1.ReasonPlanReady || reason == v1alpha1.ReasonPlanWaiting):
		return true
	case run == nil:
		return false
	case reason == v1alpha1.ReasonWaitingForFlux && r.pass.Release != nil && r.pass.Release.Spec.Suspend:
		return true
	default:
		return len(policy.Leftovers(status)) > 0 || run.Stop != nil && run.Stop.Phase != v1alpha1.PhaseAwaitingApproval || run.Stuck != "" || run.AwaitsUser
	}
}
