package volume

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// attachmentPoll is how often VolumeAttachments are read, since the controller does not watch them.
const attachmentPoll = 500 * time.Millisecond

func attachments(ctx context.Context, env *step.Env, volumes ...string) ([]storagev1.VolumeAttachment, error) {
	var list storagev1.VolumeAttachmentList
	err := env.Own.List(ctx, &list)
	return slices.DeleteFunc(list.Items, func(a storagev1.VolumeAttachment) bool {
		return a.Spec.Source.PersistentVolumeName == nil || !slices.Contains(volumes, *a.Spec.Source.PersistentVolumeName)
	}), err
}

// Unattached says why one of the volumes is not attached to a node, or returns "". It only improves a message, so it ignores errors.
func Unattached(ctx context.Context, env *step.Env, node string, volumes ...string) string {
	all, _ := attachments(ctx, env, volumes...)
	for _, a := range all {
		name := *a.Spec.Source.PersistentVolumeName
		here := func(other storagev1.VolumeAttachment) bool {
			return other.Spec.NodeName == node && *other.Spec.Source.PersistentVolumeName == name
		}
		switch {
		case here(a) && !a.Status.Attached:
			return fmt.Sprintf("volume %s is not yet attached to node %s%s", name, node, driverSays(a))
		case node != "" && !slices.ContainsFunc(all, here):
			return fmt.Sprintf("volume %s is still attached to node %s%s", name, a.Spec.NodeName, driverSays(a))
		}
	}
	return ""
}

func driverSays(a storagev1.VolumeAttachment) string {
	if said := ptr.Deref(cmp.Or(a.Status.DetachError, a.Status.AttachError), storagev1.VolumeError{}).Message; said != "" {
		return ": " + kube.Shorten(said, 250)
	}
	return ""
}

// AwaitDetached waits until no node has the old volume.
func (m Move) AwaitDetached(ctx context.Context, env *step.Env) (step.Result, error) {
	all, err := attachments(ctx, env, m.Volume)
	if len(all) == 0 {
		return step.SkipUnless(err)
	}
	result := step.Waiting("volume %s to be detached from node %s%s", m.Volume, all[0].Spec.NodeName, driverSays(all[0]))
	result.Again = attachmentPoll
	return result, nil
}

// CSIVolume returns the volume that the claim has now, if that is a CSI driver's, or else "".
func (m Move) CSIVolume(ctx context.Context, env *step.Env) (string, error) {
	claim, err := m.claim(ctx, env, m.Name)
	if claim == nil {
		return "", err
	}
	volume, err := findVolume(ctx, env, claim.Spec.VolumeName)
	if volume == nil || volume.Spec.CSI == nil {
		return "", err
	}
	return volume.Name, nil
}
