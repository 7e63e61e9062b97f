// Package event describes the events by which operators audit a release.
package event

import (
	"fmt"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// Event is a Kubernetes event that is to be written once.
type Event struct {
	// Cause determines the event's name, so a second event with the same cause is dropped, even after a restart.
	Cause                 string
	Type, Reason, Message string
	// Detail marks a housekeeping event, which goes on the Remediation instead of the HelmRelease.
	Detail bool
}

// Normal returns an event of type Normal, with its message as its cause.
func Normal(reason, format string, args ...any) Event {
	message := fmt.Sprintf(format, args...)
	return Event{Cause: message, Type: corev1.EventTypeNormal, Reason: reason, Message: message}
}

// Warning returns an event of type Warning, for something that needs a person's attention.
func Warning(reason, format string, args ...any) Event {
	return Normal(reason, format, args...).WarnIf(true)
}

// WarnIf makes the event a Warning if the condition holds.
func (e Event) WarnIf(condition bool) Event {
	if condition {
		e.Type = corev1.EventTypeWarning
	}
	return e
}

// For sets the event's cause, which is otherwise its message.
func (e Event) For(cause string) Event {
	e.Cause = cause
	return e
}

// AsDetail marks the event as housekeeping.
func (e Event) AsDetail() Event {
	e.Detail = true
	return e
}

// Object converts a stored event into a Kubernetes Event on the HelmRelease. The instance names the process that writes it.
func Object(hr *helmv2.HelmRelease, e v1alpha1.Event, instance string) *corev1.Event {
	// LastTimestamp stays empty, because kubectl would sort by its whole seconds and so shuffle the events.
	object := &corev1.Event{Type: e.Type, Reason: e.Reason, Message: e.Message, EventTime: e.Time, Action: "Remediate"}
	object.Namespace, object.Name = hr.Namespace, hr.Name+"."+e.Key
	object.InvolvedObject = corev1.ObjectReference{
		APIVersion: helmv2.GroupVersion.String(), Kind: helmv2.HelmReleaseKind, Namespace: hr.Namespace, Name: hr.Name, UID: hr.UID,
	}
	object.Source.Component, object.ReportingController, object.ReportingInstance = v1alpha1.Component, v1alpha1.Component, instance
	return object
}
