package step

import (
	"context"
	"time"

	"k8s.io/utils/clock"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/terms"
)

// Journal stores what must survive a crash.
type Journal interface {
	// Save writes the Remediation's status.
	Save(ctx context.Context) error
	// Emit writes an event, once for each cause. One that cannot be written now is kept for later.
	Emit(context.Context, event.Event)
	// PutSnapshot stores an object, followed by its dependents.
	PutSnapshot(ctx context.Context, key string, objects []*kube.Object) error
	// Snapshot returns the objects stored under a key, or none.
	Snapshot(ctx context.Context, key string) ([]*kube.Object, error)
}

// World tells what others have done since the plan was frozen.
type World interface {
	// Interrupted returns a reason to stop, or nil. It is asked before each run of a step.
	Interrupted(ctx context.Context) (*v1alpha1.Stop, error)
	// Outdated returns why Flux would no longer attempt the upgrade, or nil. PartlyDone says that some unit has passed its point of no return.
	Outdated(ctx context.Context, partlyDone bool) (*v1alpha1.Stop, error)
	// Helm returns what Helm has done to the release since the plan was frozen. That is the zero value for as long as our hold lasts.
	Helm(ctx context.Context) (release.Newer, error)
	// MaxDowntime returns the limit that the release's owner now sets on a stop.
	MaxDowntime() terms.Downtime
	// IsRunning reports whether the Remediation with that "namespace/name" is running its steps.
	IsRunning(ctx context.Context, remediation string) (bool, error)
}

// Env is what a step works with. A tenant may have written anything in Status and in the snapshots,
// so steps check ownership on the live objects.
type Env struct {
	kube.Cluster
	Journal
	World
	clock.PassiveClock
	Owner kube.Owner
	// Remediation is the "namespace/name" of the plan's Remediation.
	Remediation string
	Status      *v1alpha1.RemediationStatus
	Notes       *Notes
	// Timers last from one reconcile to the next, but are lost when the process ends.
	Timers map[string]time.Time
	// Late is set once the step is past its time limit, so that the step can choose to end rather than fail.
	Late bool
	// Patience, if set, is how long the step may wait for one answer. It is not for writes, which must not be cut off.
	Patience time.Duration
}

// Save stores the status with the notes.
func (e *Env) Save(ctx context.Context) error {
	e.Notes.Store(e.Status.Run)
	return e.Journal.Save(ctx)
}

// MayRetreat reports whether the plan has a try left.
func (e *Env) MayRetreat() bool { return e.Status.Run.Retreats < maxRetreats }

// Due returns true for a key at most once in each interval.
func (e *Env) Due(key string, interval time.Duration) bool {
	if e.Since(e.Timers[key]) < interval {
		return false
	}
	e.Timers[key] = e.Now()
	return true
}

// Elapsed returns the time since the first call with this key.
func (e *Env) Elapsed(key string) time.Duration {
	if e.Timers[key].IsZero() {
		e.Timers[key] = e.Now()
	}
	return e.Since(e.Timers[key])
}

// Within reports whether the first call with this key was less than a period ago.
func (e *Env) Within(key string, period time.Duration) bool { return e.Elapsed(key) < period }
