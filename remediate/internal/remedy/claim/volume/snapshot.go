package volume

import (
	"context"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Snapshots is the kind VolumeSnapshot.
var Snapshots = kube.Ref{APIVersion: snapshotv1.SchemeGroupVersion.String(), Kind: "VolumeSnapshot"}

// Snapshot says how a claim is snapshotted, and how a volume is made of that snapshot.
type Snapshot struct {
	// Class names the VolumeSnapshotClass.
	Class string `json:"class"`
	// InStop is set if the application is stopped for the snapshot. A snapshot of a volume in use proves nothing about any file.
	InStop bool `json:"inStop,omitempty"`
	// BindsAtOnce and Retains describe the claim's present storage class, which also provides the clone.
	BindsAtOnce bool `json:"bindsAtOnce,omitempty"`
	Retains     bool `json:"retains,omitempty"`
}

// SnapshotName names the claim's VolumeSnapshot.
func (c *Claim) SnapshotName(planID string) string { return c.Derived(v1alpha1.RoleSnapshot, planID) }

// NewSnapshot returns the VolumeSnapshot, without creating it.
func (c *Claim) NewSnapshot(planID string) *snapshotv1.VolumeSnapshot {
	return &snapshotv1.VolumeSnapshot{
		ObjectMeta: c.Meta(c.SnapshotName(planID), v1alpha1.RoleSnapshot, planID),
		Spec: snapshotv1.VolumeSnapshotSpec{
			Source: snapshotv1.VolumeSnapshotSource{PersistentVolumeClaimName: &c.Name}, VolumeSnapshotClassName: &c.Snapshot.Class,
		},
	}
}

// snapshot returns this migration's VolumeSnapshot, or nil.
func (m Move) snapshot(ctx context.Context, env *step.Env) (*snapshotv1.VolumeSnapshot, error) {
	snapshot := &snapshotv1.VolumeSnapshot{}
	if found, err := kube.Find(ctx, env.Client, m.Namespace, m.SnapshotName(env.Status.PlanID), snapshot); !found || m.markOf(snapshot) != m.mark(env) {
		return nil, err
	}
	return snapshot, nil
}

// CheckSnapshot keeps the application up if the claim could not be snapshotted anyway.
// No snapshot and no clone may be there yet, because an older one could hold writes that had not reached the disk.
func (m Move) CheckSnapshot(ctx context.Context, env *step.Env) (step.Result, error) {
	if _, err := m.Original(ctx, env); err != nil {
		return step.Result{}, err
	}
	if _, err := m.CheckHelpers(ctx, env, false); err != nil {
		return step.Result{}, err
	}
	for _, ref := range []kube.Ref{
		Snapshots.In(m.Namespace).Named(m.SnapshotName(env.Status.PlanID)), kube.Claims.In(m.Namespace).Named(m.CloneName(env.Status.PlanID)),
	} {
		switch live, err := ref.Get(ctx, env.Client); {
		case err != nil:
			return step.Result{}, err
		case live != nil:
			return step.Wait("%s, which is not of this try, to be deleted", ref)
		}
	}
	return step.Skip()
}

// ProveSnapshot keeps the application up while the snapshot would be refused, as by a webhook that is down.
func (m Move) ProveSnapshot(ctx context.Context, env *step.Env) (step.Result, error) {
	return step.SkipUnless(env.Client.Create(ctx, m.NewSnapshot(env.Status.PlanID), client.DryRunAll))
}

// TakeSnapshot asks for the snapshot.
func (m Move) TakeSnapshot(ctx context.Context, env *step.Env) (step.Result, error) {
	snapshot, err := m.snapshot(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if snapshot == nil {
		if _, err := m.unreplaced(ctx, env); err != nil {
			return step.Result{}, err
		}
		// A StatefulSet is gone while it is stopped, so only the volume's mark can show whose its claim is.
		if err := m.CheckOwnership(ctx, env); err != nil {
			return step.Result{}, err
		}
		snapshot = m.NewSnapshot(env.Status.PlanID)
		snapshot.Annotations[v1alpha1.MigrationAnnotation] = m.mark(env)
		if err := env.Client.Create(ctx, snapshot); err != nil {
			return step.Result{}, err
		}
	}
	return step.Done("Created VolumeSnapshot %s/%s of %s, with class %s", m.Namespace, snapshot.Name, m.Name, m.Snapshot.Class)
}

// snapshotStatus fails if the snapshot is gone.
func (m Move) snapshotStatus(ctx context.Context, env *step.Env) (snapshotv1.VolumeSnapshotStatus, error) {
	snapshot, err := m.snapshot(ctx, env)
	switch {
	case err != nil:
		return snapshotv1.VolumeSnapshotStatus{}, err
	case snapshot == nil || snapshot.DeletionTimestamp != nil:
		return snapshotv1.VolumeSnapshotStatus{}, step.Failf("somebody else has deleted the snapshot of %s", m)
	}
	return ptr.Deref(snapshot.Status, snapshotv1.VolumeSnapshotStatus{}), nil
}

// cutLag is how long a driver may take to cut a snapshot that it has reported as created. Others are ready only after a long upload.
const cutLag = 2 * time.Second

// AwaitCut waits until the driver has fixed the snapshot's contents. It does not wait for a driver that fails, since the application is down.
// A snapshot that is cut later is still safe, because the mover trusts only what was older than the flush.
func (m Move) AwaitCut(ctx context.Context, env *step.Env) (step.Result, error) {
	status, err := m.snapshotStatus(ctx, env)
	timer := "cut/" + m.ID()
	m.Note.CutInStop = ptr.Deref(status.ReadyToUse, false)
	if err != nil || status.Error != nil || m.Note.CutInStop || status.CreationTime != nil && !env.Within(timer, cutLag) {
		delete(env.Timers, timer)
		return step.SkipUnless(err)
	}
	result := step.Waiting("the driver to cut the snapshot of %s", m.Name)
	result.Again = touchInterval
	return result, nil
}

// errorTime is how long a snapshot may report an error. The snapshot controller tries again by itself, and many errors pass.
const errorTime = 30 * time.Second

// AwaitUsable waits until a volume can be made of the snapshot.
func (m Move) AwaitUsable(ctx context.Context, env *step.Env) (step.Result, error) {
	status, err := m.snapshotStatus(ctx, env)
	timer := "snapshot/" + m.ID()
	if err != nil || ptr.Deref(status.ReadyToUse, false) {
		delete(env.Timers, timer)
		return step.SkipUnless(err)
	}
	result := step.Waiting("the snapshot of %s to be ready", m.Name)
	result.Again = time.Second / 2
	switch {
	case status.Error != nil:
		why := kube.Shorten(ptr.Deref(status.Error.Message, "no reason is given"), 300)
		if result.Message += ": " + why; !env.Within(timer, errorTime) {
			return step.Result{}, step.Failf("the snapshot of %s has failed: %s", m.Name, why)
		}
	case status.BoundVolumeSnapshotContentName != nil:
		delete(env.Timers, timer)
	case !env.Within(timer, errorTime):
		return step.Result{}, step.Failf("no snapshot controller has taken up the snapshot of %s in %s", m.Name, errorTime)
	}
	return result, nil
}

// RemoveSnapshot deletes the snapshot, whether the plan goes on or back. Its class has the driver delete the data too.
func (m Move) RemoveSnapshot(ctx context.Context, env *step.Env) (step.Result, error) {
	name := m.SnapshotName(env.Status.PlanID)
	snapshot, err := m.snapshot(ctx, env)
	switch {
	case err != nil:
		return step.Result{}, err
	case snapshot == nil:
		delete(env.Timers, "snapshot/"+m.ID())
		return step.Done("VolumeSnapshot %s/%s is gone", m.Namespace, name)
	case snapshot.DeletionTimestamp != nil && env.Late:
		return step.Leave("VolumeSnapshot %s/%s is deleted, but its driver has not removed it yet", m.Namespace, name)
	}
	if err := m.CheckOwnership(ctx, env); err != nil {
		return step.Result{}, err
	}
	result := step.Waiting("VolumeSnapshot %s to go", name)
	result.Again, result.Progressed = 4*touchInterval, snapshot.DeletionTimestamp == nil
	return result, kube.Delete(ctx, env.Client, snapshot)
}
