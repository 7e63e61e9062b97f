package controller

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	fluxevents "github.com/fluxcd/pkg/runtime/events"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

const (
	// maxEventMessage is the API server's limit.
	maxEventMessage = 1024
	// eventTimeout bounds what one event can add to a downtime.
	eventTimeout = 2 * time.Second
	// notificationBacklog is how many events may wait for notification-controller.
	notificationBacklog = 4096
	// planMetadata reaches alerts as the field "plan".
	planMetadata = "event.toolkit.fluxcd.io/plan"
	// tokenMetadata keeps notification-controller from dropping a second attempt's events as repeats.
	tokenMetadata = "helm.toolkit.fluxcd.io/token"
)

// recorder writes events one by one, since client-go's recorder drops and merges them.
type recorder struct {
	client   client.Writer
	instance string
	// notifications is nil without --events-addr.
	notifications chan *corev1.Event
}

func newRecorder(ctx context.Context, c client.Writer, options Options) (*recorder, error) {
	instance, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	r := &recorder{client: c, instance: instance}
	if options.EventsAddr == "" {
		return r, nil
	}
	if address, err := url.Parse(options.EventsAddr); err != nil || address.Host == "" {
		return nil, fmt.Errorf("--events-addr: %q is not a URL such as http://notification-controller.flux-system/", options.EventsAddr)
	}
	flux, err := fluxevents.NewRecorder(options.Logger, options.EventsAddr, v1alpha1.Component, fluxevents.WithScheme(Scheme))
	if err != nil {
		return nil, err
	}
	// A slow receiver must not lengthen anybody's downtime.
	r.notifications = make(chan *corev1.Event, notificationBacklog)
	go func() {
		for {
			select {
			case e := <-r.notifications:
				flux.AnnotatedEventf(&e.InvolvedObject, nil, e.Annotations, e.Type, e.Reason, e.Action, "%s", e.Message)
			case <-ctx.Done():
				return
			}
		}
	}()
	return r, nil
}

// eventKey is the end of an event's name. Writing it again after a crash so changes nothing.
func eventKey(release types.UID, cause string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(string(release)+"/"+cause)))
}

func (r *recorder) record(ctx context.Context, hr *helmv2.HelmRelease, planID string, e v1alpha1.Event) error {
	// kubectl sorts by lastTimestamp where there is one, and its whole seconds would shuffle the story.
	event := &corev1.Event{Type: e.Type, Reason: e.Reason, Message: e.Message, EventTime: e.Time}
	event.Namespace, event.Name = hr.Namespace, hr.Name+"."+e.Key
	event.InvolvedObject = corev1.ObjectReference{
		APIVersion: helmv2.GroupVersion.String(), Kind: helmv2.HelmReleaseKind, Namespace: hr.Namespace, Name: hr.Name, UID: hr.UID,
	}
	event.Source.Component, event.ReportingController, event.ReportingInstance = v1alpha1.Component, v1alpha1.Component, r.instance
	event.Action = "Remediate"
	for name, value := range hr.Annotations {
		if strings.HasPrefix(name, "event.toolkit.fluxcd.io/") {
			metav1.SetMetaDataAnnotation(&event.ObjectMeta, name, value)
		}
	}
	metav1.SetMetaDataAnnotation(&event.ObjectMeta, tokenMetadata, event.Name)
	if planID != "" {
		metav1.SetMetaDataAnnotation(&event.ObjectMeta, planMetadata, planID)
	}

	log := ctrl.LoggerFrom(ctx)
	ctx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	switch err := r.client.Create(ctx, event); {
	case apierrors.IsAlreadyExists(err):
		return nil
	case step.IsFinal(err):
		// As in a namespace that is being deleted. That is no reason to leave an application down.
		log.Error(err, "An event was refused", "reason", event.Reason)
	case err != nil:
		return fmt.Errorf("recording an event: %w", err)
	}
	log.Info(event.Message, "reason", event.Reason)
	if r.notifications != nil {
		select {
		case r.notifications <- event:
		default:
			log.Info("Too many events wait for notification-controller, so this one is not sent there", "reason", event.Reason)
		}
	}
	return nil
}

func (p *pass) newEvent(release types.UID, cause, eventType, reason, message string) v1alpha1.Event {
	if len(message) > maxEventMessage {
		message = kube.Shorten(message, maxEventMessage)
	}
	return v1alpha1.Event{
		Key: eventKey(release, cause), Type: eventType, Reason: reason, Message: message,
		Time: metav1.NewMicroTime(p.Clock.Now().Truncate(time.Microsecond)),
	}
}

// send writes an event, unless it is known to be written.
func (p *pass) send(ctx context.Context, hr *helmv2.HelmRelease, planID string, e v1alpha1.Event) error {
	if p.memo.sent[e.Key] {
		return nil
	}
	if err := p.events.record(ctx, hr, planID, e); err != nil {
		return err
	}
	if p.memo.sent == nil {
		p.memo.sent = map[string]bool{}
	}
	p.memo.sent[e.Key] = true
	return nil
}

// event records a warning that is about no plan, once for each cause. It is made again for as long as its cause lasts.
func (p *pass) event(ctx context.Context, cause, reason, message string) error {
	if p.Release == nil {
		return nil
	}
	return p.send(ctx, p.Release, "", p.newEvent(p.Release.UID, cause, corev1.EventTypeWarning, reason, message))
}

// warn is event for a message that is its own cause.
func (p *pass) warn(ctx context.Context, reason, message string) error {
	return p.event(ctx, message, reason, message)
}
