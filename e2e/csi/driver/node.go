package driver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/helm-remediator/helm-remediator/e2e/netfs"
)

// A Node is the driver's node service on one node.
type Node struct {
	csi.UnimplementedNodeServer
	driver     *Driver
	name, zone string
	ns         namespace

	mu sync.Mutex
	// staged and published hold the volume at each path.
	staged, published map[string]string
}

// Node returns a node service that mounts in the namespaces of the process pid.
func (d *Driver) Node(name, zone string, pid int) *Node {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.zones[name] = zone
	return &Node{driver: d, name: name, zone: zone, ns: namespace(pid), staged: map[string]string{}, published: map[string]string{}}
}

// Mounts returns the paths that the node has published, and then those that it has staged.
func (n *Node) Mounts() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Keys(n.published)), maps.Keys(n.staged))
}

// UnmountAll is for a node that outlives the driver.
func (n *Node) UnmountAll() (err error) {
	for _, path := range n.Mounts() {
		err = errors.Join(err, n.unmount(path))
	}
	return err
}

// NodeGetInfo gives the node's zone.
func (n *Node) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: n.name, AccessibleTopology: &csi.Topology{Segments: map[string]string{ZoneKey: n.zone}}}, nil
}

// NodeGetCapabilities leaves fsGroup to the kubelet.
func (n *Node) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{Capabilities: []*csi.NodeServiceCapability{
		{Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}}},
		{Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_EXPAND_VOLUME}}},
		{Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_GET_VOLUME_STATS}}},
	}}, nil
}

// NodeStageVolume mounts a volume once for the node. It first makes a disk's file system, or grows it.
func (n *Node) NodeStageVolume(_ context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	if err := n.take(req.VolumeId); err != nil {
		return nil, err
	}
	v, err := n.lock(req.VolumeId)
	if err != nil {
		return nil, err
	}
	defer v.mu.Unlock()
	if v.Encrypted {
		key := req.Secrets[SecretKey]
		if key == "" || v.key != "" && key != v.key {
			return nil, status.Errorf(codes.InvalidArgument, "the Secret does not hold the key of volume %s", req.VolumeId)
		}
		v.key = key
	}
	switch {
	case v.block || slices.Contains(n.paths(n.staged, req.VolumeId), req.StagingTargetPath):
	case v.Network != nil:
		_, err = netfs.Mount(v.path, req.StagingTargetPath, *v.Network, n.ns.enter()...)
	case v.Gluster:
		if v.brick == nil {
			v.brick, err = startBrick(v.path)
		}
		if err == nil {
			err = v.brick.mount(n.ns, req.StagingTargetPath)
		}
	case v.Shared:
		err = n.ns.mount(v.path, req.StagingTargetPath, "bind")
	default:
		if err = v.format(); err == nil {
			err = n.ns.mount(v.device.Name(), req.StagingTargetPath, slices.Concat([]string{"rw"}, req.VolumeCapability.GetMount().GetMountFlags())...)
		}
	}
	if err != nil {
		return nil, err
	}
	n.note(n.staged, req.StagingTargetPath, req.VolumeId)
	return &csi.NodeStageVolumeResponse{}, nil
}

// take attaches a disk that Kubernetes does not attach, unless a node has it.
func (n *Node) take(id string) error {
	v, err := n.driver.lock(id)
	if err != nil {
		return err
	}
	defer v.mu.Unlock()
	if !v.Unattached || v.device != nil || v.Zonal && v.zone != n.zone {
		return nil
	}
	return v.attach(n.name)
}

func makeFileSystem(path string) error {
	return run("mkfs.ext4", "-q", "-b", "4096", "-m", "0", "-E", "lazy_journal_init=1", path)
}

func (v *volume) format() (err error) {
	switch device := v.device.Name(); {
	case v.formatted == 0:
		err = makeFileSystem(device)
	case v.formatted < v.size:
		if err = run("e2fsck", "-f", "-p", device); err == nil {
			err = run("resize2fs", device)
		}
	}
	if err == nil {
		v.formatted = v.size
	}
	return err
}

