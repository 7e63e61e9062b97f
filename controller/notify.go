package controller

import (
	"context"
	"fmt"
	"net/url"
	"time"

	fluxevents "github.com/fluxcd/pkg/runtime/events"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
)

const (
	// notificationBacklog is how many events may wait for notification-controller.
	notificationBacklog = 4096
	// headStart keeps an error from being overtaken by the event before it: notification-controller sends them side by side.
	headStart = time.Second
)

// startNotifier returns where to put events for notification-controller. A slow receiver must not lengthen anybody's downtime.
func startNotifier(ctx context.Context, options Options) (chan<- *corev1.Event, error) {
	if address, err := url.Parse(options.EventsAddr); err != nil || address.Host == "" {
		return nil, fmt.Errorf("--events-addr: %q is not a URL such as http://notification-controller.flux-system/", options.EventsAddr)
	}
	poster, err := fluxevents.NewRecorder(options.Logger, options.EventsAddr, v1alpha1.Component, fluxevents.WithScheme(Scheme))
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
// a release's incident on any other.
func (j *journal) keepsIncidentOpen(reason string) bool {
	status := &j.rem.Status
	switch run := status.Run; {
	case reason == v1alpha1.ReasonSuperseded:
		return j.Release != nil && flux.IsFailing(j.Release)
	case len(status.Outages) > 0 && (reason == v1alpha1.ReasonPlanReady || reason == v1alpha1.ReasonPlanWaiting):
		return true
	case run == nil:
		return false
	case reason == v1alpha1.ReasonWaitingForFlux && j.Release != nil && j.Release.Spec.Suspend:
		return true
	default:
		return len(leftovers(status)) > 0 || run.Stop != nil || run.Stuck != "" || run.AwaitsUser
	}
}
