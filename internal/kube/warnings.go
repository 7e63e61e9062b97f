package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Warnings returns an object's warning events. They only improve a message, so it returns none if they cannot be read.
func Warnings(ctx context.Context, c client.Reader, obj client.Object) []corev1.Event {
	var events corev1.EventList
	_ = c.List(ctx, &events, client.InNamespace(obj.GetNamespace()), client.MatchingFields{
		"involvedObject.uid": string(obj.GetUID()), "type": corev1.EventTypeWarning,
	})
	return events.Items
}

// LastWarning returns a colon followed by an object's last warning event, or "" if there is none.
func LastWarning(ctx context.Context, c client.Reader, obj client.Object) string {
	events := Warnings(ctx, c, obj)
	if len(events) == 0 {
		return ""
	}
	return ": " + Shorten(events[len(events)-1].Message, 250)
}
