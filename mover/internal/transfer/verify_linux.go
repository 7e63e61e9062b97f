package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// inode is one side of a comparison. Only files and directories are opened; for the others fd is -1.
type inode struct {
	meta
	volume *volume
	path   string
	fd     int
}

func openInode(v *volume, path string, like meta, flags int) (in inode, err error) {
	in = inode{volume: v, path: path, fd: -1}
	if !like.isFile() && !like.isDir() {
		in.meta, err = v.lstat(path)
		return in, in.failed(err)
	}
	if in.fd, err = openAt(v.fd, path, flags); err != nil {
		return in, in.failed(err)
	}
	if in.meta, err = fstat(in.fd); err != nil {
		in.close()
	}
	return in, in.failed(err)
}

func (in inode) close() {
	if in.fd >= 0 {
		closeFD(in.fd)
	}
}

func (in inode) failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("it is unreadable on the %s: %w", in.volume.role, err)
}

// checks selects what verify does besides comparing.
type checks struct {
	// forProof first makes sure that any later write will move the source's ctime.
	forProof bool
	// written is set if all the source's data has just been written. A hole in its place is then the target's own way
	// to store zeros.
	written bool
	// reload reads the copy from its server.
	reload bool
	// forDigest has the contents' digest worked out.
	forDigest bool
	// known is the digest of the copy that the job's first entry describes, or zero. That copy need not be read.
	known digest
}

// verified is a copy that equals its source. Its metadata is from before the comparison.
type verified struct {
	meta
	digest digest
}

// verify compares a job's source with its copy.
func (m *mover) verify(ctx context.Context, j job, c checks) (verified, error) {
	m.meter.add(verifying, 1)
	src, err := openInode(m.src, j.path(), j.src(), unix.O_RDONLY)
	if isGone(err) {
		return verified{}, errChanged
	} else if err != nil {
		return verified{}, err
	}
	defer src.close()
	dst, err := m.openCopy(j)
	if err != nil {
		return verified{}, err
	}
	defer dst.close()
	if src.stamp() != j.src().stamp() {
		return verified{}, errChanged
	}
	if c.reload {
		if err := dst.reload(); err != nil {
			return verified{}, err
		}
		if err := m.compareMeta(j.src(), dst.meta); err != nil {
			return verified{}, err
		}
	}
	if c.forProof && src.isFile() {
		if err := m.quiesce(ctx, src); err != nil {
			return verified{}, err
		}
	}
	if dst.stamp() != j[0].Dst.stamp() {
		c.known = digest{}
	}
	sum, err := m.compare(ctx, src, dst, c)
	if err == nil && !c.written && lacksData(src, dst) {
		err = errors.New("the copy has a hole where the source has zeros")
	}
	// The names are looked up again by path, to show that each still leads to the inode that was read.
	if m.changed(j) || slices.ContainsFunc(j, func(e entry) bool { return e.Src.stamp() != src.stamp() }) {
		return verified{}, errChanged
	}
	return verified{dst.meta, sum}, err
}

// changed reports whether the source differs from what the scan saw. The stamp alone does not tell, because the scan may have
// seen half a change: a write sets the ctime first, and then lets the file grow.
func (m *mover) changed(j job) bool {
	// Some network file systems count links differently from one stat to the next.
	countsLinks := m.unreliable == "" && !m.mayLose(protocol.LoseHardLinks)
	return slices.ContainsFunc(j, func(e entry) bool {
		now, err := m.src.lstat(e.Path)
		return err != nil || now.stamp() != e.Src.stamp() || compareMeta(e.Src, now) != nil || countsLinks && now.Nlink != e.Src.Nlink
	})
}

