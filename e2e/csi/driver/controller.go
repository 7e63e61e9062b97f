package driver

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// CreateVolume puts a zonal volume in the first preferred zone. With no preference it takes the last that is
// allowed, where a real driver takes any.
func (d *Driver) CreateVolume(_ context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	v := d.volumes[req.Name]
	if v == nil {
		var err error
		if v, err = d.describe(req); err != nil {
			return nil, status.Error(codes.InvalidArgument, err.Error())
		}
		switch {
		case req.VolumeContentSource != nil:
			err = d.restore(v, req)
		case v.Shared:
			err = os.MkdirAll(v.path, 0o755)
		default:
			err = errors.Join(os.WriteFile(v.path, nil, 0o600), v.grow(v.size))
		}
		if err != nil {
			return nil, err
		}
		d.volumes[req.Name] = v
	}
	made := &csi.Volume{VolumeId: req.Name, CapacityBytes: req.CapacityRange.RequiredBytes, VolumeContext: v.Map()}
	if v.Zonal {
		made.AccessibleTopology = []*csi.Topology{{Segments: map[string]string{ZoneKey: v.zone}}}
	}
	return &csi.CreateVolumeResponse{Volume: made}, nil
}

func (d *Driver) describe(req *csi.CreateVolumeRequest) (*volume, error) {
	parameters, err := parse(req.Parameters)
	if err != nil {
		return nil, err
	}
	v := &volume{Parameters: parameters, path: filepath.Join(d.dir, req.Name+".img"), size: req.CapacityRange.GetRequiredBytes()}
	if !filepath.IsLocal(req.Name) || v.size <= 0 {
		return nil, errors.New("a volume needs a plain name and a size")
	}
	if v.Shared {
		v.path = filepath.Join(d.dir, "share", cmp.Or(v.Directory, req.Name))
	}
	if v.Thin {
		if v.path, err = d.inPool(req.Name); err != nil {
			return nil, err
		}
	}
	for _, capability := range req.VolumeCapabilities {
		v.block = capability.GetBlock() != nil
		if v.Shared && v.block {
			return nil, errors.New("a shared volume cannot be a block device")
		}
		if !v.Shared && capability.AccessMode.GetMode() != csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER {
			return nil, errors.New("a disk cannot serve several nodes")
		}
	}
	switch preferred, allowed := req.AccessibilityRequirements.GetPreferred(), req.AccessibilityRequirements.GetRequisite(); {
	case !v.Zonal:
	case len(preferred) > 0:
		v.zone = preferred[0].Segments[ZoneKey]
	case len(allowed) > 0:
		v.zone = allowed[len(allowed)-1].Segments[ZoneKey]
	default:
		return nil, errors.New("a zonal volume needs a zone")
	}
	return v, nil
}

// DeleteVolume really erases the data, so that a careless delete costs what it would in production.
func (d *Driver) DeleteVolume(_ context.Context, req *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	if err := d.withoutSnapshots(req.VolumeId); err != nil {
		return nil, err
	}
	v, err := d.lock(req.VolumeId)
	if err != nil {
		return &csi.DeleteVolumeResponse{}, nil
	}
	if v.node != "" {
		err = status.Errorf(codes.FailedPrecondition, "volume %s is attached to %s", req.VolumeId, v.node)
	} else {
		err = errors.Join(v.brick.stop(), os.RemoveAll(v.path))
	}
	v.mu.Unlock()
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.volumes, req.VolumeId)
	return &csi.DeleteVolumeResponse{}, nil
}

// ControllerPublishVolume attaches a disk to one node of its zone.
func (d *Driver) ControllerPublishVolume(ctx context.Context, req *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	d.mu.Lock()
	zone, known := d.zones[req.NodeId]
	d.mu.Unlock()
	if !known {
		return nil, status.Errorf(codes.NotFound, "there is no node %q", req.NodeId)
	}
	v, err := d.lock(req.VolumeId)
	if err != nil {
		return nil, err
	}
	defer v.mu.Unlock()
	switch {
	case v.Zonal && v.zone != zone:
		return nil, status.Errorf(codes.FailedPrecondition, "volume %s is in zone %s, and %s in zone %s", req.VolumeId, v.zone, req.NodeId, zone)
	case v.node != "" && v.node != req.NodeId:
		return nil, status.Errorf(codes.FailedPrecondition, "volume %s is attached to %s", req.VolumeId, v.node)
	case v.Shared || v.device != nil:
		return &csi.ControllerPublishVolumeResponse{}, nil
	case v.unreachable:
		return nil, status.Error(codes.DeadlineExceeded, "the array does not answer")
	}
	select {
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	case <-time.After(v.AttachDelay):
	}
	return &csi.ControllerPublishVolumeResponse{}, v.attach(req.NodeId)
}

// ControllerUnpublishVolume detaches a disk, unless a living node has it mounted.
func (d *Driver) ControllerUnpublishVolume(_ context.Context, req *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	v, err := d.lock(req.VolumeId)
	if err != nil {
		return &csi.ControllerUnpublishVolumeResponse{}, nil
	}
	defer v.mu.Unlock()
	if v.node == req.NodeId {
		err = v.detach()
	}
	return &csi.ControllerUnpublishVolumeResponse{}, err
}

// ControllerExpandVolume grows a volume, attached or not.
func (d *Driver) ControllerExpandVolume(_ context.Context, req *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	if err := d.withoutSnapshots(req.VolumeId); err != nil {
		return nil, err
	}
	v, err := d.lock(req.VolumeId)
	if err != nil {
		return nil, err
	}
	defer v.mu.Unlock()
	size := max(v.size, req.CapacityRange.GetRequiredBytes())
	if !v.Shared {
		if err := v.grow(size); err != nil {
			return nil, err
		}
	}
	v.size = size
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: size, NodeExpansionRequired: !v.Shared && !v.block}, nil
}
