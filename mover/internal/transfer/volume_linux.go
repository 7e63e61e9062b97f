package transfer

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// volume is the open top directory of the source or the target.
type volume struct {
	role, dir string
	fd        int
	top       meta
	fs        unix.Statfs_t
	// privileged is set if the mover can write whatever a file's mode says.
	privileged bool
}

func openVolume(role, dir string) (*volume, error) {
	v := &volume{role: role, privileged: os.Geteuid() == 0}
	if err := v.open(dir); err != nil {
		return nil, fmt.Errorf("cannot open the %s %s: %w", role, quote(dir), err)
	}
	return v, nil
}

func (v *volume) open(dir string) (err error) {
	if dir == "" {
		return unix.ENOENT
	}
	// rsync would take a relative path for an option or a host, if it looked like one.
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if v.dir, err = filepath.EvalSymlinks(dir); err != nil {
		return err
	}
	if v.fd, err = openAt(unix.AT_FDCWD, v.dir, unix.O_DIRECTORY); err != nil {
		return err
	}
	if v.top, err = fstat(v.fd); err == nil {
		err = unix.Fstatfs(v.fd, &v.fs)
	}
	if err != nil {
		closeFD(v.fd)
	}
	return err
}

func (v *volume) close() {
	if v.fd < 0 {
		return
	}
	// A child between fork and exec would keep the lock.
	_ = unix.Flock(v.fd, unix.LOCK_UN)
	closeFD(v.fd)
}

func (v *volume) abs(path string) string { return v.dir + "/" + path }

func (v *volume) lstat(path string) (meta, error) { return lstatAt(v.fd, path) }

func (v *volume) overlaps(o *volume) bool {
	a, b := strings.TrimSuffix(v.dir, "/")+"/", strings.TrimSuffix(o.dir, "/")+"/"
	return v.top.Dev == o.top.Dev && v.top.Ino == o.top.Ino || strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
}

func (v *volume) fsType() uint32 { return uint32(v.fs.Type) }

var fsNames = map[uint32]string{
	unix.TMPFS_MAGIC: "tmpfs", unix.NFS_SUPER_MAGIC: "NFS", unix.FUSE_SUPER_MAGIC: "FUSE", unix.CEPH_SUPER_MAGIC: "CephFS",
	unix.CIFS_SUPER_MAGIC: "SMB", unix.SMB2_SUPER_MAGIC: "SMB", unix.OVERLAYFS_SUPER_MAGIC: "overlayfs", 0x2fc12fc1: "ZFS",
}

// whyUnreliable says why the volume's stamps may miss a write. It returns "" for the file systems that are known to keep
// inode numbers, and to move the ctime on every write to a clean page.
func (v *volume) whyUnreliable() string {
	switch v.fsType() {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC:
		return ""
	}
	return fmt.Sprintf("the %s is on %s, whose timestamps may not show every write", v.role, v.fsName())
}

func (v *volume) fsName() string {
	if name, known := fsNames[v.fsType()]; known {
		return name
	}
	return fmt.Sprintf("a file system of type %#x", v.fsType())
}

// makeWritable lets a mover without root change a read-only directory. The round restores the mode at its end.
func (v *volume) makeWritable(dir string) error {
	if v.privileged {
		return nil
	}
	m, err := v.lstat(dir)
	if err == nil && m.isDir() && m.Mode&0o700 != 0o700 && dir != top {
		err = v.chmod(dir, m.Mode|0o700)
	}
	return v.failed("write to", dir, err)
}

// makeDir makes a directory, whose metadata the round sets at its end.
func (v *volume) makeDir(dir string) (existed bool, err error) {
	if err := v.makeWritable(filepath.Dir(dir)); err != nil {
		return false, err
	}
	err = uninterrupted(func() error { return unix.Mkdirat(v.fd, dir, 0o700) })
	return err == unix.EEXIST, v.failed("create", dir, err)
}

// remove deletes an entry that is no directory, or an empty one.
func (v *volume) remove(path string) error {
	err := uninterrupted(func() error { return unix.Unlinkat(v.fd, path, 0) })
	if err == unix.EISDIR {
		err = uninterrupted(func() error { return unix.Unlinkat(v.fd, path, unix.AT_REMOVEDIR) })
	}
	if err == unix.ENOENT {
		return nil
	}
	return v.failed("remove", path, err)
}

// chmod sets a mode. Unlike the other methods, it follows a symlink.
func (v *volume) chmod(path string, mode uint32) error {
	return uninterrupted(func() error { return unix.Fchmodat(v.fd, path, mode&0o7777, 0) })
}

func (v *volume) setMtime(path string, mtime unix.Timespec) error {
	return uninterrupted(func() error {
		return unix.UtimesNanoAt(v.fd, path, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, mtime}, unix.AT_SYMLINK_NOFOLLOW)
	})
}

func (v *volume) fsync(path string) error {
	fd, err := openAt(v.fd, path, unix.O_RDONLY)
	if err != nil {
		return v.failed("flush", path, err)
	}
	defer closeFD(fd)
	if err = uninterrupted(func() error { return unix.Fsync(fd) }); err == unix.EINVAL {
		// Some network file systems have no fsync for directories.
		return v.syncfs()
	}
	return v.failed("flush", path, err)
}

func (v *volume) syncfs() error { return v.failed("flush", top, unix.Syncfs(v.fd)) }
