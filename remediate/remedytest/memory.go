package remedytest

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Memory is a stand-in for the controller: a step.Journal and a step.World.
type Memory struct {
	// Since is what Helm is said to have done since the plan was made.
	Since  step.Helm
	Events []v1alpha1.Event

	snapshots map[string][]*kube.Object
}

// Save has nothing to do, since the status is only in memory.
func (*Memory) Save(context.Context) error { return nil }

// Event records an event, once for each key.
func (m *Memory) Event(_ context.Context, key, eventType, reason, message string) {
	if !slices.ContainsFunc(m.Events, func(e v1alpha1.Event) bool { return e.Key == key }) {
		m.Events = append(m.Events, v1alpha1.Event{Key: key, Type: eventType, Reason: reason, Message: message})
	}
}

// Detail records a Normal event.
func (m *Memory) Detail(ctx context.Context, key, reason, message string) {
	m.Event(ctx, key, corev1.EventTypeNormal, reason, message)
}

// PutSnapshot stores copies.
func (m *Memory) PutSnapshot(_ context.Context, key string, objects []*kube.Object) error {
	m.snapshots[key] = copies(objects)
	return nil
}

// Snapshot returns copies.
func (m *Memory) Snapshot(_ context.Context, key string) ([]*kube.Object, error) {
	return copies(m.snapshots[key]), nil
}

// LoseSnapshots does what deleting their Secrets by force would.
func (m *Memory) LoseSnapshots() { clear(m.snapshots) }

func copies(objects []*kube.Object) (all []*kube.Object) {
	for _, obj := range objects {
		all = append(all, obj.DeepCopy())
	}
	return all
}

// Interrupted never stops a plan. Run.Abort does.
func (*Memory) Interrupted(context.Context) (*v1alpha1.Stop, error) { return nil, nil }

// Outdated always finds the change wanted.
func (*Memory) Outdated(context.Context, bool) (*v1alpha1.Stop, error) { return nil, nil }

// Helm returns Since.
func (m *Memory) Helm(context.Context) (step.Helm, error) { return m.Since, nil }

// IsRunning knows of no other plan.
func (*Memory) IsRunning(context.Context, string) (bool, error) { return false, nil }
