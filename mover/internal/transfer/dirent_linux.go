package transfer

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const direntBuffer = 32 << 10

// dirent is a name, and the kind of entry that its directory says it is.
type dirent struct {
	name string
	kind uint8
}

func mayBeDir(kind uint8) bool { return kind == unix.DT_DIR || kind == unix.DT_UNKNOWN }

// eachDirent visits a directory's names in the order of the disk. It counts each read as progress.
func eachDirent(fd int, buf []byte, progress *meter, visit func(name []byte, ino uint64, kind uint8)) error {
	// These are the offsets in the kernel's linux_dirent64.
	const lengthAt, kindAt, nameAt = 16, 18, 19
	for {
		n, err := unix.ReadDirent(fd, buf)
		if err == unix.EINTR {
			continue
		} else if err != nil || n == 0 {
			return err
		}
		for at, end := 0, 0; at < n; at = end {
			end = at + int(binary.NativeEndian.Uint16(buf[at+lengthAt:]))
			name, _, _ := bytes.Cut(buf[at+nameAt:end], []byte{0})
			if string(name) != "." && string(name) != ".." {
				visit(name, binary.NativeEndian.Uint64(buf[at:]), buf[at+kindAt])
			}
		}
		progress.add(scanning, 1)
	}
}

// sortedDirents appends a directory's names to an empty slice.
func sortedDirents(all []dirent, fd int, buf []byte, progress *meter) ([]dirent, error) {
	err := eachDirent(fd, buf, progress, func(name []byte, _ uint64, kind uint8) { all = append(all, dirent{string(name), kind}) })
	slices.SortFunc(all, func(a, b dirent) int { return strings.Compare(a.name, b.name) })
	// A name that is replaced during the reading can come twice.
	return slices.CompactFunc(all, func(a, b dirent) bool { return a.name == b.name }), err
}

func readNames(parent int, dir string) (names []string, err error) {
	fd, err := openAt(parent, dir, unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer closeFD(fd)
	all, err := sortedDirents(nil, fd, make([]byte, 8<<10), &meter{})
	if err != nil {
		return nil, err
	}
	for _, e := range all {
		names = append(names, e.name)
	}
	return names, nil
}
