package volume

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// successor returns the claim that takes the original's name and the new volume.
func (c *Claim) successor(original *unstructured.Unstructured, env *step.Env) *unstructured.Unstructured {
	graft := c.Graft(original, env.Status.PlanID)
	_ = unstructured.SetNestedField(graft.Object, c.newVolume(env), "spec", "volumeName")
	return withoutPassingOwners(graft)
}

// withoutPassingOwners drops owners that may be gone, for which the garbage collector would delete the claim.
// A StatefulSet sets them again.
func withoutPassingOwners(claim *unstructured.Unstructured) *unstructured.Unstructured {
	claim.SetOwnerReferences(slices.DeleteFunc(claim.GetOwnerReferences(), func(owner metav1.OwnerReference) bool {
		return owner.Kind == "StatefulSet" || owner.Kind == "Pod"
	}))
	return claim
}

// checkCutOver finds out whether the cut-over would be refused, while going back is still one patch.
func (c *Claim) checkCutOver(ctx context.Context, env *step.Env) error {
	live, err := c.Get(ctx, env.Client)
	if err != nil {
		return err
	}
	if live == nil || live.GetUID() != c.UID || live.GetDeletionTimestamp() != nil {
		return step.Failf("somebody else has deleted or replaced %s", c)
	}
	if finalizer := foreignFinalizer(live); finalizer != "" {
		return step.Failf("the finalizer %s would keep %s from being replaced", finalizer, c)
	}
	if phase := replace.Value(live, "status.phase"); phase != string(corev1.ClaimLost) {
		return step.Failf("somebody else has lifted the fence: %s is %v", c, phase)
	}
	staging, err := c.helper(ctx, env, c.stagingName(env))
	if err != nil {
		return err
	}
	if staging == nil || staging.Spec.VolumeName != c.newVolume(env) {
		return step.Failf("somebody else has deleted or replaced the staging claim of %s", c)
	}
	if err := step.Delete(ctx, env.Client, live.DeepCopy(), client.DryRunAll); err != nil {
		return err
	}
	return replace.Accepted(ctx, env.Client, c.successor(live, env), live)
}

// foreignFinalizer returns a finalizer that could hold the claim for any time, with the application down.
func foreignFinalizer(claim metav1.Object) string {
	for _, finalizer := range claim.GetFinalizers() {
		if finalizer != "kubernetes.io/pvc-protection" {
			return finalizer
		}
	}
	return ""
}

// cutOver takes effect when the new claim exists: from then on a pod may write to the new volume.
func (c *Claim) cutOver(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := c.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, step.Unsure(err)
	}
	if live == nil || replace.Value(live, "spec.volumeName") != c.newVolume(env) {
		if result, err := c.takeName(ctx, env, live); !result.Done {
			return result, err
		}
	}
	return step.Done("Cut %s over to volume %s. Backup claim %s holds the old volume until you delete it",
		c, c.newVolume(env), c.backupName(env))
}

func (c *Claim) takeName(ctx context.Context, env *step.Env, live *unstructured.Unstructured) (step.Result, error) {
	if _, err := c.mustBeMarked(ctx, env, c.Volume); err != nil {
		return step.Result{}, err
	}
	volume, err := c.mustBeMarked(ctx, env, c.newVolume(env))
	if err != nil {
		return step.Result{}, err
	}
	if live != nil && live.GetUID() != c.UID {
		return c.intruder(live)
	}
	// Reserved for the name, the new volume also goes to a claim that somebody else creates first.
	if err := c.point(ctx, env, volume, c.Name, ""); err != nil {
		return step.Result{}, err
	}
	if live != nil {
		if live.GetDeletionTimestamp() == nil {
			if err := replace.Remove(ctx, env, c.String(), false, live); err != nil {
				return step.Result{}, err
			}
		}
		return step.Wait("the old claim %s to go", c.Name)
	}
	snapshot, err := c.Snapshot(ctx, env, c.String())
	if err != nil {
		return step.Result{}, err
	}
	if len(snapshot) == 0 {
		return step.Result{}, step.Failf("somebody else has deleted %s", c)
	}
	_, err = replace.Create(ctx, env, c.successor(snapshot[0], env))
	return step.Result{Done: err == nil}, err
}

