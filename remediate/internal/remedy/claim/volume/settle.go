package volume

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Bind waits for the new claim to be bound, and speeds that up.
// The consumers have not started yet, so if the claim has been deleted, Bind creates it again.
func (m Move) Bind(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := m.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, err
	}
	volume, err := m.ours(ctx, env, m.Note.New)
	if err != nil {
		return step.Result{}, err
	}
	switch {
	case live == nil:
		if result, err := m.missing(ctx, env, m.Note.New); step.StuckReason(err) == "" {
			return result, err
		}
		if err := m.createSuccessor(ctx, env); err != nil {
			return step.Result{}, err
		}
		return step.Result{Message: "waiting for claim " + m.Name + " to be Bound", Again: touchInterval}, nil
	case live.GetDeletionTimestamp() != nil:
		result, err := replace.WaitGone(live)
		result.Stuck = v1alpha1.StuckClaimMissing
		return result, err
	case !m.isOnNewVolume(live):
		return m.awaitForeignClaim(live)
	}
	if err := m.setClaimRef(ctx, env, volume, m.Name, live.GetUID()); err != nil {
		return step.Result{}, err
	}
	return await(ctx, env, kube.As[corev1.PersistentVolumeClaim](live), corev1.ClaimBound)
}

// Record restores the claim's field managers and lists the backup in the status. Both can wait until the application runs again.
func (m Move) Record(ctx context.Context, env *step.Env) (step.Result, error) {
	if err := m.CheckOwnership(ctx, env); err != nil {
		return step.Result{}, err
	}
	live, err := m.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, err
	}
	original, err := m.predecessor(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if live != nil && m.isOnNewVolume(live) && original != nil {
		if err := replace.RestoreManagers(ctx, env, live, original); err != nil {
			return step.Result{}, err
		}
	}
	if m.Vacant {
		// A restore has only one claim, so its bytes are the plan's total.
		env.Status.BytesCopied = m.Note.Bytes
		return step.Skip()
	}
	backup, err := m.helper(ctx, env, m.BackupName(env.Status.PlanID))
	if backup == nil || backup.DeletionTimestamp != nil {
		return step.SkipUnless(err)
	}
	if !slices.ContainsFunc(env.Status.Backups, func(b v1alpha1.Backup) bool { return b.Name == backup.Name && b.Namespace == m.Namespace }) {
		claim := m.Name
		if m.Heir != nil {
			claim = m.Heir.Name
		}
		env.Status.Backups = append(env.Status.Backups, v1alpha1.Backup{
			Namespace: m.Namespace, Name: backup.Name, Claim: claim,
			Size: *backup.Spec.Resources.Requests.Storage(), CreatedAt: metav1.NewTime(env.Now()),
		})
		env.Status.BytesCopied += m.Note.Bytes
	}
	return step.Skip()
}

// Verify checks that the claim is bound to its new volume.
func (m Move) Verify(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := m.Get(ctx, env.Client)
	switch {
	case err != nil:
		return step.Result{}, err
	case live == nil || live.GetDeletionTimestamp() != nil:
		return m.missing(ctx, env, m.Note.New)
	case !m.isOnNewVolume(live):
		return step.Result{}, step.Stuckf(v1alpha1.StuckClaimTaken, "%s is not on volume %s, which has its data", m, m.Note.New)
	case kube.Text(live, "status.phase") != string(corev1.ClaimBound):
		// Somebody has created the claim again by hand, or has taken its volume.
		return m.Bind(ctx, env)
	}
	return step.Skip()
}
