package controller

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

const (
	// maxEventMessage is the API server's limit.
	maxEventMessage = 1024
	// eventTimeout bounds what one event can add to a downtime.
	eventTimeout = 2 * time.Second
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
	notifications chan<- *corev1.Event
}

func newRecorder(ctx context.Context, c client.Writer, options Options) (*recorder, error) {
	instance, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	r := &recorder{client: c, instance: instance}
	if options.EventsAddr != "" {
		r.notifications, err = startNotifier(ctx, options)
	}
	return r, err
}

// eventKey is the end of an event's name. Writing it again after a crash so changes nothing.
func eventKey(release types.UID, cause string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(string(release)+"/"+cause)))
}

// NewEvent returns an event on a release.
func NewEvent(hr *helmv2.HelmRelease, e v1alpha1.Event, instance string) *corev1.Event {
	// kubectl sorts by lastTimestamp where there is one, and its whole seconds would shuffle the story.
	event := &corev1.Event{Type: e.Type, Reason: e.Reason, Message: e.Message, EventTime: e.Time}
	event.Namespace, event.Name = hr.Namespace, hr.Name+"."+e.Key
	event.InvolvedObject = corev1.ObjectReference{
		APIVersion: helmv2.GroupVersion.String(), Kind: helmv2.HelmReleaseKind, Namespace: hr.Namespace, Name: hr.Name, UID: hr.UID,
	}
	event.Source.Component, event.ReportingController, event.ReportingInstance = v1alpha1.Component, v1alpha1.Component, instance
	event.Action = "Remediate"
	return event
}

// setting is what an event is about.
type setting struct {
	release *helmv2.HelmRelease
	// plan is nil for a warning about the release alone.
	plan *v1alpha1.Remediation
	// alarming has a Normal event posted as an error.
	alarming bool
}

func (r *recorder) record(ctx context.Context, about setting, e v1alpha1.Event) error {
	hr := about.release
	event := NewEvent(hr, e, r.instance)
	if e.Detail {
		event.Related, event.InvolvedObject = new(event.InvolvedObject), corev1.ObjectReference{
			APIVersion: v1alpha1.GroupVersion.String(), Kind: "Remediation", Namespace: hr.Namespace, Name: about.plan.Name, UID: about.plan.UID,
		}
	}
	for name, value := range hr.Annotations {
		if strings.HasPrefix(name, "event.toolkit.fluxcd.io/") {
			metav1.SetMetaDataAnnotation(&event.ObjectMeta, name, value)
		}
	}
	metav1.SetMetaDataAnnotation(&event.ObjectMeta, tokenMetadata, event.Name)
	if about.plan != nil && about.plan.Status.PlanID != "" {
		metav1.SetMetaDataAnnotation(&event.ObjectMeta, planMetadata, about.plan.Status.PlanID)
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
	if event.Type == corev1.EventTypeWarning {
		warnings.WithLabelValues(event.Reason).Inc()
	} else if about.alarming {
		event.Type = corev1.EventTypeWarning
	}
	if r.notifications != nil && !e.Detail {
		select {
		case r.notifications <- event:
		default:
			log.Info("Too many events wait for notification-controller, so this one is not sent there", "reason", event.Reason)
		}
	}
	return nil
}

func (p *pass) newEvent(release types.UID, cause, eventType, reason, message string) v1alpha1.Event {
	return v1alpha1.Event{
		Key: eventKey(release, cause), Type: eventType, Reason: reason, Message: fitEvent(message),
		Time: metav1.NewMicroTime(p.Clock.Now().Truncate(time.Microsecond)),
	}
}

func fitEvent(message string) string {
	if len(message) > maxEventMessage {
		return kube.Shorten(message, maxEventMessage)
	}
	return message
}

// send writes an event, unless it is known to be written.
func (p *pass) send(ctx context.Context, about setting, e v1alpha1.Event) error {
	if p.memo.sent[e.Key] {
		return nil
	}
	e.Message = fitEvent(p.secrets().Text(e.Message))
	if err := p.events.record(ctx, about, e); err != nil {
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
	return p.send(ctx, setting{release: p.Release}, p.newEvent(p.Release.UID, cause, corev1.EventTypeWarning, reason, message))
}

// warn is event for a message that is its own cause.
func (p *pass) warn(ctx context.Context, reason, message string) error {
	return p.event(ctx, message, reason, message)
}
