package volume

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// This file holds every write that is made with our own rights. A volume is marked only while its claimRef ties
// it to the release's claim, and from then on is written only if it bears that mark, which no tenant can forge.

func (c *Claim) mark(env *step.Env) string {
	return strings.Join([]string{string(env.Owner.UID), env.Status.PlanID, c.Namespace, c.Name}, "/")
}

func (c *Claim) newVolumeKey() string { return "volume/" + c.String() }

func (c *Claim) newVolume(env *step.Env) string { return env.Noted(c.newVolumeKey()) }

// marked returns nil unless the volume bears this migration's mark.
func (c *Claim) marked(ctx context.Context, env *step.Env, name string) (*corev1.PersistentVolume, error) {
	if name == "" {
		return nil, nil
	}
	volume := &corev1.PersistentVolume{}
	if found, err := step.Find(ctx, env.Own, "", name, volume); !found || volume.Annotations[v1alpha1.MigrationAnnotation] != c.mark(env) {
		return nil, err
	}
	return volume, nil
}

func (c *Claim) mustBeMarked(ctx context.Context, env *step.Env, name string) (*corev1.PersistentVolume, error) {
	volume, err := c.marked(ctx, env, name)
	if volume == nil && err == nil {
		err = step.Failf("volume %q is gone, or is not marked as part of the migration of %s", name, c)
	}
	return volume, err
}

// leave ends a clean-up that the old volume's mark does not vouch for.
func (c *Claim) leave(name string, err error) (step.Result, error) {
	if err != nil {
		return step.Result{}, err
	}
	return step.Done("Left %s/%s, if it exists, for you to delete: volume %s is gone or no longer bears our mark", c.Namespace, name, c.Volume)
}

func refersTo(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	ref := volume.Spec.ClaimRef
	return ref != nil && ref.Namespace == claim.Namespace && ref.Name == claim.Name && ref.UID == claim.UID
}

// retain marks a claim's volume and keeps it from being reclaimed, in one write that also records its policy.
func (c *Claim) retain(ctx context.Context, env *step.Env, claim *corev1.PersistentVolumeClaim) (step.Result, error) {
	volume := &corev1.PersistentVolume{}
	found, err := step.Find(ctx, env.Own, "", claim.Spec.VolumeName, volume)
	if err != nil {
		return step.Result{}, err
	}
	if !found || !refersTo(volume, claim) {
		return step.Result{}, step.Failf("volume %s does not belong to claim %s", claim.Spec.VolumeName, claim.Name)
	}
	if err := step.Patch(ctx, env.Own, volume, func() {
		if volume.Annotations[v1alpha1.ReclaimPolicyAnnotation] == "" {
			metav1.SetMetaDataAnnotation(&volume.ObjectMeta, v1alpha1.ReclaimPolicyAnnotation, string(volume.Spec.PersistentVolumeReclaimPolicy))
		}
		metav1.SetMetaDataAnnotation(&volume.ObjectMeta, v1alpha1.MigrationAnnotation, c.mark(env))
		volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	}); err != nil {
		return step.Result{}, err
	}
	return step.Done("Set volume %s of claim %s to Retain", volume.Name, claim.Name)
}

// released takes the mark off. The reclaim policy goes back only where a live claim holds the volume,
// since Delete would otherwise erase it at once.
func (c *Claim) released(ctx context.Context, env *step.Env, name string) (step.Result, error) {
	volume := &corev1.PersistentVolume{}
	if name == "" {
		return step.Skip()
	}
	if found, err := step.Find(ctx, env.Own, "", name, volume); !found {
		return step.Result{Done: err == nil}, err
	}
	var holder *corev1.PersistentVolumeClaim
	if ref := volume.Spec.ClaimRef; ref != nil && ref.Namespace == c.Namespace {
		claim, err := c.claim(ctx, env, ref.Name)
		if err != nil {
			return step.Result{}, err
		}
		if claim != nil && claim.DeletionTimestamp == nil && refersTo(volume, claim) && claim.Spec.VolumeName == name {
			holder = claim
		}
	}
	if volume.Annotations[v1alpha1.MigrationAnnotation] == c.mark(env) {
		if holder != nil && volume.Status.Phase != corev1.VolumeBound {
			return step.Result{Message: "waiting for volume " + name + " to be Bound", Again: nudgeInterval}, nil
		}
		if err := step.Patch(ctx, env.Own, volume, func() {
			if holder != nil {
				volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimPolicy(volume.Annotations[v1alpha1.ReclaimPolicyAnnotation])
			}
			delete(volume.Annotations, v1alpha1.MigrationAnnotation)
			delete(volume.Annotations, v1alpha1.ReclaimPolicyAnnotation)
		}); err != nil {
			return step.Result{}, err
		}
	} else if holder == nil {
		return step.Skip()
	}
	if holder == nil {
		return step.Done("Left volume %s on Retain, because no claim holds it", name)
	}
	return step.Done("Set volume %s of claim %s back to %s", name, holder.Name, volume.Spec.PersistentVolumeReclaimPolicy)
}

// spare keeps the staging claim's volume from being reclaimed, unless it is clear that it holds only our copy.
// It may have been ready-made, and some classes give two claims the same directory.
func (c *Claim) spare(ctx context.Context, env *step.Env, staging *corev1.PersistentVolumeClaim) error {
	volume := &corev1.PersistentVolume{}
	if found, err := step.Find(ctx, env.Own, "", staging.Spec.VolumeName, volume); !found || !refersTo(volume, staging) {
		return err
	}
	old, err := c.marked(ctx, env, c.Volume)
	if old == nil {
		return err
	}
	readyMade := volume.Annotations["pv.kubernetes.io/provisioned-by"] == "" || volume.CreationTimestamp.Before(&staging.CreationTimestamp)
	// A driver's handle does not show where the data lies, so there only a mover's success does.
	unproven := volume.Spec.CSI != nil && c.noted(env, "copied") == 0
	if !readyMade && !unproven && c.noted(env, "foreign") == 0 &&
		!equality.Semantic.DeepEqual(volume.Spec.PersistentVolumeSource, old.Spec.PersistentVolumeSource) {
		return nil
	}
	if err := step.Patch(ctx, env.Own, volume, func() { volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain }); err != nil {
		return err
	}
	return env.Event(ctx, "spared/"+volume.Name, corev1.EventTypeWarning, v1alpha1.ReasonVolumeRetained, fmt.Sprintf(
		"Left volume %s of claim %s on Retain, since it may hold more than our copy. Check it before you delete it", volume.Name, staging.Name))
}

// point hands a marked volume to a claim beside this one. Without a UID, it is reserved for the name.
func (c *Claim) point(ctx context.Context, env *step.Env, volume *corev1.PersistentVolume, name string, uid types.UID) error {
	if ref := volume.Spec.ClaimRef; ref != nil && ref.Namespace == c.Namespace && ref.Name == name && ref.UID == uid {
		return nil
	}
	return step.Patch(ctx, env.Own, volume, func() {
		volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		volume.Spec.ClaimRef = &corev1.ObjectReference{
			APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: c.Namespace, Name: name, UID: uid,
		}
	})
}
