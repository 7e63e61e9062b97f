package sidecar

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/e2e/snapshotter"
)

// Snapshots lets the stand-in for the snapshotter call a controller service.
type Snapshots struct{ Driver csi.ControllerServer }

// undecided are the answers after which the real sidecar takes a snapshot to be still in the making.
var undecided = []codes.Code{codes.Canceled, codes.DeadlineExceeded, codes.Unavailable, codes.ResourceExhausted, codes.Aborted}

// Cut calls CreateSnapshot.
func (s Snapshots) Cut(ctx context.Context, content *snapshotv1.VolumeSnapshotContent, parameters map[string]string) (snapshotter.Cut, error) {
	ref := content.Spec.VolumeSnapshotRef
	request := &csi.CreateSnapshotRequest{
		Name: "snapshot-" + string(ref.UID), SourceVolumeId: *content.Spec.Source.VolumeHandle,
		Parameters: map[string]string{reserved + "volumesnapshot/namespace": ref.Namespace},
	}
	maps.Copy(request.Parameters, parameters)
	made, err := s.Driver.CreateSnapshot(ctx, request)
	if slices.Contains(undecided, status.Code(err)) {
		err = errors.Join(snapshotter.ErrUndecided, err)
	}
	cut := made.GetSnapshot()
	return snapshotter.Cut{Handle: cut.GetSnapshotId(), Time: cut.GetCreationTime().AsTime(), Size: cut.GetSizeBytes(), Ready: cut.GetReadyToUse()}, err
}

// Erase calls DeleteSnapshot.
func (s Snapshots) Erase(ctx context.Context, handle string) error {
	_, err := s.Driver.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: handle})
	return err
}

// contents returns what a claim's volume is to be filled with, if anything.
func (s *sidecars) contents(ctx context.Context, claim *corev1.PersistentVolumeClaim, driver string) (*csi.VolumeContentSource, error) {
	handle, err := snapshotter.Source(ctx, s.live, claim, driver)
	if handle == "" || err != nil {
		return nil, err
	}
	return &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: handle}}}, nil
}
