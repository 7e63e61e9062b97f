package sidecar

import (
	"context"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

const (
	attachFinalizer = "e2e.helm-remediator.dev/attacher"
	// volumeHandle is kept on the attachment, which can outlive its PersistentVolume.
	volumeHandle = "e2e.helm-remediator.dev/volume-handle"
)

func (s *sidecars) attach(ctx context.Context, attachment *storagev1.VolumeAttachment) error {
	if ours, err := s.serves(ctx, attachment.Spec.Attacher); !ours {
		return err
	}
	// A stale copy could attach again what has been detached, with no object left to tell of it.
	if err := s.live.Get(ctx, client.ObjectKeyFromObject(attachment), attachment); err != nil {
		return client.IgnoreNotFound(err)
	}
	if attachment.DeletionTimestamp != nil {
		return s.detach(ctx, attachment)
	}
	if attachment.Status.Attached {
		return nil
	}
	if controllerutil.AddFinalizer(attachment, attachFinalizer) {
		volume := &corev1.PersistentVolume{}
		if err := s.Get(ctx, client.ObjectKey{Name: *attachment.Spec.Source.PersistentVolumeName}, volume); err != nil {
			return err
		}
		metav1.SetMetaDataAnnotation(&attachment.ObjectMeta, volumeHandle, volume.Spec.CSI.VolumeHandle)
		if err := s.Update(ctx, attachment); err != nil {
			return err
		}
	}
	call, cancel := context.WithTimeout(ctx, CallLimit)
	defer cancel()
	_, err := s.driver.ControllerPublishVolume(call, &csi.ControllerPublishVolumeRequest{
		VolumeId: attachment.Annotations[volumeHandle], NodeId: attachment.Spec.NodeName,
	})
	before := client.MergeFrom(attachment.DeepCopy())
	attachment.Status.Attached, attachment.Status.AttachError = err == nil, volumeError(err)
	return errors.Join(err, s.Status().Patch(ctx, attachment, before))
}

func (s *sidecars) detach(ctx context.Context, attachment *storagev1.VolumeAttachment) error {
	before := client.MergeFrom(attachment.DeepCopy())
	_, err := s.driver.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{
		VolumeId: attachment.Annotations[volumeHandle], NodeId: attachment.Spec.NodeName,
	})
	if err != nil {
		attachment.Status.DetachError = volumeError(err)
		return errors.Join(err, s.Status().Patch(ctx, attachment, before))
	}
	controllerutil.RemoveFinalizer(attachment, attachFinalizer)
	return client.IgnoreNotFound(s.Patch(ctx, attachment, before))
}

// volumeError has no time, so that the same error again is no change, and does not cut the back-off short.
func volumeError(err error) *storagev1.VolumeError {
	if err == nil {
		return nil
	}
	return &storagev1.VolumeError{Message: err.Error()}
}
