package transfer

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// origin names the file system whose stamps a manifest holds, and the boot of the node that has seen them. It stays the same
// when the volume is mounted anew.
//
// The boot counts because a crash can undo a ctime and keep the write: fdatasync does not flush timestamps. A volume that has
// come to another node may have left a crashed one. The epoch stands for the crashes that only the controller can see.
type origin uint64

// noOrigin is that of stamps which prove nothing.
const noOrigin origin = 0

// origin tells file systems apart by their UUID and the birth of the top directory. Device numbers would not last.
func (v *volume) origin(epoch int) origin {
	var uuid any
	switch v.fsType() {
	case unix.EXT4_SUPER_MAGIC:
		uuid = v.fs.Fsid
	case unix.XFS_SUPER_MAGIC:
		uuid = xfsUUID(v.fd)
	}
	// Without a time of birth, the rest has to do.
	st, _ := birthStat(v.fd, top)
	return origin(fingerprint(fmt.Appendln(nil, v.fsType(), uuid, v.top.Ino, st.Btime.Sec, st.Btime.Nsec, epoch)) | 1)
}

// during ties an origin to one boot of a node.
func (o origin) during(node nodeClock) origin {
	return origin(fingerprint(fmt.Appendln(nil, o, node.boot)) | 1)
}

// xfsUUID asks XFS itself, because its statfs names only the device. It returns zeros if it cannot.
func xfsUUID(fd int) [16]byte {
	// This is XFS_IOC_FSGEOMETRY_V1, which needs no privilege.
	const request = 0x80705864
	var geometry [112]byte
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&geometry)))
	return [16]byte(geometry[64:])
}

func birthStat(dir int, path string) (st unix.Statx_t, err error) {
	err = uninterrupted(func() error {
		return unix.Statx(dir, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st)
	})
	return st, err
}

// fingerprint is short, and guards only against accidents.
func fingerprint(text []byte) uint64 {
	sum := sha256.Sum256(text)
	return binary.LittleEndian.Uint64(sum[:])
}
