package volume

import (
	"context"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// CloneName names the claim whose volume is made of the snapshot.
func (c *Claim) CloneName(planID string) string { return c.Derived(v1alpha1.RoleClone, planID) }

// Clone returns that claim. It is like the live claim, because drivers restore a snapshot only into a volume like its origin.
func (c *Claim) Clone(live *corev1.PersistentVolumeClaim, planID string, restoreSize *resource.Quantity) *corev1.PersistentVolumeClaim {
	size := *live.Status.Capacity.Storage()
	if restoreSize != nil && restoreSize.Cmp(size) > 0 {
		size = *restoreSize
	}
	clone := &corev1.PersistentVolumeClaim{
		ObjectMeta: c.Meta(c.CloneName(planID), v1alpha1.RoleClone, planID),
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: live.Spec.AccessModes, VolumeMode: live.Spec.VolumeMode, StorageClassName: live.Spec.StorageClassName,
			VolumeAttributesClassName: live.Spec.VolumeAttributesClassName,
			Resources:                 corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: size}},
			DataSource:                &corev1.TypedLocalObjectReference{APIGroup: new(snapshotv1.GroupName), Kind: Snapshots.Kind, Name: c.SnapshotName(planID)},
		},
	}
	copySettings(clone, live)
	return clone
}

// CreateCloneOn asks for a volume with the snapshot's contents, which a node can use.
func (m Move) CreateCloneOn(ctx context.Context, env *step.Env, node string) (step.Result, error) {
	live, err := m.Original(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	status, err := m.snapshotStatus(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	clone := m.Clone(live, env.Status.PlanID, status.RestoreSize)
	if m.Snapshot.BindsAtOnce && node != "" {
		clone.Annotations[selectedNode] = node
	}
	if err := m.createHelper(ctx, env, clone); err != nil {
		return step.Result{}, err
	}
	return step.Done("Created claim %s/%s from the snapshot of %s", m.Namespace, clone.Name, m.Name)
}

// LiveClone returns the clone's claim. It fails if that, or the snapshot that it still waits for, is gone.
func (m Move) LiveClone(ctx context.Context, env *step.Env) (*corev1.PersistentVolumeClaim, error) {
	clone, err := m.helper(ctx, env, m.CloneName(env.Status.PlanID))
	switch {
	case err != nil:
		return nil, err
	case clone == nil || clone.DeletionTimestamp != nil:
		return nil, step.Failf("somebody else has deleted the clone of %s", m)
	case clone.Status.Phase == corev1.ClaimPending:
		_, err = m.snapshotStatus(ctx, env)
	}
	return clone, err
}

// CheckClone fails if the clone is gone. It also sees to it that its volume goes with it, should somebody else delete it.
func (m Move) CheckClone(ctx context.Context, env *step.Env) (step.Result, error) {
	clone, err := m.LiveClone(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if m.Note.Clone = clone.Spec.VolumeName; m.Snapshot.Retains {
		err = m.letGo(ctx, env, clone)
	}
	return step.SkipUnless(err)
}

// provisioner is the annotation by which the volume controller hands a claim to its provisioner.
const provisioner = "volume.kubernetes.io/storage-provisioner"

// RemoveClone deletes the clone's claim and its volume, whether the plan goes on or back.
func (m Move) RemoveClone(ctx context.Context, env *step.Env) (step.Result, error) {
	name := m.CloneName(env.Status.PlanID)
	clone, err := m.helper(ctx, env, name)
	switch {
	case err != nil:
		return step.Result{}, err
	case clone == nil:
		return m.awaitErased(ctx, env, name)
	case clone.DeletionTimestamp != nil && env.Late:
		return step.Leave("Claim %s/%s is deleted, but something still holds it", m.Namespace, name)
	case m.Snapshot.Retains && clone.Spec.VolumeName == "" && clone.Annotations[provisioner] != "" && clone.DeletionTimestamp == nil:
		// A volume that came after its claim had gone would stay for ever.
		if !env.Late {
			return step.Wait("claim %s to get its volume, so that both can be deleted", name)
		}
		env.Emit(ctx, event.Warning(v1alpha1.ReasonVolumeRetained, "Claim %s/%s has got no volume in time, and is deleted. If a Released volume turns up for it, "+
			"delete that: it holds a copy of the data, and its class retains it", m.Namespace, name).For("late/"+string(clone.UID)))
	}
	if err := m.CheckOwnership(ctx, env); err != nil {
		return step.Result{}, err
	}
	if err := m.letGo(ctx, env, clone); err != nil {
		return step.Result{}, err
	}
	if m.Note.Clone != clone.Spec.VolumeName {
		m.Note.Clone = clone.Spec.VolumeName
		if err := env.Save(ctx); err != nil {
			return step.Result{}, err
		}
	}
	result := step.Waiting("claim %s to go", name)
	result.Progressed = clone.DeletionTimestamp == nil
	return result, kube.Delete(ctx, env.Client, clone)
}

// awaitErased waits for the driver to delete the volume of a clone whose claim has gone. A volume that is retained has been reported already.
func (m Move) awaitErased(ctx context.Context, env *step.Env, claim string) (step.Result, error) {
	volume, err := findVolume(ctx, env, m.Note.Clone)
	switch {
	case err != nil:
		return step.Result{}, err
	case volume == nil || volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete:
		m.Note.Clone = ""
		return step.Done("Claim %s/%s is gone", m.Namespace, claim)
	case env.Late:
		m.Note.Clone = ""
		return step.Leave("Claim %s/%s is gone, but its driver has not deleted volume %s yet, which holds a copy of the data", m.Namespace, claim, volume.Name)
	}
	result := step.Waiting("the driver to delete volume %s of claim %s", volume.Name, claim)
	result.Again = 4 * touchInterval
	return result, nil
}

// letGo has the clone's volume deleted with its claim, whatever the class says, provided that it was made for that claim from our snapshot.
// Any other volume is retained.
func (m Move) letGo(ctx context.Context, env *step.Env, clone *corev1.PersistentVolumeClaim) error {
	volume, err := findVolume(ctx, env, clone.Spec.VolumeName)
	if volume == nil || !refersTo(volume, clone) {
		return err
	}
	distinct, err := m.isDistinct(ctx, env, volume)
	if err != nil {
		return err
	}
	policy := corev1.PersistentVolumeReclaimDelete
	if !distinct || isReadyMade(volume, clone) || volume.Spec.CSI == nil ||
		ptr.Deref(clone.Spec.DataSource, corev1.TypedLocalObjectReference{}).Name != m.SnapshotName(env.Status.PlanID) {
		policy = corev1.PersistentVolumeReclaimRetain
		reportSpared(ctx, env, volume, clone)
	}
	if volume.Spec.PersistentVolumeReclaimPolicy == policy {
		return nil
	}
	return kube.Patch(ctx, env.Own, volume, func() { volume.Spec.PersistentVolumeReclaimPolicy = policy })
}
