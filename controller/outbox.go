package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

const (
	// maxUndelivered keeps a Remediation well within what the API server stores.
	maxUndelivered = 500
	// redeliverAfter spaces out the tries.
	redeliverAfter = 5 * time.Second
)

// Event records an event of this plan, once for each key. One that cannot be written now is saved with the status,
// so that no audit write holds an application down.
func (j *journal) Event(ctx context.Context, key, eventType, reason, message string) {
	j.post(ctx, j.planEvent(key, eventType, reason, message))
}

// Detail is Event for housekeeping, which goes on the Remediation.
func (j *journal) Detail(ctx context.Context, key, reason, message string) {
	e := j.planEvent(key, corev1.EventTypeNormal, reason, message)
	e.Detail = true
	j.post(ctx, e)
}

func (j *journal) planEvent(key, eventType, reason, message string) v1alpha1.Event {
	return j.newEvent(j.involved().UID, string(j.rem.UID)+"/"+key, eventType, reason, message)
}

func (j *journal) post(ctx context.Context, e v1alpha1.Event) {
	switch status := &j.rem.Status; {
	case j.memo.sent[e.Key] || slices.ContainsFunc(status.Undelivered, func(kept v1alpha1.Event) bool { return kept.Key == e.Key }):
	case len(status.Undelivered) >= maxUndelivered:
		ctrl.LoggerFrom(ctx).Info("Too many events wait for the API server, so this one is only logged", "reason", e.Reason, "event", e.Message)
	default:
		status.Undelivered = append(status.Undelivered, e)
		j.deliver(ctx)
	}
}

// tell records a Normal event, once for each message.
func (j *journal) tell(ctx context.Context, reason, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	j.Event(ctx, message, corev1.EventTypeNormal, reason, message)
}

// alarm records a Warning event, once for each message.
func (j *journal) alarm(ctx context.Context, reason, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	j.Event(ctx, message, corev1.EventTypeWarning, reason, message)
}

// deliver writes the events that wait, in order, until one fails.
func (j *journal) deliver(ctx context.Context) {
	status := &j.rem.Status
	// A try may take as long as its timeout, so there are few while the application may be down.
	repairing := isRepairing(status)
	for len(status.Undelivered) > 0 {
		if j.undeliverable || repairing && j.Clock.Now().Before(j.memo.redeliverAt) {
			j.lookAgain(redeliverAfter)
			return
		}
		e := status.Undelivered[0]
		if err := j.send(ctx, setting{j.involved(), j.rem, j.keepsIncidentOpen(e.Reason)}, e); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "An event is kept for later", "reason", e.Reason)
			j.undeliverable, j.memo.redeliverAt = true, j.Clock.Now().Add(redeliverAfter)
			continue
		}
		status.Undelivered = status.Undelivered[1:]
	}
}

// involved returns the release that the plan's events are about, which may be gone.
func (j *journal) involved() *helmv2.HelmRelease {
	if j.Release != nil {
		return j.Release
	}
	return &helmv2.HelmRelease{ObjectMeta: metav1.ObjectMeta{Namespace: j.rem.Namespace, Name: j.rem.Spec.Release, UID: j.rem.Status.ReleaseUID}}
}
