package sidecar

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	provisionedBy = "pv.kubernetes.io/provisioned-by"
	// Kubernetes sets this once no existing volume fits, and the scheduler has placed a late claim.
	wantedFrom = "volume.kubernetes.io/storage-provisioner"
)

func (s *sidecars) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	if claim.DeletionTimestamp != nil || claim.Spec.VolumeName != "" {
		return nil
	}
	if ours, err := s.serves(ctx, claim.Annotations[wantedFrom]); !ours {
		return err
	}
	name := "pvc-" + string(claim.UID)
	if err := s.live.Get(ctx, client.ObjectKey{Name: name}, &corev1.PersistentVolume{}); !apierrors.IsNotFound(err) {
		return err
	}
	volume, err := s.createVolume(ctx, claim, name)
	if err != nil {
		return errors.Join(err, s.warn(ctx, claim, err))
	}
	return s.Create(ctx, volume)
}

func (s *sidecars) createVolume(ctx context.Context, claim *corev1.PersistentVolumeClaim, name string) (*corev1.PersistentVolume, error) {
	class := &storagev1.StorageClass{}
	if err := s.live.Get(ctx, client.ObjectKey{Name: *claim.Spec.StorageClassName}, class); err != nil {
		return nil, err
	}
	parameters, err := resolve(class.Parameters, claim, name)
	if err != nil {
		return nil, err
	}
	if ref := secretRef(parameters, ProvisionerSecret); ref != nil {
		if err := s.live.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, &corev1.Secret{}); err != nil {
			return nil, fmt.Errorf("getting the provisioner's Secret: %w", err)
		}
	}
	source := &corev1.CSIPersistentVolumeSource{Driver: class.Provisioner, NodeStageSecretRef: secretRef(parameters, NodeStageSecret)}
	if *claim.Spec.VolumeMode == corev1.PersistentVolumeFilesystem {
		source.FSType = parameters[FSType]
	}
	maps.DeleteFunc(parameters, func(key, _ string) bool { return strings.HasPrefix(key, reserved) })

	zones, err := s.zones(ctx, claim, class)
	if err != nil {
		return nil, err
	}
	size := *claim.Spec.Resources.Requests.Storage()
	contents, err := s.contents(ctx, claim, class.Provisioner)
	if err != nil {
		return nil, err
	}
	made, err := s.driver.CreateVolume(ctx, &csi.CreateVolumeRequest{
		Name: name, Parameters: parameters, CapacityRange: &csi.CapacityRange{RequiredBytes: size.Value()},
		VolumeCapabilities: capabilities(claim), AccessibilityRequirements: zones, VolumeContentSource: contents,
	})
	if err != nil {
		return nil, err
	}
	source.VolumeHandle, source.VolumeAttributes = made.Volume.VolumeId, made.Volume.VolumeContext
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{provisionedBy: class.Provisioner}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: size},
			AccessModes:                   claim.Spec.AccessModes,
			VolumeMode:                    claim.Spec.VolumeMode,
			ClaimRef:                      reference(claim),
			StorageClassName:              class.Name,
			MountOptions:                  class.MountOptions,
			PersistentVolumeReclaimPolicy: *class.ReclaimPolicy,
			PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: source},
			NodeAffinity:                  s.affinity(made.Volume.AccessibleTopology),
		},
	}, nil
}

func capabilities(claim *corev1.PersistentVolumeClaim) (all []*csi.VolumeCapability) {
	modes := map[corev1.PersistentVolumeAccessMode]csi.VolumeCapability_AccessMode_Mode{
		corev1.ReadWriteOnce:    csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER,
		corev1.ReadWriteOncePod: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER,
		corev1.ReadOnlyMany:     csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY,
		corev1.ReadWriteMany:    csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER,
	}
	for _, mode := range claim.Spec.AccessModes {
		capability := &csi.VolumeCapability{AccessMode: &csi.VolumeCapability_AccessMode{Mode: modes[mode]}}
		capability.AccessType = &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}}
		if *claim.Spec.VolumeMode == corev1.PersistentVolumeBlock {
			capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
		}
		all = append(all, capability)
	}
	return all
}

func (s *sidecars) warn(ctx context.Context, claim *corev1.PersistentVolumeClaim, cause error) error {
	return client.IgnoreAlreadyExists(s.Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: claim.Namespace, Name: "refused-" + string(claim.UID)},
		InvolvedObject: *reference(claim),
		Source:         corev1.EventSource{Component: claim.Annotations[wantedFrom]},
		Type:           corev1.EventTypeWarning,
		Reason:         "ProvisioningFailed",
		Message:        fmt.Sprintf("failed to provision volume with StorageClass %q: %v", *claim.Spec.StorageClassName, cause),
		FirstTimestamp: metav1.Now(),
		LastTimestamp:  metav1.Now(),
	}))
}

func reference(claim *corev1.PersistentVolumeClaim) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID,
	}
}
