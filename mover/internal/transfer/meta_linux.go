package transfer

import (
	"time"

	"golang.org/x/sys/unix"
)

// top is the path of a volume's own directory. All other paths are relative to it, with no leading "./".
const top = "."

// meta is an inode's metadata, as stat returns it. The zero value stands for a missing entry.
type meta struct {
	Dev, Ino, Nlink, Rdev      uint64
	Mode, UID, GID             uint32
	Size, Allocated, BlockSize int64
	Mtime                      unix.Timespec
	Ctime                      int64
}

// stamp changes whenever an entry's contents or metadata do, or another inode takes its path. No program can set it.
type stamp struct {
	ino   uint64
	ctime int64
}

func metaOf(st *unix.Stat_t) meta {
	return meta{
		Dev: st.Dev, Ino: st.Ino, Nlink: widen(st.Nlink), Rdev: st.Rdev,
		Mode: st.Mode, UID: st.Uid, GID: st.Gid,
		Size: st.Size, Allocated: st.Blocks * 512, BlockSize: int64(widen(st.Blksize)),
		Mtime: st.Mtim, Ctime: st.Ctim.Nano(),
	}
}

// widen converts a field whose type depends on the architecture.
func widen[T int32 | uint32 | int64 | uint64](n T) uint64 { return uint64(n) }

func (m meta) stamp() stamp   { return stamp{m.Ino, m.Ctime} }
func (m meta) kind() uint32   { return m.Mode & unix.S_IFMT }
func (m meta) exists() bool   { return m.Mode != 0 }
func (m meta) isDir() bool    { return m.kind() == unix.S_IFDIR }
func (m meta) isFile() bool   { return m.kind() == unix.S_IFREG }
func (m meta) isDevice() bool { return m.kind() == unix.S_IFCHR || m.kind() == unix.S_IFBLK }
func (m meta) isSparse() bool { return m.isFile() && m.Size-m.Allocated >= pageSize }

// bytes is the length of a regular file, and zero for all else.
func (m meta) bytes() int64 {
	if m.isFile() {
		return m.Size
	}
	return 0
}

// stored is about the length of a regular file without its holes.
func (m meta) stored() int64 {
	if m.isSparse() {
		return m.Allocated
	}
	return m.bytes()
}

// changedBefore reports whether the entry last changed before t, so that any change from t on must give it another ctime.
func (m meta) changedBefore(t int64) bool {
	if m.Ctime%int64(time.Second) == 0 {
		// The file system may keep whole seconds only.
		return m.Ctime+int64(time.Second) <= t
	}
	return m.Ctime < t
}

// fileClock reads the clock that file systems take their timestamps from. It lags time.Now by up to a tick.
func fileClock() int64 {
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) != nil {
		return 0 // Nothing is older, so nothing gets trusted.
	}
	return now.Nano()
}

func lstatAt(dir int, path string) (meta, error) {
	var st unix.Stat_t
	if err := uninterrupted(func() error { return unix.Fstatat(dir, path, &st, unix.AT_SYMLINK_NOFOLLOW) }); err != nil {
		return meta{}, err
	}
	return metaOf(&st), nil
}

func fstat(fd int) (meta, error) {
	var st unix.Stat_t
	if err := uninterrupted(func() error { return unix.Fstat(fd, &st) }); err != nil {
		return meta{}, err
	}
	return metaOf(&st), nil
}

// openAt follows no final symlink, and does not wait if a FIFO has taken the file's place.
func openAt(dir int, path string, flags int) (fd int, err error) {
	err = uninterrupted(func() error {
		fd, err = unix.Openat(dir, path, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		return err
	})
	return fd, err
}

// closeFD ignores errors, because whatever was written is verified and flushed elsewhere.
func closeFD(fd int) { _ = unix.Close(fd) }

// uninterrupted repeats a call that a signal cut short, as network and FUSE file systems allow.
func uninterrupted(call func() error) error {
	for {
		if err := call(); err != unix.EINTR {
			return err
		}
	}
}
