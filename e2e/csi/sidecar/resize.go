package sidecar

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// resize grows a volume, and leaves its file system to the kubelet. Admission lets a larger request through only
// for a class that allows it.
func (s *sidecars) resize(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	wanted := *claim.Spec.Resources.Requests.Storage()
	if claim.Status.Phase != corev1.ClaimBound ||
		wanted.Cmp(*claim.Status.Capacity.Storage()) <= 0 || wanted.Cmp(*claim.Status.AllocatedResources.Storage()) <= 0 {
		return nil
	}
	volume := &corev1.PersistentVolume{}
	if err := s.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, volume); err != nil || volume.Spec.CSI == nil {
		return err
	}
	if ours, err := s.serves(ctx, volume.Spec.CSI.Driver); !ours {
		return err
	}
	grown, err := s.driver.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{
		VolumeId: volume.Spec.CSI.VolumeHandle, CapacityRange: &csi.CapacityRange{RequiredBytes: wanted.Value()},
	})
	if err != nil {
		return err
	}
	volume.Spec.Capacity[corev1.ResourceStorage] = wanted
	if err := s.Update(ctx, volume); err != nil {
		return err
	}
	status := &claim.Status
	status.AllocatedResources = volume.Spec.Capacity
	if grown.NodeExpansionRequired {
		status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{
			corev1.ResourceStorage: corev1.PersistentVolumeClaimNodeResizePending,
		}
		status.Conditions = []corev1.PersistentVolumeClaimCondition{{
			Type: corev1.PersistentVolumeClaimFileSystemResizePending, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now(),
		}}
	} else {
		status.Capacity = volume.Spec.Capacity
	}
	return s.Status().Update(ctx, claim)
}
