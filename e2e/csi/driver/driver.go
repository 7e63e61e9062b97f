// Package driver is the tests' CSI driver. A volume is a disk, which is an image file that one node at a time has
// as a loop device, or a directory that all nodes share. It runs in the test's process, as root.
package driver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ZoneKey is the driver's one topology key.
const ZoneKey = "topology.kubernetes.io/zone"

// A Driver is the storage, and its controller service. Node gives the node services.
type Driver struct {
	csi.UnimplementedControllerServer
	dir string

	mu sync.Mutex
	// pool holds the thin disks and their snapshots, from the first of them on.
	pool      *mount
	volumes   map[string]*volume
	snapshots map[string]*snapshot
	zones     map[string]string // by node
}

type volume struct {
	Parameters
	// path is the image, or the shared directory.
	path  string
	zone  string
	block bool
	// origin is the snapshot that the volume was made of.
	origin *snapshot

	// mu is held through each operation on the volume.
	mu   sync.Mutex
	size int64
	// formatted is the size of the disk's file system.
	formatted int64
	// unreachable fails every new attachment.
	unreachable bool
	// key is what an encrypted volume was first staged with.
	key string
	// device is set while the disk is attached to node.
	device *os.File
	node   string
	// brick is set once a Gluster volume has been staged.
	brick *brick
}

// New returns a driver that keeps its volumes in a new directory.
func New(dir string) (*Driver, error) {
	for _, program := range []string{"mkfs.ext4", "e2fsck", "resize2fs"} {
		if _, err := exec.LookPath(program); err != nil {
			return nil, fmt.Errorf("the CSI test driver needs the package e2fsprogs: %w", err)
		}
	}
	return &Driver{dir: dir, volumes: map[string]*volume{}, snapshots: map[string]*snapshot{}, zones: map[string]string{}},
		os.MkdirAll(filepath.Join(dir, "share"), 0o755)
}

// Close destroys all volumes. It fails if a loop device is left.
func (d *Driver) Close() (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, v := range d.volumes {
		v.mu.Lock()
		err = errors.Join(err, v.detach(), v.brick.stop())
		v.mu.Unlock()
	}
	clear(d.volumes)
	clear(d.snapshots)
	if d.pool != nil {
		err, d.pool = errors.Join(err, d.pool.Close()), nil
	}
	return errors.Join(err, os.RemoveAll(d.dir))
}

// SetUnreachable has a disk's attachments fail from now on, or work again.
func (d *Driver) SetUnreachable(id string, unreachable bool) error {
	v, err := d.lock(id)
	if err == nil {
		v.unreachable = unreachable
		v.mu.Unlock()
	}
	return err
}

// lock returns a volume, whose mu the caller must unlock.
func (d *Driver) lock(id string) (*volume, error) {
	d.mu.Lock()
	v := d.volumes[id]
	d.mu.Unlock()
	if v == nil {
		return nil, status.Errorf(codes.NotFound, "there is no volume %q", id)
	}
	v.mu.Lock()
	return v, nil
}

func run(command ...string) error {
	if said, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(command, " "), err, said)
	}
	return nil
}