// openCopy opens the target's inode, if it has the right metadata and exactly the job's names.
func (m *mover) openCopy(j job) (inode, error) {
	var first meta
	for i, e := range j {
		now, err := m.dst.lstat(e.Path)
		switch {
		case isGone(err):
			return inode{}, errMissing
		case err != nil:
			return inode{}, m.dst.failed("read", e.Path, err)
		case i == 0:
			first = now
		case now.Ino != first.Ino:
			return inode{}, fmt.Errorf("the copy is no hard link of %s", quote(e.Path))
		}
	}
	if err := m.compareMeta(j.src(), first); err != nil {
		return inode{}, err
	}
	if !first.isDir() && first.Nlink != uint64(len(j)) {
		return inode{}, fmt.Errorf("the copy has %d hard links, not %d", first.Nlink, len(j))
	}
	dst, err := openInode(m.dst, j.path(), first, unix.O_RDONLY)
	if err == nil && dst.stamp() != first.stamp() && m.dst.whyUnreliable() == "" {
		dst.close()
		return inode{}, errors.New("something else writes to the target")
	}
	return dst, err
}

func (m *mover) compare(ctx context.Context, src, dst inode, c checks) (sum digest, err error) {
	if err := m.compareXattrs(src, dst); err != nil {
		return sum, err
	}
	switch {
	case src.kind() == unix.S_IFLNK:
		return sum, compareSymlinks(src, dst)
	case !src.isFile():
		return sum, nil
	case c.known != digest{}:
		sum, err = c.known, m.compareDigest(ctx, src, c.known)
	default:
		sum, err = m.compareContents(ctx, src, dst, c.forDigest)
	}
	if err != nil || m.limits.NoHoles {
		return sum, err
	}
	return sum, compareHoles(src, dst)
}

func compareAccess(src, dst meta) error {
	switch {
	case src.kind() != dst.kind():
		return errors.New("the copy is another type of file")
	case src.UID != dst.UID:
		return fmt.Errorf("%w: user %d, not %d", errOwner, dst.UID, src.UID)
	case src.GID != dst.GID:
		return fmt.Errorf("%w: group %d, not %d", errOwner, dst.GID, src.GID)
	case src.Mode != dst.Mode && src.kind() != unix.S_IFLNK:
		return fmt.Errorf("the copy's mode is %04o, not %04o", dst.Mode&0o7777, src.Mode&0o7777)
	}
	return nil
}

func compareMeta(src, dst meta) error {
	if err := compareAccess(src, dst); err != nil {
		return err
	}
	switch {
	case src.bytes() != dst.bytes():
		return fmt.Errorf("the copy's size is %d, not %d", dst.Size, src.Size)
	case src.isDevice() && src.Rdev != dst.Rdev:
		return errors.New("the copy's device number differs")
	case src.Mtime != dst.Mtime:
		return fmt.Errorf("the copy's modification time is %s, not %s", formatTime(dst.Mtime), formatTime(src.Mtime))
	}
	return nil
}

func formatTime(t unix.Timespec) string { return time.Unix(t.Unix()).UTC().Format(time.RFC3339Nano) }

func compareSymlinks(src, dst inode) error {
	want, err := src.readLink()
	if err != nil {
		return err
	}
	got, err := os.Readlink(dst.volume.abs(dst.path))
	if err != nil {
		return dst.failed(cause(err))
	}
	if got != want {
		return fmt.Errorf("the copy points to %s, not %s", quote(got), quote(want))
	}
	return nil
}

// readLink returns a symlink's target. Its name could lead to another inode for a moment, while a parent is renamed.
func (in inode) readLink() (string, error) {
	fd, err := openAt(in.volume.fd, in.path, unix.O_PATH)
	if err != nil {
		return "", in.failed(err)
	}
	defer closeFD(fd)
	if now, err := fstat(fd); err != nil || now.stamp() != in.stamp() {
		return "", cmp.Or(in.failed(err), errChanged)
	}
	var target [unix.PathMax]byte
	n := 0
	err = uninterrupted(func() (err error) {
		n, err = unix.Readlinkat(fd, "", target[:])
		return err
	})
	return string(target[:max(n, 0)]), in.failed(err)
}
