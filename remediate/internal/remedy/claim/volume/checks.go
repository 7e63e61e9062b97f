package volume

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// CheckStop keeps the application up if the claim could not be cut over anyway.
func (m Move) CheckStop(ctx context.Context, env *step.Env) (step.Result, error) {
	claim, err := m.Original(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if finalizer := ForeignFinalizer(claim); finalizer != "" {
		return step.Wait("the finalizer %s to be taken off claim %s", finalizer, m.Name)
	}
	_, err = m.CheckHelpers(ctx, env, true)
	return step.SkipUnless(err)
}

// CheckCutOver finds out whether the cut-over would be refused, while going back still takes only one patch.
func (m Move) CheckCutOver(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := m.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, err
	}
	if live == nil || live.GetUID() != m.UID || live.GetDeletionTimestamp() != nil {
		return step.Result{}, step.Failf("somebody else has deleted or replaced %s", m)
	}
	if finalizer := ForeignFinalizer(live); finalizer != "" {
		return step.Result{}, step.Failf("the finalizer %s would keep %s from being replaced", finalizer, m)
	}
	if phase := kube.Text(live, "status.phase"); phase != string(corev1.ClaimLost) {
		return step.Result{}, step.Failf("somebody else has lifted the fence: %s is %s", m, phase)
	}
	if _, err := m.CheckHelpers(ctx, env, true); err != nil {
		return step.Result{}, err
	}
	staging := m.StagingName(env.Status.PlanID)
	pods, err := pvc.PodsMounting(ctx, env.Client, m.Namespace, m.BackupName(env.Status.PlanID), staging)
	if err := cmp.Or(err, m.checkBackupUnused(env, pods)); err != nil {
		return step.Result{}, err
	}
	if pods = writersAmong(pods, staging); len(pods) > 0 {
		return step.Result{}, step.Failf("pod %s has mounted the staging claim of %s, and may have changed the copy", pods[0].Name, m)
	}
	if err := kube.Delete(ctx, env.Client, live.DeepCopy(), client.DryRunAll); err != nil {
		return step.Result{}, err
	}
	return step.SkipUnless(Handling.Prove(ctx, env.Client, m.successor(live, env), live))
}

// backupWriters returns the pods, running or ended, that have got past the fence by mounting the backup claim for writing.
func (m Move) backupWriters(ctx context.Context, env *step.Env) ([]corev1.Pod, error) {
	return writers(ctx, env.Client, m.Namespace, m.BackupName(env.Status.PlanID))
}

func writers(ctx context.Context, c client.Reader, namespace, claim string) ([]corev1.Pod, error) {
	pods, err := pvc.PodsMounting(ctx, c, namespace, claim)
	return writersAmong(pods, claim), err
}

func writersAmong(pods []corev1.Pod, claim string) []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool {
		return pod.Spec.NodeName == "" || !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
			return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim && !v.PersistentVolumeClaim.ReadOnly
		})
	})
}

func (m Move) checkBackupUnused(env *step.Env, pods []corev1.Pod) error {
	if pods = writersAmong(pods, m.BackupName(env.Status.PlanID)); len(pods) > 0 {
		return step.Stuckf(v1alpha1.StuckFenceLifted, "pod %s has mounted the backup claim of %s, so the copy may lack writes", pods[0].Name, m)
	}
	return nil
}

// ForeignFinalizer returns a finalizer that could delay the claim's deletion indefinitely while the application is down, or "".
func ForeignFinalizer(claim metav1.Object) string {
	for _, finalizer := range claim.GetFinalizers() {
		if finalizer != "kubernetes.io/pvc-protection" {
			return finalizer
		}
	}
	return ""
}

// CheckHelpers fails if the staging claim is gone or is being deleted. With withBackup, it checks the backup claim too.
func (m Move) CheckHelpers(ctx context.Context, env *step.Env, withBackup bool) (staging *corev1.PersistentVolumeClaim, err error) {
	if m.InPlace {
		return nil, nil
	}
	if staging, err = m.helper(ctx, env, m.StagingName(env.Status.PlanID)); err != nil {
		return nil, err
	}
	if staging == nil || staging.DeletionTimestamp != nil || m.Note.New != "" && staging.Spec.VolumeName != m.Note.New {
		return nil, step.Failf("somebody else has deleted or replaced the staging claim of %s", m)
	}
	if !withBackup {
		return staging, nil
	}
	backup, err := m.helper(ctx, env, m.BackupName(env.Status.PlanID))
	if err == nil && (backup == nil || backup.DeletionTimestamp != nil || backup.Status.Phase == corev1.ClaimLost) {
		err = step.Failf("somebody else has deleted the backup claim of %s, or taken its volume", m)
	}
	return staging, err
}
