package volume

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// successor returns the claim that takes the original's name and the new volume.
func (m Move) successor(original *kube.Object, env *step.Env) *kube.Object {
	repaired := m.Replacement().Marked(original, env.Status.PlanID)
	_ = unstructured.SetNestedField(repaired.Object, m.Note.New, "spec", "volumeName")
	DropProvenance(repaired, m.Target)
	switch {
	case m.Source != nil:
		pvc.SetOrigin(repaired, m.Source.Origin)
	case m.InPlace:
		pvc.SetOrigin(repaired, pvc.OriginOf(original))
	default:
		pvc.SetOrigin(repaired, m.Note.Origin)
	}
	return withoutTransientOwners(repaired)
}

// withoutTransientOwners drops the owners that may be gone by now, since the garbage collector would then delete the claim.
// A StatefulSet sets them again.
func withoutTransientOwners(claim *kube.Object) *kube.Object {
	claim.SetOwnerReferences(slices.DeleteFunc(claim.GetOwnerReferences(), func(owner metav1.OwnerReference) bool {
		return owner.Kind == kube.StatefulSets.Kind || owner.Kind == kube.Pods.Kind
	}))
	return claim
}

// CutOver replaces the claim with one on the new volume. It takes effect when the new claim exists, since a pod may then write to it.
func (m Move) CutOver(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := m.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, step.Unsure(err)
	}
	if live == nil || !m.isOnNewVolume(live) {
		if result, err := m.takeName(ctx, env, live); !result.Done {
			return result, err
		}
	}
	text := fmt.Sprintf("Cut %s over to volume %s", m, m.Note.New)
	// The backup claim is read only for the message, so an error is ignored.
	if backup, _ := m.helper(ctx, env, m.BackupName(env.Status.PlanID)); backup != nil && backup.DeletionTimestamp == nil {
		text += ". Backup claim " + backup.Name + " holds the old volume until you delete it"
	}
	return step.Done("%s", text)
}

func (m Move) isOnNewVolume(claim *kube.Object) bool {
	return m.Note.New != "" && kube.Text(claim, "spec.volumeName") == m.Note.New && (!m.InPlace || kube.Same(claim, m.Target, "spec.accessModes"))
}

func (m Move) takeName(ctx context.Context, env *step.Env, live *kube.Object) (step.Result, error) {
	old, err := m.ours(ctx, env, m.Volume)
	if err != nil {
		return step.Result{}, err
	}
	// The controller may have been down since the last check. If the application has had the old volume meanwhile, the copy is stale.
	if m.holderName(old) != m.BackupName(env.Status.PlanID) {
		return step.Result{}, step.Stuckf(v1alpha1.StuckFenceLifted, "somebody else has lifted the fence of %s, so the copy may lack writes", m)
	}
	pods, err := m.backupWriters(ctx, env)
	if err := cmp.Or(err, m.checkBackupUnused(env, pods)); err != nil {
		return step.Result{}, err
	}
	volume, err := m.ours(ctx, env, m.Note.New)
	if err != nil {
		return step.Result{}, err
	}
	if live != nil && live.GetUID() != m.UID {
		if kube.Text(live, "spec.volumeName") == m.Volume {
			return step.Result{}, step.Stuckf(v1alpha1.StuckFenceLifted, "somebody else has created %s again, for the old volume", m)
		}
		return m.awaitForeignClaim(live)
	}
	return m.replaceClaim(ctx, env, volume, live)
}

// replaceClaim replaces the original claim, if that is still there, with one for the volume.
func (m Move) replaceClaim(ctx context.Context, env *step.Env, volume *corev1.PersistentVolume, live *kube.Object) (step.Result, error) {
	// The new volume is reserved for the claim's name, so a claim that somebody else creates first gets it too.
	if err := m.setClaimRef(ctx, env, volume, m.Name, ""); err != nil {
		return step.Result{}, err
	}
	if live != nil {
		if live.GetDeletionTimestamp() == nil {
			if err := Handling.Remove(ctx, env, m.String(), live); err != nil {
				return step.Result{}, err
			}
		}
		return step.Wait("the old claim %s to go", m.Name)
	}
	return step.SkipUnless(m.createSuccessor(ctx, env))
}

func (m Move) createSuccessor(ctx context.Context, env *step.Env) error {
	original, err := m.predecessor(ctx, env)
	if err != nil {
		return err
	}
	if original == nil {
		return step.Stuckf(v1alpha1.StuckClaimMissing, "somebody else has deleted %s", m)
	}
	_, err = Handling.Create(ctx, env, m.successor(original, env))
	return err
}

// awaitForeignClaim waits on a claim that somebody else created under the name. It may hold data, so it is not ours to delete.
func (m Move) awaitForeignClaim(live *kube.Object) (step.Result, error) {
	result := step.Waiting("claim %s, which somebody else has created (UID %s), to bind to volume %s or be deleted", m.Name, live.GetUID(), m.Note.New)
	result.Stuck = v1alpha1.StuckClaimTaken
	return result, nil
}

// UndoCutOver puts the original claim back. It runs only if the new claim could not be created, so the old volume still has every write.
func (m Move) UndoCutOver(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := m.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, err
	}
	if live != nil && m.isOnNewVolume(live) {
		return step.Leave("Left %s on its new volume, where somebody else has put it", m)
	}
	takeBack := m.returnToStaging
	if m.InPlace {
		takeBack = m.restoreModes
	}
	if err := takeBack(ctx, env); err != nil {
		return step.Result{}, err
	}
	snapshot, err := replace.Snapshot(ctx, env, m.Ref, m.String())
	switch {
	case err != nil:
		return step.Result{}, err
	case live != nil && live.GetDeletionTimestamp() != nil:
		return step.Wait("the old claim %s to go", m.Name)
	case len(snapshot) == 0 || live != nil && (live.GetUID() == m.UID || !m.Note.PuttingBack):
		return step.Skip()
	case live == nil:
		if err := m.CheckOwnership(ctx, env); err != nil {
			return step.Result{}, err
		}
		m.Note.PuttingBack = true
		if err := env.Save(ctx); err != nil {
			return step.Result{}, err
		}
		if live, err = Handling.Create(ctx, env, withoutTransientOwners(snapshot[0])); err != nil {
			return step.Result{}, err
		}
	}
	if err := replace.RestoreManagers(ctx, env, live, snapshot[0]); err != nil {
		return step.Result{}, err
	}
	return step.Done("Put %s back from its snapshot", m)
}

// returnToStaging gives the new volume back to the staging claim, so that a new claim of the original name does not get the copy.
func (m Move) returnToStaging(ctx context.Context, env *step.Env) error {
	volume, err := m.ours(ctx, env, m.Note.New)
	if step.StuckReason(err) != "" {
		return nil
	} else if err != nil {
		return err
	}
	staging, err := m.helper(ctx, env, m.StagingName(env.Status.PlanID))
	if err != nil {
		return err
	}
	return m.setClaimRef(ctx, env, volume, m.StagingName(env.Status.PlanID), ptr.Deref(staging, corev1.PersistentVolumeClaim{}).UID)
}
