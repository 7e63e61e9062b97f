package volume

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// createBackup creates the claim that will take the old volume. It stays Pending until the fence.
func (c *Claim) createBackup(ctx context.Context, env *step.Env) (step.Result, error) {
	volume, err := c.mustBeMarked(ctx, env, c.Volume)
	if err != nil {
		return step.Result{}, err
	}
	backup := &corev1.PersistentVolumeClaim{
		ObjectMeta: c.meta(c.backupName(env), v1alpha1.RoleBackup, env.Status.PlanID),
		Spec: corev1.PersistentVolumeClaimSpec{
			VolumeName:                volume.Name,
			StorageClassName:          &volume.Spec.StorageClassName,
			VolumeAttributesClassName: volume.Spec.VolumeAttributesClassName,
			AccessModes:               volume.Spec.AccessModes,
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: *volume.Spec.Capacity.Storage()},
			},
		},
	}
	if err := c.createHelper(ctx, env, backup); err != nil {
		return step.Result{}, err
	}
	return step.Done("Created backup claim %s/%s for volume %s", c.Namespace, backup.Name, volume.Name)
}

func (c *Claim) removeBackup(ctx context.Context, env *step.Env) (step.Result, error) {
	name := c.backupName(env)
	backup, err := c.helper(ctx, env, name)
	if err != nil {
		return step.Result{}, err
	}
	if backup == nil {
		return step.Done("Removed the unused backup claim %s/%s", c.Namespace, name)
	}
	volume, err := c.marked(ctx, env, backup.Spec.VolumeName)
	if err != nil {
		return step.Result{}, err
	}
	if volume == nil || refersTo(volume, backup) {
		return step.Done("Kept backup claim %s/%s: it holds the data of %s", c.Namespace, name, c.Name)
	}
	if err := step.Delete(ctx, env.Client, backup); err != nil {
		return step.Result{}, err
	}
	return step.Wait("claim %s to go", name)
}

// fence hands the old volume to the backup claim. The original goes Lost: no pod can mount it,
// and nothing else can take its name.
func (c *Claim) fence(ctx context.Context, env *step.Env) (step.Result, error) {
	volume, err := c.mustBeMarked(ctx, env, c.Volume)
	if err != nil {
		return step.Result{}, err
	}
	original, err := c.claim(ctx, env, c.Name)
	if err != nil {
		return step.Result{}, err
	}
	backup, err := c.helper(ctx, env, c.backupName(env))
	if err != nil {
		return step.Result{}, err
	}
	if original == nil || original.UID != c.UID || backup == nil || backup.DeletionTimestamp != nil {
		return step.Result{}, step.Failf("somebody else has deleted %s or its backup claim", c)
	}
	if err := c.point(ctx, env, volume, backup.Name, backup.UID); err != nil {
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
	return step.Done("Fenced %s: volume %s now belongs to backup claim %s", c, volume.Name, backup.Name)
}

func (c *Claim) unfence(ctx context.Context, env *step.Env) (step.Result, error) {
	volume, err := c.marked(ctx, env, c.Volume)
	if volume == nil {
		return step.Result{Done: err == nil}, err
	}
	claim, err := c.claim(ctx, env, c.Name)
	if err != nil {
		return step.Result{}, err
	}
	if claim == nil || claim.DeletionTimestamp != nil || claim.Spec.VolumeName != c.Volume {
		return step.Done("Cannot give volume %s back: somebody else has deleted or replaced %s", volume.Name, c)
	}
	if err := c.point(ctx, env, volume, claim.Name, claim.UID); err != nil {
		return step.Result{}, err
	}
	if result, err := await(ctx, env, claim, corev1.ClaimBound); !result.Done {
		return result, err
	}
	return step.Done("Gave volume %s back to %s", volume.Name, c)
}
