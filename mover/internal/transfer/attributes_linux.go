package transfer

import (
	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// copyAttributes gives a job's copy the source's owner, extended attributes, mode and mtime, and leaves its contents alone.
// The result still has to pass the verifier.
func (m *mover) copyAttributes(j job) error {
	src := inode{meta: j.src(), volume: m.src, path: j.path(), fd: -1}
	dst := inode{volume: m.dst, path: j.path(), fd: -1}
	var err error
	if dst.meta, err = m.dst.lstat(dst.path); err != nil {
		return err
	}
	if dst.kind() != src.kind() {
		return errMissing
	}
	// The owner comes first, since a new one takes away capabilities and the set-ID bits.
	chown := (src.UID != dst.UID || src.GID != dst.GID) && !m.mayLose(protocol.LoseOwners)
	if chown {
		err := uninterrupted(func() error {
			return unix.Fchownat(m.dst.fd, dst.path, int(src.UID), int(src.GID), unix.AT_SYMLINK_NOFOLLOW)
		})
		if err != nil {
			return err
		}
	}
	changed, err := m.copyXattrs(src, dst)
	if err != nil {
		return err
	}
	if (chown || changed || src.Mode != dst.Mode) && src.kind() != unix.S_IFLNK && !m.mayLose(protocol.LoseModes) {
		if err := m.dst.chmod(dst.path, src.Mode); err != nil {
			return err
		}
	}
	if src.Mtime == dst.Mtime {
		return nil
	}
	return m.dst.setMtime(dst.path, src.Mtime)
}

// makeWritable lets a mover without root change a read-only copy. copyAttributes restores the mode.
func (in inode) makeWritable() error {
	if in.volume.privileged || in.Mode&0o600 == 0o600 || !in.isFile() && !in.isDir() {
		return nil
	}
	return in.volume.chmod(in.path, in.Mode|0o600)
}
