package volume

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// This file holds every write that is made with our own rights.

// RetainOld sets the claim's volume to Retain. It begins a migration, or begins it again, so it clears the note.
func (m Move) RetainOld(ctx context.Context, env *step.Env) (step.Result, error) {
	claim, err := m.Original(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	*m.Note = Note{}
	return m.retain(ctx, env, claim, &m.Note.Old)
}

// RetainNew sets the staging claim's volume to Retain. It comes after the first mover, since some classes bind only then.
func (m Move) RetainNew(ctx context.Context, env *step.Env) (step.Result, error) {
	staging, err := m.helper(ctx, env, m.StagingName(env.Status.PlanID))
	if err != nil {
		return step.Result{}, err
	}
	if staging == nil || staging.DeletionTimestamp != nil || staging.Spec.VolumeName == "" {
		return step.Result{}, step.Failf("somebody else has deleted the staging claim %s", m.StagingName(env.Status.PlanID))
	}
	return m.retain(ctx, env, staging, &m.Note.New)
}

// retain marks a claim's volume and keeps it from being reclaimed, in one write that also records its policy.
func (m Move) retain(ctx context.Context, env *step.Env, claim *corev1.PersistentVolumeClaim, record *string) (step.Result, error) {
	volume, err := findVolume(ctx, env, claim.Spec.VolumeName)
	if err != nil {
		return step.Result{}, err
	}
	if volume == nil || !refersTo(volume, claim) {
		return step.Result{}, step.Failf("volume %s does not belong to claim %s", claim.Spec.VolumeName, claim.Name)
	}
	policy := cmp.Or(m.policyOf(volume), volume.Spec.PersistentVolumeReclaimPolicy)
	*record = volume.Name
	if m.Note.Policies == nil {
		m.Note.Policies = map[string]corev1.PersistentVolumeReclaimPolicy{}
	}
	m.Note.Policies[volume.Name] = policy
	if err := env.Save(ctx); err != nil {
		return step.Result{}, err
	}
	if err := kube.Patch(ctx, env.Own, volume, func() {
		metav1.SetMetaDataAnnotation(&volume.ObjectMeta, v1alpha1.ReclaimPolicyAnnotation, string(policy))
		metav1.SetMetaDataAnnotation(&volume.ObjectMeta, v1alpha1.MigrationAnnotation, m.mark(env))
		volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	}); err != nil {
		return step.Result{}, err
	}
	return step.Done("Set volume %s of claim %s to Retain", volume.Name, claim.Name)
}

// policyOf returns the reclaim policy to restore, or "".
func (m Move) policyOf(volume *corev1.PersistentVolume) corev1.PersistentVolumeReclaimPolicy {
	return cmp.Or(corev1.PersistentVolumeReclaimPolicy(volume.Annotations[v1alpha1.ReclaimPolicyAnnotation]), m.Note.Policies[volume.Name])
}

// inheritsRetain reports whether a volume has taken the place of one that was on Retain. The data must not lose that protection.
func (m Move) inheritsRetain(volume *corev1.PersistentVolume) bool {
	return m.holderName(volume) == m.Name &&
		(m.Note.Policies[m.Note.Old] == corev1.PersistentVolumeReclaimRetain || m.Vacant && m.Source.Retained)
}

// ReleaseOld takes our mark off the old volume, and restores its reclaim policy.
func (m Move) ReleaseOld(ctx context.Context, env *step.Env) (step.Result, error) {
	return m.release(ctx, env, m.Note.Old)
}

// ReleaseNew takes our mark off the new volume, and restores its reclaim policy.
func (m Move) ReleaseNew(ctx context.Context, env *step.Env) (step.Result, error) {
	return m.release(ctx, env, m.Note.New)
}

// release takes our mark off a volume.
// It restores the reclaim policy only if a live claim holds the volume, since Delete would otherwise erase it at once.
func (m Move) release(ctx context.Context, env *step.Env, name string) (step.Result, error) {
	volume, err := findVolume(ctx, env, name)
	if volume == nil {
		return step.SkipUnless(err)
	}
	if m.isLinked(env, volume) {
		if err := kube.Patch(ctx, env.Own, volume, func() { delete(volume.Annotations, v1alpha1.MigrationAnnotation) }); err != nil {
			return step.Result{}, err
		}
		return step.Done("Volume %s stays on Retain until the move of %s is over", name, m)
	}
	// If this step runs again after it has removed the mark, nothing may be left that proves our ownership.
	if policy := volume.Spec.PersistentVolumeReclaimPolicy; (m.InPlace || m.Vacant) && m.markOf(volume) == "" && m.holderName(volume) == m.Name &&
		(policy == m.policyOf(volume) || m.inheritsRetain(volume)) {
		return step.Done("Set volume %s of claim %s back to %s", name, m.Name, policy)
	}
	if err := m.mayWrite(ctx, env, volume); step.StuckReason(err) != "" {
		return step.Leave("Left volume %s on %s: it is no longer part of this migration", name, volume.Spec.PersistentVolumeReclaimPolicy)
	} else if err != nil {
		return step.Result{}, err
	}
	holder, err := m.holder(ctx, env, volume)
	if err != nil {
		return step.Result{}, err
	}
	if holder != nil && volume.Status.Phase != corev1.VolumeBound {
		return step.Result{Message: "waiting for volume " + name + " to be Bound", Again: touchInterval}, nil
	}
	if err := kube.Patch(ctx, env.Own, volume, func() {
		if policy := &volume.Spec.PersistentVolumeReclaimPolicy; holder != nil && *policy == corev1.PersistentVolumeReclaimRetain && !m.inheritsRetain(volume) {
			*policy = cmp.Or(m.policyOf(volume), *policy)
		}
		delete(volume.Annotations, v1alpha1.MigrationAnnotation)
		delete(volume.Annotations, v1alpha1.ReclaimPolicyAnnotation)
	}); err != nil {
		return step.Result{}, err
	}
	if holder == nil {
		return step.Leave("Left volume %s on %s, because no claim holds it", name, volume.Spec.PersistentVolumeReclaimPolicy)
	}
	return step.Done("Set volume %s of claim %s back to %s", name, holder.Name, volume.Spec.PersistentVolumeReclaimPolicy)
}

// holder returns the live claim in this namespace that is bound to a volume, or nil.
func (m Move) holder(ctx context.Context, env *step.Env, volume *corev1.PersistentVolume) (*corev1.PersistentVolumeClaim, error) {
	if m.holderName(volume) == "" {
		return nil, nil
	}
	claim, err := m.claim(ctx, env, m.holderName(volume))
	if claim == nil || claim.DeletionTimestamp != nil || !refersTo(volume, claim) || claim.Spec.VolumeName != volume.Name {
		return nil, err
	}
	return claim, nil
}

// retainIfInDoubt keeps the staging claim's volume from being reclaimed, unless it clearly holds only our copy.
// The volume may have existed before, and some classes give two claims the same directory.
func (m Move) retainIfInDoubt(ctx context.Context, env *step.Env, staging *corev1.PersistentVolumeClaim) error {
	volume, err := findVolume(ctx, env, staging.Spec.VolumeName)
	if volume == nil || !refersTo(volume, staging) {
		return err
	}
	distinct, err := m.isDistinct(ctx, env, volume)
	if err != nil {
		return err
	}
	// A CSI volume's handle does not show where its data lies, so only a mover's success proves that it is a separate place.
	unproven := volume.Spec.CSI != nil && !m.Note.Copied
	if distinct && !isReadyMade(volume, staging) && !unproven && !m.Note.Foreign {
		return nil
	}
	if err := kube.Patch(ctx, env.Own, volume, func() { volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain }); err != nil {
		return err
	}
	reportSpared(ctx, env, volume, staging)
	return nil
}

// isReadyMade reports whether a claim has got a volume that was not provisioned for it.
func isReadyMade(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	return volume.Annotations[ProvisionedBy] == "" || volume.CreationTimestamp.Before(&claim.CreationTimestamp)
}

func reportSpared(ctx context.Context, env *step.Env, volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) {
	env.Emit(ctx, event.Warning(v1alpha1.ReasonVolumeRetained,
		"Left volume %s of claim %s on Retain, since it may hold more than our copy. Check it before you delete it", volume.Name, claim.Name).For("spared/"+volume.Name))
}

// isDistinct reports whether a volume is known to be a different place from both the claim's own volume and the one that is copied.
func (m Move) isDistinct(ctx context.Context, env *step.Env, volume *corev1.PersistentVolume) (bool, error) {
	for i, name := range []string{m.Volume, m.DataVolume(ctx, env)} {
		other, err := findVolume(ctx, env, name)
		switch {
		case err != nil:
			return false, err
		case other == nil && i == 0 && m.Vacant:
		case other == nil, equality.Semantic.DeepEqual(volume.Spec.PersistentVolumeSource, other.Spec.PersistentVolumeSource):
			return false, nil
		}
	}
	return true, nil
}

// markMove ties a volume to a move, and sets it to Retain. The policy to restore is the volume's own, unless another is given.
func markMove(ctx context.Context, env *step.Env, volume *corev1.PersistentVolume, mark string, policy corev1.PersistentVolumeReclaimPolicy) error {
	return kube.Patch(ctx, env.Own, volume, func() {
		metav1.SetMetaDataAnnotation(&volume.ObjectMeta, v1alpha1.ReclaimPolicyAnnotation, string(cmp.Or(policy, originalPolicy(volume))))
		volume.Annotations[v1alpha1.MoveAnnotation], volume.Spec.PersistentVolumeReclaimPolicy = mark, corev1.PersistentVolumeReclaimRetain
	})
}

// unmarkMove undoes markMove, but restores the reclaim policy only if that is safe, and no plan's mark is left.
func unmarkMove(ctx context.Context, env *step.Env, volume *corev1.PersistentVolume, safe bool) error {
	return kube.Patch(ctx, env.Own, volume, func() {
		delete(volume.Annotations, v1alpha1.MoveAnnotation)
		if volume.Annotations[v1alpha1.MigrationAnnotation] != "" {
			return
		}
		if safe {
			volume.Spec.PersistentVolumeReclaimPolicy = originalPolicy(volume)
		}
		delete(volume.Annotations, v1alpha1.ReclaimPolicyAnnotation)
	})
}

// setModes replaces the volume's whole list of access modes, since the kubelet passes only the first on to the driver.
func (m Move) setModes(ctx context.Context, env *step.Env, volume *corev1.PersistentVolume, modes []corev1.PersistentVolumeAccessMode) error {
	return kube.Patch(ctx, env.Own, volume, func() { volume.Spec.AccessModes = modes })
}

// setClaimRef hands one of our volumes to a claim in this namespace. Without a UID, it reserves the volume for that name.
func (m Move) setClaimRef(ctx context.Context, env *step.Env, volume *corev1.PersistentVolume, name string, uid types.UID) error {
	return reserveFor(ctx, env, volume, m.Namespace, name, uid)
}

func reserveFor(ctx context.Context, env *step.Env, volume *corev1.PersistentVolume, namespace, name string, uid types.UID) error {
	if ref := volume.Spec.ClaimRef; ref != nil && ref.Namespace == namespace && ref.Name == name && ref.UID == uid {
		return nil
	}
	return kube.Patch(ctx, env.Own, volume, func() {
		volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		volume.Spec.ClaimRef = &corev1.ObjectReference{
			APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: namespace, Name: name, UID: uid,
		}
	})
}