// intruder waits on a claim that somebody else created under the name. It may hold data, so it is not ours to delete.
func (c *Claim) intruder(live *unstructured.Unstructured) (step.Result, error) {
	return step.Wait("claim %s, which somebody else has created (UID %s), to bind to the new volume or be deleted",
		c.Name, live.GetUID())
}

// undoCutOver runs only where the new claim could not be created, so the old volume still has every write.
func (c *Claim) undoCutOver(ctx context.Context, env *step.Env) (step.Result, error) {
	if old, err := c.marked(ctx, env, c.Volume); old == nil {
		return step.Result{Done: err == nil}, err
	}
	live, err := c.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, err
	}
	if live != nil && replace.Value(live, "spec.volumeName") == c.newVolume(env) {
		return step.Result{}, step.Failf("%s is on its new volume, which may hold newer data than the old one", c)
	}
	if err := c.returnToStaging(ctx, env); err != nil {
		return step.Result{}, err
	}
	snapshot, err := c.Snapshot(ctx, env, c.String())
	switch {
	case err != nil:
		return step.Result{}, err
	case live != nil && live.GetDeletionTimestamp() != nil:
		return step.Wait("the old claim %s to go", c.Name)
	case len(snapshot) == 0 || live != nil && live.GetUID() == c.UID:
		return step.Skip()
	case live == nil:
		if live, err = replace.Create(ctx, env, withoutPassingOwners(snapshot[0])); err != nil {
			return step.Result{}, err
		}
	}
	if err := replace.RestoreManagers(ctx, env, live, snapshot[0]); err != nil {
		return step.Result{}, err
	}
	return step.Done("Put %s back from its snapshot", c)
}

func (c *Claim) returnToStaging(ctx context.Context, env *step.Env) error {
	volume, err := c.marked(ctx, env, c.newVolume(env))
	if volume == nil {
		return err
	}
	staging, err := c.helper(ctx, env, c.stagingName(env))
	if staging == nil {
		return err
	}
	return c.point(ctx, env, volume, staging.Name, staging.UID)
}

// bind hurries the new claim's binding. Where it cannot, the consumers are started all the same.
func (c *Claim) bind(ctx context.Context, env *step.Env) (step.Result, error) {
	volume, err := c.marked(ctx, env, c.newVolume(env))
	if volume == nil {
		return step.Result{Done: err == nil}, err
	}
	claim, err := c.claim(ctx, env, c.Name)
	if err != nil {
		return step.Result{}, err
	}
	if claim == nil || claim.Spec.VolumeName != volume.Name {
		return step.Done("Somebody else has deleted or replaced %s. Its data is on volume %s", c, volume.Name)
	}
	if err := c.point(ctx, env, volume, claim.Name, claim.UID); err != nil {
		return step.Result{}, err
	}
	return await(ctx, env, claim, corev1.ClaimBound)
}

// settle does what can wait until the application runs again.
func (c *Claim) settle(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := c.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, err
	}
	snapshot, err := c.Snapshot(ctx, env, c.String())
	if err != nil {
		return step.Result{}, err
	}
	volume, err := c.marked(ctx, env, c.newVolume(env))
	if err != nil {
		return step.Result{}, err
	}
	if volume != nil && live != nil && replace.Value(live, "spec.volumeName") == volume.Name && len(snapshot) > 0 {
		if err := replace.RestoreManagers(ctx, env, live, snapshot[0]); err != nil {
			return step.Result{}, err
		}
	}
	backup, err := c.helper(ctx, env, c.backupName(env))
	if backup == nil {
		return step.Result{Done: err == nil}, err
	}
	if !slices.ContainsFunc(env.Status.Backups, func(b v1alpha1.Backup) bool { return b.Name == backup.Name && b.Namespace == c.Namespace }) {
		env.Status.Backups = append(env.Status.Backups, v1alpha1.Backup{
			Namespace: c.Namespace, Name: backup.Name, Claim: c.Name,
			Size: *backup.Spec.Resources.Requests.Storage(), CreatedAt: metav1.Now(),
		})
		env.Status.BytesCopied += c.noted(env, "bytes")
	}
	return step.Skip()
}
