package sidecar

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func (s *sidecars) delete(ctx context.Context, cached *corev1.PersistentVolume) error {
	if !condemned(cached) {
		return nil
	}
	if ours, err := s.serves(ctx, cached.Annotations[provisionedBy]); !ours {
		return err
	}
	// Only the server's word condemns a volume.
	volume := &corev1.PersistentVolume{}
	if err := s.live.Get(ctx, client.ObjectKeyFromObject(cached), volume); err != nil || !condemned(volume) {
		return client.IgnoreNotFound(err)
	}
	if _, err := s.driver.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: volume.Spec.CSI.VolumeHandle}); err != nil {
		return err
	}
	return client.IgnoreNotFound(s.Delete(ctx, volume))
}

func condemned(volume *corev1.PersistentVolume) bool {
	return volume.Spec.CSI != nil && volume.Status.Phase == corev1.VolumeReleased &&
		volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}
