package transfer

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// streams is how many requests are kept in flight where each is a round trip.
const streams = 16

// isRemote reports whether every operation may be a round trip, and reads may come from a cache that the server has not
// seen.
func (v *volume) isRemote() bool {
	switch v.fsType() {
	case unix.NFS_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC:
		return true
	}
	return false
}

// inParallel does work for each number below n.
func inParallel(n int, work func(i int)) {
	var next atomic.Int64
	var group sync.WaitGroup
	for range min(n, streams) {
		group.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				work(i)
			}
		})
	}
	group.Wait()
}

// reload flushes a copy to its server and drops it from the cache, so that verification reads what the server has. syncfs
// would not do, because it does not reach most FUSE servers.
func (in *inode) reload() (err error) {
	if in.fd >= 0 {
		// Some network file systems have no fsync for directories.
		if err := uninterrupted(func() error { return unix.Fsync(in.fd) }); err != nil && (err != unix.EINVAL || !in.isDir()) {
			return in.volume.failed("flush", in.path, err)
		}
	}
	if in.isFile() {
		if err := unix.Fadvise(in.fd, 0, 0, unix.FADV_DONTNEED); err != nil {
			return in.failed(err)
		}
	}
	in.meta, err = freshStat(in.volume.fd, in.path)
	return in.failed(err)
}

// freshStat is like lstatAt, but bypasses the cache of attributes.
func freshStat(dir int, path string) (meta, error) {
	var st unix.Statx_t
	err := uninterrupted(func() error {
		return unix.Statx(dir, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &st)
	})
	if err != nil {
		return meta{}, err
	}
	mtime, err := unix.TimeToTimespec(time.Unix(st.Mtime.Sec, int64(st.Mtime.Nsec)))
	return meta{
		Dev: unix.Mkdev(st.Dev_major, st.Dev_minor), Ino: st.Ino, Nlink: uint64(st.Nlink), Rdev: unix.Mkdev(st.Rdev_major, st.Rdev_minor),
		Mode: uint32(st.Mode), UID: st.Uid, GID: st.Gid,
		Size: int64(st.Size), Allocated: int64(st.Blocks) * 512, BlockSize: int64(st.Blksize),
		Mtime: mtime, Ctime: st.Ctime.Sec*1e9 + int64(st.Ctime.Nsec),
	}, err
}
