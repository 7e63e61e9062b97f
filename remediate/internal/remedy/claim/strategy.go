package claim

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/copier"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// migration is one way of bringing a claim to its new spec, with its own data.
type migration interface {
	// name identifies the strategy in stored plans.
	name() string
	// fits reports whether the strategy suits the claim's volumes.
	fits(context.Context, *candidate) (bool, error)
	// plan adds the claim to the work, alone or in a group that shares a stop, and returns the impact.
	plan(context.Context, *candidate) (string, error)
	// layout returns the claim's steps and checks.
	layout(*planned, remedy.Setup) layout
}

// migrations are listed cheapest first. A claim gets the first that fits.
var migrations = []migration{discard{}, recreate{}, expand{}, rebind{}, copying{warm: true}, snapshotting{}, copying{}}

// work is what a plan does to claims.
type work struct {
	Groups []*group `json:"groups,omitempty"`
	// Alone are the claims for which nothing has to stop.
	Alone []*planned `json:"alone,omitempty"`

	inventories map[string]*consumer.Inventory
	// demand is the quota that the migrations so far take, by namespace.
	demand map[string]corev1.ResourceList
}

// planned is a claim with the strategy that was chosen for it.
type planned struct {
	volume.Claim
	Strategy string           `json:"strategy"`
	Mover    copier.Placement `json:"mover,omitzero"`
	// Inspector is the mover that looks into a claim which has the heir's name already.
	Inspector copier.Placement `json:"inspector,omitzero"`
	// Grows is set if an expansion raises the claim's request. Otherwise it lowers a request that was never met.
	Grows bool `json:"grows,omitempty"`
	// Estimate is how long the stop after a warm copy or a flushed snapshot should take, without the application's own shutdown and start-up.
	Estimate time.Duration `json:"estimate,omitempty"`
}

func incomplete(c *planned) bool {
	return c == nil || remedy.Incomplete(&c.Change) || !c.Is(kube.Claims)
}

// layout returns the claim's steps and checks. There are none for a strategy of a later version, so the runner reports its steps as unknown.
func (c *planned) layout(setup remedy.Setup) layout {
	if c.Heir != nil {
		return c.moveLayout(setup)
	}
	if s := (restoring{vacant: c.Vacant}); c.Source != nil && s.name() == c.Strategy {
		return s.layout(c, setup)
	}
	if i := slices.IndexFunc(migrations, func(s migration) bool { return s.name() == c.Strategy }); i >= 0 {
		return migrations[i].layout(c, setup)
	}
	return layout{}
}

// candidate is a claim that is being planned.
type candidate struct {
	*planned
	draft   *remedy.Draft
	blocker *remedy.Blocker
	live    *corev1.PersistentVolumeClaim
	volume  corev1.PersistentVolume
	work    *work
	// heirHasVolume is set if the claim under a move's new name may hold data.
	heirHasVolume bool
	// noSnapshot says why a cold copy is not made from a snapshot, where the cluster has snapshots at all.
	noSnapshot string
}

// readVolume reads the claim's volume. Only the strategies that need it call it, since the others need no right to read volumes.
// A claim whose volume is gone is Lost, and each of those strategies refuses it.
func (c *candidate) readVolume(ctx context.Context) (err error) {
	if c.volume.Name == "" && c.Volume != "" {
		_, err = kube.Find(ctx, c.draft.Own, "", c.Volume, &c.volume)
	}
	return err
}

// driver returns the CSI driver of the claim's volume, or "" if that is no CSI volume.
func (c *candidate) driver() string {
	return ptr.Deref(c.volume.Spec.CSI, corev1.CSIPersistentVolumeSource{}).Driver
}

func (c *candidate) isBlock() bool {
	return ptr.Deref(c.live.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock
}

// step returns a step for the claim. The title is a format, into which the claim's name is put.
func (c *planned) step(shown step.Visibility, action, title, reason string, do, undo step.Func) step.Step {
	return step.Step{
		ID: action + "/" + c.ID(), Title: fmt.Sprintf(title, c.Name), Report: step.Report{Reason: reason, Visibility: shown}, Do: do, Undo: undo,
	}
}

// summarised gives a step a share in one event that sums it up for all of the plan's claims.
func (c *planned) summarised(format string, s step.Step) step.Step {
	s.Report.Summary = step.Summary{Format: format, Name: c.Name}
	return s
}

// layout is one claim's steps and checks in a plan.
type layout struct {
	steps map[phase][]step.Step
	// These are the claim's parts in the checks that its group makes.
	beforeSnapshot, beforeStop, whileStopping, beforeCutOver, atEnd step.Func
	// These look for a break in the application's run, and in its shutdown. They may be nil.
	watch, watchStop step.Func
	// forecast may be nil.
	forecast func() copier.Forecast
	// stopsForSnapshot reports whether the claim still needs the first of two stops. It is nil if it never does.
	stopsForSnapshot func() bool
}

// first returns the ID of the step with which the claim's migration begins.
func (s layout) first() string {
	if len(s.steps[launch]) == 0 {
		return ""
	}
	return s.steps[launch][0].ID
}

// phase is a place among a group's steps.
// During the stop, all of the group's claims finish one phase before any begins the next, so that their movers run side by side.
type phase int

const (
	// alone is for a claim outside any group.
	alone phase = iota
	launch
	prepared
	// link comes before any object is replaced, since a repaired StatefulSet would make empty claims under the new names.
	link
	beforeSnapshot
	recheck
	// These four lie in the stop for a snapshot.
	launchFlush
	flush
	takeSnapshot
	awaitCut
	// These copy the snapshot while the application runs, and remove it.
	launchClone
	copyClone
	removeClone
	launchStandby
	beforeStop
	fence
	launchLast
	transfer
	dismiss
	cutOver
	bind
	tidy
	releaseOld
)
