package volume

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
)

// CreateBackup creates the claim that will take the old volume. It stays Pending until the fence.
func (m Move) CreateBackup(ctx context.Context, env *step.Env) (step.Result, error) {
	volume, err := m.ours(ctx, env, m.Volume)
	if err != nil {
		return step.Result{}, err
	}
	// If the claim is gone, the checks in the following steps report that.
	if original, err := m.claim(ctx, env, m.Name); err != nil {
		return step.Result{}, err
	} else if original != nil {
		m.Note.Origin = pvc.OriginOf(original)
	}
	backup := &corev1.PersistentVolumeClaim{
		ObjectMeta: m.Meta(m.BackupName(env.Status.PlanID), v1alpha1.RoleBackup, env.Status.PlanID),
		Spec: corev1.PersistentVolumeClaimSpec{
			VolumeName:                volume.Name,
			StorageClassName:          &volume.Spec.StorageClassName,
			VolumeAttributesClassName: volume.Spec.VolumeAttributesClassName,
			AccessModes:               volume.Spec.AccessModes,
			VolumeMode:                volume.Spec.VolumeMode,
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: *volume.Spec.Capacity.Storage()},
			},
		},
	}
	pvc.SetOrigin(backup, m.Note.Origin)
	if err := m.createHelper(ctx, env, backup); err != nil {
		return step.Result{}, err
	}
	return step.Done("Created backup claim %s/%s for volume %s", m.Namespace, backup.Name, volume.Name)
}

// RemoveBackup removes a backup claim that has not got the old volume.
func (m Move) RemoveBackup(ctx context.Context, env *step.Env) (step.Result, error) {
	name := m.BackupName(env.Status.PlanID)
	backup, err := m.helper(ctx, env, name)
	if err != nil {
		return step.Result{}, err
	}
	if backup == nil {
		return step.Done("The unused backup claim %s/%s is gone", m.Namespace, name)
	}
	volume, err := findVolume(ctx, env, backup.Spec.VolumeName)
	if err != nil {
		return step.Result{}, err
	}
	if volume != nil && refersTo(volume, backup) {
		return step.Leave("Kept backup claim %s/%s: it holds the old volume of %s", m.Namespace, name, m.Name)
	}
	if err := m.CheckOwnership(ctx, env); err != nil {
		return step.Result{}, err
	}
	if err := kube.Delete(ctx, env.Client, backup); err != nil {
		return step.Result{}, err
	}
	return step.Wait("claim %s to go", name)
}

// Fence hands the old volume to the backup claim. The original goes Lost: no pod can mount it,
// and nothing else can take its name.
func (m Move) Fence(ctx context.Context, env *step.Env) (step.Result, error) {
	volume, err := m.ours(ctx, env, m.Volume)
	if err != nil {
		return step.Result{}, err
	}
	original, err := m.claim(ctx, env, m.Name)
	if err != nil {
		return step.Result{}, err
	}
	backup, err := m.helper(ctx, env, m.BackupName(env.Status.PlanID))
	if err != nil {
		return step.Result{}, err
	}
	if original == nil || original.UID != m.UID || backup == nil || backup.DeletionTimestamp != nil {
		return step.Result{}, step.Failf("somebody else has deleted %s or its backup claim", m)
	}
	if err := m.setClaimRef(ctx, env, volume, backup.Name, backup.UID); err != nil {
		return step.Result{}, err
	}
	bound, err := await(ctx, env, backup, corev1.ClaimBound)
	if err != nil {
		return step.Result{}, err
	}
	if lost, err := await(ctx, env, original, corev1.ClaimLost); !lost.Done {
		return lost, err
	}
	if !bound.Done {
		return bound, nil
	}
	return step.Done("Fenced %s: volume %s now belongs to backup claim %s", m, volume.Name, backup.Name)
}

// Unfence gives the old volume back, unless the claim has another by now.
func (m Move) Unfence(ctx context.Context, env *step.Env) (step.Result, error) {
	claim, err := m.claim(ctx, env, m.Name)
	if err != nil {
		return step.Result{}, err
	}
	if claim == nil || claim.DeletionTimestamp != nil {
		return m.missing(ctx, env, m.Volume)
	}
	if claim.Spec.VolumeName != m.Volume {
		return step.Leave("Did not give volume %s back: somebody else has replaced %s", m.Volume, m)
	}
	volume, err := m.ours(ctx, env, m.Volume)
	if err != nil {
		return step.Result{}, err
	}
	if pods, err := m.backupWriters(ctx, env); err != nil {
		return step.Result{}, err
	} else if i := slices.IndexFunc(pods, consumer.MayWrite); i >= 0 {
		return step.Wait("pod %s, which mounts the backup claim of %s, to be stopped by whoever started it", pods[i].Name, m)
	}
	if err := m.setClaimRef(ctx, env, volume, claim.Name, claim.UID); err != nil {
		return step.Result{}, err
	}
	if result, err := await(ctx, env, claim, corev1.ClaimBound); !result.Done {
		return result, err
	}
	return step.Done("Gave volume %s back to %s", volume.Name, m)
}

// missing reports a claim that is gone or is being deleted.
// The plan gets stuck and keeps its hold, since Helm or a StatefulSet would create an empty claim.
func (m Move) missing(ctx context.Context, env *step.Env, volume string) (step.Result, error) {
	helm, err := env.Helm(ctx)
	switch {
	case err != nil:
		return step.Result{}, err
	case helm.Upgraded > 0 && helm.Wants(m.Ref) == nil && m.StatefulSet == "":
		return step.Leave("Left %s deleted: revision %d does not have it. Its data is on volume %s", m, helm.Upgraded, volume)
	}
	return step.Result{}, step.Stuckf(v1alpha1.StuckClaimMissing, "somebody else has deleted %s. Its data is on volume %s", m, volume)
}
