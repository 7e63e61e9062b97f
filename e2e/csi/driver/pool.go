package driver

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// poolSize takes no room until it is used.
const poolSize = 64 << 30

// inPool returns the path for an image in the pool, which is an XFS whose files can share blocks. d.mu must be held.
func (d *Driver) inPool(name string) (path string, err error) {
	if d.pool == nil {
		image := filepath.Join(d.dir, "pool")
		if err := run("mkfs.xfs", "-q", "-f", "-m", "reflink=1", "-d", fmt.Sprintf("file,size=%d,name=%s", poolSize, image)); err != nil {
			return "", fmt.Errorf("thin disks need the package xfsprogs: %w", err)
		}
		// The images in the pool are cached already.
		if d.pool, err = mountImage(image, "xfs", unix.LO_FLAGS_DIRECT_IO); err != nil {
			return "", err
		}
	}
	return filepath.Join(d.pool.path(), name+".img"), nil
}

// shareBlocks makes a copy of an image in the pool at one instant, without copying its data.
func shareBlocks(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	return errors.Join(unix.IoctlFileClone(int(target.Fd()), int(source.Fd())), target.Close())
}

// A mount is in no namespace. It ends when it is closed, and so with a killed test.
type mount struct{ *os.File }

func (m *mount) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), m.Fd()) }

func mountImage(path, fileSystem string, loopFlags uint32) (*mount, error) {
	device, err := newLoop(path, loopFlags)
	if err != nil {
		return nil, err
	}
	defer func() { _ = device.Close() }()
	config, err := unix.Fsopen(fileSystem, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("asking the kernel for %s: %w", fileSystem, err)
	}
	defer func() { _ = unix.Close(config) }()
	if err := errors.Join(unix.FsconfigSetString(config, "source", device.Name()), unix.FsconfigCreate(config)); err != nil {
		return nil, fmt.Errorf("mounting %s: %w", path, err)
	}
	root, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("mounting %s: %w", path, err)
	}
	return &mount{os.NewFile(uintptr(root), path)}, nil
}
