package driver

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// SnapshotParameters are what a snapshot class asks of the driver. With the zero value, a snapshot is ready at once.
type SnapshotParameters struct {
	// Fail refuses every snapshot.
	Fail bool `json:",omitempty"`
	// Lag reports a creation time at once, but cuts only that much later and is ready then, as OpenEBS does.
	Lag time.Duration `json:",omitempty"`
	// Upload cuts at once, and is ready that much later, as a cloud's disks do.
	Upload time.Duration `json:",omitempty"`
	Clone  Clone         `json:",omitempty"`
}

// Clone is how a volume is made of a snapshot.
type Clone string

// The kinds of Clone.
const (
	SharesBlocks Clone = ""
	// CopiesFiles fills a new file system, so the files have other inodes and change times.
	CopiesFiles Clone = "files"
	// Unimplemented never makes the volume, as with OpenEBS LVM.
	Unimplemented Clone = "unimplemented"
)

const (
	traitsParameter = "traits"
	// NamespaceParameter is where the sidecar passes the namespace of a VolumeSnapshot.
	NamespaceParameter = "csi.storage.k8s.io/volumesnapshot/namespace"
)

// Map returns the parameters as a snapshot class holds them.
func (p SnapshotParameters) Map() map[string]string {
	traits, _ := json.Marshal(p) // plain fields always encode
	return map[string]string{traitsParameter: string(traits)}
}

// A snapshot has the rules of the strictest real drivers. Its volume can neither grow nor be deleted (vSphere). Its
// clones have its size (vSphere, ZFS), its class's parameters and its zone (TopoLVM), and must be deleted first (ZFS).
type snapshot struct {
	SnapshotParameters
	source          *volume
	namespace, path string
	asked           time.Time
	size, formatted int64
	cut             bool
}

func (s *snapshot) ready() bool { return s.cut && time.Since(s.asked) >= s.Lag+s.Upload }

// CreateSnapshot keeps what has reached a thin disk, and nothing that a node has only cached.
func (d *Driver) CreateSnapshot(_ context.Context, req *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.snapshots[req.Name]
	if s == nil {
		var err error
		if s, err = d.describeSnapshot(req); err != nil {
			return nil, err
		}
		d.snapshots[req.Name] = s
	}
	s.source.mu.Lock()
	defer s.source.mu.Unlock()
	s.size = s.source.size
	if !s.cut && time.Since(s.asked) >= s.Lag {
		if err := shareBlocks(s.source.path, s.path); err != nil {
			return nil, err
		}
		s.cut, s.formatted = true, s.source.formatted
	}
	return &csi.CreateSnapshotResponse{Snapshot: &csi.Snapshot{
		SnapshotId: req.Name, SourceVolumeId: req.SourceVolumeId, SizeBytes: s.size, CreationTime: timestamppb.New(s.asked), ReadyToUse: s.ready(),
	}}, nil
}

func (d *Driver) describeSnapshot(req *csi.CreateSnapshotRequest) (s *snapshot, err error) {
	s = &snapshot{source: d.volumes[req.SourceVolumeId], namespace: req.Parameters[NamespaceParameter], asked: time.Now()}
	if traits, given := req.Parameters[traitsParameter]; given {
		err = json.Unmarshal([]byte(traits), &s.SnapshotParameters)
	}
	switch {
	case err != nil:
		return nil, status.Errorf(codes.InvalidArgument, "parameter %s: %v", traitsParameter, err)
	case s.source == nil:
		return nil, status.Errorf(codes.NotFound, "there is no volume %q", req.SourceVolumeId)
	case !s.source.Thin:
		return nil, status.Error(codes.Unimplemented, "a snapshot can be taken only of a thin disk")
	case s.Fail:
		return nil, status.Error(codes.Internal, "the pool has no room for a snapshot")
	}
	s.path, err = d.inPool(req.Name)
	return s, err
}

// DeleteSnapshot fails for as long as a volume that was made of the snapshot exists.
func (d *Driver) DeleteSnapshot(_ context.Context, req *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.snapshots[req.SnapshotId]
	if s == nil {
		return &csi.DeleteSnapshotResponse{}, nil
	}
	for id, v := range d.volumes {
		if v.origin == s {
			return nil, status.Errorf(codes.FailedPrecondition, "volume %s depends on snapshot %s", id, req.SnapshotId)
		}
	}
	delete(d.snapshots, req.SnapshotId)
	return &csi.DeleteSnapshotResponse{}, os.RemoveAll(s.path)
}

// Snapshots returns the stored snapshots that were taken for a namespace.
func (d *Driver) Snapshots(namespace string) (ids []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, s := range d.snapshots {
		if s.namespace == namespace {
			ids = append(ids, id)
		}
	}
	return ids
}

func (d *Driver) withoutSnapshots(volumeID string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, s := range d.snapshots {
		if s.source == d.volumes[volumeID] {
			return status.Errorf(codes.FailedPrecondition, "volume %s has the snapshot %s", volumeID, id)
		}
	}
	return nil
}

// restore fills a new volume from a snapshot. d.mu must be held.
func (d *Driver) restore(v *volume, req *csi.CreateVolumeRequest) error {
	id := req.VolumeContentSource.GetSnapshot().GetSnapshotId()
	s := d.snapshots[id]
	switch {
	case s == nil || !s.ready():
		return status.Errorf(codes.NotFound, "there is no ready snapshot %q", id)
	case s.Clone == Unimplemented:
		return status.Error(codes.Unimplemented, "a volume cannot be made of a snapshot")
	case v.size != s.size:
		return status.Errorf(codes.InvalidArgument, "the volume is to have %d bytes, and the snapshot has %d", v.size, s.size)
	case !maps.Equal(v.Map(), s.source.Map()):
		return status.Error(codes.InvalidArgument, "the volume's class is not like that of the snapshot's volume")
	}
	if v.Zonal {
		// A claim that binds late must be where its pod is.
		zones := req.AccessibilityRequirements.GetPreferred()
		if len(zones) == 0 {
			zones = req.AccessibilityRequirements.GetRequisite()
		}
		if v.zone = s.source.zone; !slices.ContainsFunc(zones, func(t *csi.Topology) bool { return t.Segments[ZoneKey] == v.zone }) {
			return status.Errorf(codes.InvalidArgument, "the snapshot is in zone %s", v.zone)
		}
	}
	v.origin, v.formatted = s, s.formatted
	if s.Clone != CopiesFiles || s.formatted == 0 {
		return shareBlocks(s.path, v.path)
	}
	v.formatted = v.size
	if err := errors.Join(os.WriteFile(v.path, nil, 0o600), v.grow(v.size), makeFileSystem(v.path)); err != nil {
		return err
	}
	files, err := mountImage(v.path, "ext4", 0)
	if err != nil {
		return err
	}
	return errors.Join(readImage(s.path, files.path()+"/"), files.Close())
}