// NodeUnstageVolume needs no record of the volume, so it also clears what a killed test has left.
func (n *Node) NodeUnstageVolume(_ context.Context, req *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	err := n.unmount(req.StagingTargetPath)
	if v, unknown := n.driver.lock(req.VolumeId); unknown == nil {
		defer v.mu.Unlock()
		if err == nil && v.Unattached && v.node == n.name {
			err = v.detach()
		}
	}
	return &csi.NodeUnstageVolumeResponse{}, err
}

// NodePublishVolume gives a pod a bind mount of the staged volume, or of the device.
func (n *Node) NodePublishVolume(_ context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	v, err := n.lock(req.VolumeId)
	if err != nil {
		return nil, err
	}
	defer v.mu.Unlock()
	source, others := req.StagingTargetPath, n.paths(n.published, req.VolumeId)
	switch {
	case slices.Contains(others, req.TargetPath):
		return &csi.NodePublishVolumeResponse{}, nil
	case !slices.Contains(n.paths(n.staged, req.VolumeId), source):
		return nil, status.Errorf(codes.FailedPrecondition, "volume %s is not staged at %s", req.VolumeId, source)
	case len(others) > 0 && v.SecondMount == Refused:
		return nil, status.Errorf(codes.Internal, "device already mounted at %v", others)
	case v.block:
		source = v.device.Name()
	case len(others) > 0 && v.SecondMount == TurnsReadOnly && req.Readonly:
		if err := n.ns.makeReadOnly(source); err != nil {
			return nil, err
		}
	}
	options := []string{"bind"}
	if req.Readonly {
		options = append(options, "ro")
	}
	if err := makeMountPoint(req.TargetPath, v.block); err != nil {
		return nil, err
	}
	if err := n.ns.mount(source, req.TargetPath, options...); err != nil {
		return nil, err
	}
	n.note(n.published, req.TargetPath, req.VolumeId)
	return &csi.NodePublishVolumeResponse{}, nil
}

// NodeUnpublishVolume needs no record of the volume either.
func (n *Node) NodeUnpublishVolume(_ context.Context, req *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if err := n.unmount(req.TargetPath); err != nil {
		return nil, err
	}
	if err := os.Remove(req.TargetPath); err != nil && !os.IsNotExist(err) {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

// NodeExpandVolume succeeds once the volume has been staged again. Growing a mounted ext4 takes
// CAP_SYS_RESOURCE, which the test cluster does without.
func (n *Node) NodeExpandVolume(_ context.Context, req *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	v, err := n.lock(req.VolumeId)
	if err != nil {
		return nil, err
	}
	defer v.mu.Unlock()
	if !v.Shared && !v.block && v.formatted < v.size {
		return nil, status.Errorf(codes.FailedPrecondition, "the file system of volume %s cannot grow while it is mounted", req.VolumeId)
	}
	return &csi.NodeExpandVolumeResponse{CapacityBytes: v.size}, nil
}

// NodeGetVolumeStats reports the file system, which for a shared volume holds others too.
func (n *Node) NodeGetVolumeStats(_ context.Context, req *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(fmt.Sprintf("/proc/%d/root%s", n.ns, req.VolumePath), &fs); err != nil {
		return nil, err
	}
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: int64(fs.Blocks) * fs.Bsize, Used: int64(fs.Blocks-fs.Bfree) * fs.Bsize, Available: int64(fs.Bavail) * fs.Bsize},
		{Unit: csi.VolumeUsage_INODES, Total: int64(fs.Files), Used: int64(fs.Files - fs.Ffree), Available: int64(fs.Ffree)},
	}}, nil
}

// lock is Driver.lock for a volume that this node can reach.
func (n *Node) lock(id string) (*volume, error) {
	v, err := n.driver.lock(id)
	if err == nil && !v.Shared && (v.node != n.name || v.device == nil) {
		v.mu.Unlock()
		return nil, status.Errorf(codes.FailedPrecondition, "volume %s is not attached to %s", id, n.name)
	}
	return v, err
}

func (n *Node) note(mounts map[string]string, path, id string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	mounts[path] = id
}

func (n *Node) paths(mounts map[string]string, id string) (paths []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for path, there := range mounts {
		if there == id {
			paths = append(paths, path)
		}
	}
	return paths
}

func (n *Node) unmount(path string) error {
	if err := n.ns.unmount(path); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.staged, path)
	delete(n.published, path)
	return nil
}
