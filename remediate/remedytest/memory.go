package remedytest

import (
	"context"
	"slices"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/terms"
)

// Memory is a stand-in for the controller: a step.Journal and a step.World.
type Memory struct {
	// Since is what Helm is said to have done since the plan was made.
	Since  release.Newer
	Events []event.Event
	// Limit is the limit on a stop. Look takes it from the release.
	Limit terms.Downtime
	// Doubt, if set, is why nobody can tell whether the change is still wanted.
	Doubt error

	snapshots map[string][]*kube.Object
}

// Save has nothing to do, since the status is only in memory.
func (*Memory) Save(context.Context) error { return nil }

// Emit records an event, once for each cause.
func (m *Memory) Emit(_ context.Context, e event.Event) {
	if !slices.ContainsFunc(m.Events, func(other event.Event) bool { return other.Cause == e.Cause }) {
		m.Events = append(m.Events, e)
	}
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

// Outdated returns Doubt, and otherwise finds the change wanted.
func (m *Memory) Outdated(context.Context, bool) (*v1alpha1.Stop, error) { return nil, m.Doubt }

// Helm returns Since.
func (m *Memory) Helm(context.Context) (release.Newer, error) { return m.Since, nil }

// MaxDowntime returns Limit.
func (m *Memory) MaxDowntime() terms.Downtime { return m.Limit }

// IsRunning knows of no other plan.
func (*Memory) IsRunning(context.Context, string) (bool, error) { return false, nil }
