package snapshotter

import (
	"context"
	"errors"
	"fmt"
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const kind = "VolumeSnapshot"

func claimName(snapshot *snapshotv1.VolumeSnapshot) string {
	return ptr.Deref(snapshot.Spec.Source.PersistentVolumeClaimName, "")
}

func (s *standIn) claimOf(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot) (*corev1.PersistentVolumeClaim, error) {
	if claimName(snapshot) == "" {
		return nil, errors.New("the stand-in takes only snapshots of claims")
	}
	claim := &corev1.PersistentVolumeClaim{}
	return claim, s.Get(ctx, client.ObjectKey{Namespace: snapshot.Namespace, Name: claimName(snapshot)}, claim)
}

func (s *standIn) volumeOf(ctx context.Context, claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolume, error) {
	if claim.Status.Phase != corev1.ClaimBound {
		return nil, fmt.Errorf("the PVC %s is not yet bound to a PV, will not attempt to take a snapshot", claim.Name)
	}
	volume := &corev1.PersistentVolume{}
	switch err := s.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, volume); {
	case err != nil:
		return nil, err
	case volume.Spec.ClaimRef == nil || volume.Spec.ClaimRef.UID != claim.UID:
		return nil, errors.New("claim in dataSource not bound or invalid")
	case volume.Spec.CSI == nil:
		return nil, fmt.Errorf("cannot find CSI PersistentVolumeSource for volume %s", volume.Name)
	}
	return volume, nil
}

// releaseClaim takes the finalizer off a snapshot's claim, unless any snapshot of that claim is not ready. The given
// one does not count once it is being deleted.
func (s *standIn) releaseClaim(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot) error {
	if claimName(snapshot) == "" {
		return nil
	}
	claim, err := s.claimOf(ctx, snapshot)
	if err != nil || !slices.Contains(claim.Finalizers, ClaimFinalizer) {
		return client.IgnoreNotFound(err)
	}
	var all snapshotv1.VolumeSnapshotList
	if err := s.List(ctx, &all, client.InNamespace(snapshot.Namespace)); err != nil {
		return err
	}
	for _, other := range all.Items {
		if claimName(&other) == claim.Name && !ready(&other) && (other.UID != snapshot.UID || snapshot.DeletionTimestamp == nil) {
			return nil
		}
	}
	return dropFinalizers(ctx, s, claim, ClaimFinalizer)
}

// sourceOf returns the name of the snapshot that a claim is made of, if any.
func sourceOf(claim *corev1.PersistentVolumeClaim) string {
	if source := claim.Spec.DataSource; source != nil && source.Kind == kind && ptr.Deref(source.APIGroup, "") == snapshotv1.GroupName {
		return source.Name
	}
	return ""
}

// restoring reports whether a claim waits for a volume made of the snapshot.
func (s *standIn) restoring(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot) (bool, error) {
	var claims corev1.PersistentVolumeClaimList
	err := s.List(ctx, &claims, client.InNamespace(snapshot.Namespace))
	return slices.ContainsFunc(claims.Items, func(claim corev1.PersistentVolumeClaim) bool {
		return sourceOf(&claim) == snapshot.Name && claim.Status.Phase == corev1.ClaimPending
	}), err
}

// Source does what external-provisioner does before it has a driver make a claim's volume. It returns the handle of
// the snapshot to fill that with, or nothing for a claim that names none.
//
// The finalizer that it sets comes off as soon as no claim waits. The real provisioner needs a periodic sweep for
// that if the claim has been deleted.
func Source(ctx context.Context, c client.Client, claim *corev1.PersistentVolumeClaim, driver string) (handle string, _ error) {
	name := sourceOf(claim)
	if name == "" {
		return "", nil
	}
	snapshot, content := &snapshotv1.VolumeSnapshot{}, &snapshotv1.VolumeSnapshotContent{}
	switch err := c.Get(ctx, client.ObjectKey{Namespace: claim.Namespace, Name: name}, snapshot); {
	case err != nil:
		return "", fmt.Errorf("error getting snapshot %s from api server: %w", name, err)
	case snapshot.DeletionTimestamp != nil && !slices.Contains(snapshot.Finalizers, provisionerFinalizer):
		return "", fmt.Errorf("snapshot %s is being deleted", name)
	case !ready(snapshot):
		return "", fmt.Errorf("snapshot %s is not Ready", name)
	}
	switch err, size := c.Get(ctx, client.ObjectKey{Name: contentName(snapshot)}, content), claim.Spec.Resources.Requests.Storage(); {
	case err != nil:
		return "", err
	case content.Spec.Driver != driver:
		return "", fmt.Errorf("snapshot %s is of the driver %s, and the storage class of %s", name, content.Spec.Driver, driver)
	case size.Cmp(*snapshot.Status.RestoreSize) < 0:
		return "", fmt.Errorf("requested volume size %d is less than the size %d for the source snapshot %s", size.Value(), snapshot.Status.RestoreSize.Value(), name)
	case *content.Spec.SourceVolumeMode != *claim.Spec.VolumeMode:
		return "", fmt.Errorf("requested volume %s/%s modifies the mode of the source volume but does not have permission to do so", claim.Namespace, claim.Name)
	}
	return *content.Status.SnapshotHandle, addFinalizer(ctx, c, snapshot, provisionerFinalizer)
}
