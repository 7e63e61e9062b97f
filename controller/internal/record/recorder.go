package record

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/metrics"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

const (
	// maxEventMessage is the API server's limit on an event's message.
	maxEventMessage = 1024
	// eventTimeout bounds what one event can add to a downtime.
	eventTimeout = 2 * time.Second
	// planMetadata becomes the field "plan" of an alert.
	planMetadata = "event.toolkit.fluxcd.io/plan"
	// tokenMetadata keeps notification-controller from dropping a second attempt's events as repeats.
	tokenMetadata = "helm.toolkit.fluxcd.io/token"
)

// Recorder writes events one by one, since client-go's recorder drops and merges them.
type Recorder struct {
	client   client.Writer
	instance string
	// Notifications takes the events for notification-controller. It is nil without --events-addr.
	Notifications chan<- *corev1.Event
}

// NewRecorder returns a Recorder that also posts to notification-controller, if that has an address.
func NewRecorder(ctx context.Context, c client.Writer, eventsAddr string, log logr.Logger) (*Recorder, error) {
	instance, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	r := &Recorder{client: c, instance: instance}
	if eventsAddr != "" {
		r.Notifications, err = startNotifier(ctx, eventsAddr, log)
	}
	return r, err
}

// regarding is what an event is about.
type regarding struct {
	release *helmv2.HelmRelease
	// plan is nil for a warning about the release alone.
	plan *v1alpha1.Remediation
	// asError has a Normal event posted to notification-controller as an error.
	asError bool
}

func (r *Recorder) write(ctx context.Context, about regarding, e v1alpha1.Event) error {
	hr := about.release
	object := event.Object(hr, e, r.instance)
	if e.Detail {
		object.Related, object.InvolvedObject = new(object.InvolvedObject), corev1.ObjectReference{
			APIVersion: v1alpha1.GroupVersion.String(), Kind: "Remediation", Namespace: hr.Namespace, Name: about.plan.Name, UID: about.plan.UID,
		}
	}
	for name, value := range hr.Annotations {
		if strings.HasPrefix(name, "event.toolkit.fluxcd.io/") {
			metav1.SetMetaDataAnnotation(&object.ObjectMeta, name, value)
		}
	}
	metav1.SetMetaDataAnnotation(&object.ObjectMeta, tokenMetadata, object.Name)
	if about.plan != nil && about.plan.Status.PlanID != "" {
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, planMetadata, about.plan.Status.PlanID)
	}

	log := ctrl.LoggerFrom(ctx)
	ctx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	switch err := r.client.Create(ctx, object); {
	case apierrors.IsAlreadyExists(err):
		return nil
	case step.IsFinal(err):
		// A namespace that is being deleted refuses events, which is no reason to leave an application down.
		log.Error(err, "An event was refused", "reason", object.Reason)
	case err != nil:
		return fmt.Errorf("recording an event: %w", err)
	}
	log.Info(object.Message, "reason", object.Reason)
	if object.Type == corev1.EventTypeWarning {
		metrics.CountWarning(object.Reason)
	} else if about.asError {
		object.Type = corev1.EventTypeWarning
	}
	if r.Notifications != nil && !e.Detail {
		select {
		case r.Notifications <- object:
		default:
			log.Info("Too many events wait for notification-controller, so this one is not sent there", "reason", object.Reason)
		}
	}
	return nil
}
