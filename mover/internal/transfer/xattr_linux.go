package transfer

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// selinuxLabel is set by the container runtime, for each pod anew.
	selinuxLabel = "security.selinux"
	// xfsACLs starts the names under which XFS shows an administrator its POSIX ACLs a second time.
	xfsACLs = "trusted.SGI_ACL_"
	nfs4ACL = "system.nfs4_acl"
	// maxXattr is the kernel's limit for a value, and for the list of names.
	maxXattr = 64 << 10
)

// compareXattrs covers ACLs and file capabilities too, which Linux shows as extended attributes.
func (m *mover) compareXattrs(src, dst inode) error {
	want, err := m.wantedXattrs(src)
	if err != nil {
		return src.failed(err)
	}
	got, err := dst.xattrs()
	if err != nil {
		return dst.failed(err)
	}
	if maps.Equal(want, got) {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if value, has := got[name]; !has {
			return fmt.Errorf("%w: it lacks %s", errXattr, quote(name))
		} else if value != want[name] {
			return fmt.Errorf("%w: %s has another value", errXattr, quote(name))
		}
		delete(got, name)
	}
	return fmt.Errorf("%w: it also has %s", errXattr, quote(slices.Min(slices.Collect(maps.Keys(got)))))
}

// copyXattrs makes the copy's extended attributes equal to the source's. It reports whether it changed any, because a new
// ACL changes the mode too.
func (m *mover) copyXattrs(src, dst inode) (changed bool, err error) {
	want, err := m.wantedXattrs(src)
	if err != nil {
		return false, err
	}
	got, err := dst.xattrs()
	if err != nil || maps.Equal(want, got) {
		return false, err
	}
	if err := dst.makeWritable(); err != nil {
		return true, err
	}
	path := dst.volume.abs(dst.path)
	for name := range got {
		if _, wanted := want[name]; !wanted && isPortable(name) {
			if err := uninterrupted(func() error { return unix.Lremovexattr(path, name) }); err != nil {
				return true, err
			}
		}
	}
	// In reverse order, "user." attributes are set before the ACL, which may take away the right to write.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(want))) {
		if value, has := got[name]; (!has || value != want[name]) && isPortable(name) {
			if err := uninterrupted(func() error { return unix.Lsetxattr(path, name, []byte(want[name]), 0) }); err != nil {
				return true, err
			}
		}
	}
	return true, nil
}

// isPortable reports whether an attribute has a meaning on other file systems.
func isPortable(name string) bool {
	return !strings.HasPrefix(name, "system.") || strings.HasPrefix(name, "system.posix_acl_")
}

func (in inode) xattrs() (map[string]string, error) {
	names, err := readSized(in.listXattrs)
	if err == unix.ENOTSUP || err == nil && names == "" {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	attrs := map[string]string{}
	for name := range strings.SplitSeq(strings.TrimSuffix(names, "\x00"), "\x00") {
		if name == selinuxLabel || strings.HasPrefix(name, xfsACLs) {
			continue
		}
		value, err := readSized(func(buf []byte) (int, error) { return in.getXattr(name, buf) })
		switch {
		case err == unix.ENODATA, err == nil && name == nfs4ACL && restatesMode([]byte(value)):
		case err != nil:
			return nil, err
		default:
			attrs[name] = value
		}
	}
	return attrs, nil
}

func (in inode) listXattrs(buf []byte) (int, error) {
	if in.fd >= 0 {
		return unix.Flistxattr(in.fd, buf)
	}
	return unix.Llistxattr(in.volume.abs(in.path), buf)
}

func (in inode) getXattr(name string, buf []byte) (int, error) {
	if in.fd >= 0 {
		return unix.Fgetxattr(in.fd, name, buf)
	}
	return unix.Lgetxattr(in.volume.abs(in.path), name, buf)
}

func readSized(read func([]byte) (int, error)) (string, error) {
	for buf := make([]byte, 256); ; {
		n, err := read(buf)
		switch {
		case err == nil:
			return string(buf[:n]), nil
		case err == unix.ERANGE && len(buf) < maxXattr:
			buf = make([]byte, maxXattr)
		case err != unix.EINTR:
			return "", err
		}
	}
}

// restatesMode recognises the ACL that NFSv4 shows for every file: it names only the owner, the group and everyone.
func restatesMode(acl []byte) bool {
	if len(acl) < 4 {
		return len(acl) == 0
	}
	// After the count, each entry has a type, flags, a mask and the length of a name that is padded to four bytes.
	for acl = acl[4:]; len(acl) >= 16; {
		size := uint64(binary.BigEndian.Uint32(acl[12:]))
		end := 16 + (size+3)&^3
		if end > uint64(len(acl)) || !slices.Contains([]string{"OWNER@", "GROUP@", "EVERYONE@"}, string(acl[16:16+size])) {
			return false
		}
		acl = acl[end:]
	}
	return len(acl) == 0
}
