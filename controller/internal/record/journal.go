package record

import (
	"context"

	"github.com/helm-remediator/helm-remediator/internal/event"
)

// Event implements step.Journal.
func (r *Record) Event(ctx context.Context, key, eventType, reason, message string) {
	r.Emit(ctx, event.Event{Cause: key, Type: eventType, Reason: reason, Message: message})
}

// Detail implements step.Journal.
func (r *Record) Detail(ctx context.Context, key, reason, message string) {
	r.Emit(ctx, event.Normal(reason, "%s", message).For(key).AsDetail())
}
