package transfer

import (
	"context"
	"encoding/binary"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// watchedEvents has every change. A write through mmap makes no event, so opening and closing a file count too.
const watchedEvents = unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_DELETE_SELF |
	unix.IN_MOVE_SELF | unix.IN_OPEN | unix.IN_CLOSE_WRITE

// maxWatches bounds the kernel's memory, since each watch keeps an inode in it.
const maxWatches = 1 << 16

// watchBudget leaves most watches to the node's other programs, because all that one user runs share the kernel's limit.
func watchBudget() int {
	// A limit that cannot be read counts as zero.
	text, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_watches")
	limit, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return min(limit/8, maxWatches)
}

// watch is an inotify instance that hears of any change to a proven copy. A nil watch is never quiet.
type watch struct {
	fd  int
	dst *volume
	// files is set if files need watches of their own. A directory does not hear of a hard link that is made to one of its
	// files from outside the target, nor of a write through that link.
	files bool
}

// watchCopies watches what the manifest has proofs of. It returns nil if that takes more watches than the budget has, if
// the kernel refuses one, or if a copy has changed already.
func watchCopies(ctx context.Context, dst *volume, budget int, progress *meter) *watch {
	proofs := openManifest(dst)
	defer proofs.close()
	w := &watch{dst: dst, files: !isWholeFileSystem(dst)}
	for records := proofs.read(); budget >= 0 && records.next(); progress.add(scanning, 1) {
		if w.needs(&records.record) {
			budget--
		}
	}
	if !proofs.exists() || budget < 0 {
		return nil
	}
	var err error
	if w.fd, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err != nil {
		return nil
	}
	if !w.cover(ctx, proofs, progress) {
		w.close()
		return nil
	}
	return w
}

func (w *watch) needs(r *record) bool { return r.kind == dirRecord || w.files && r.src.ctime != 0 }

// cover reads each stamp only once its entry is watched, so that a change shows in the one or the other. An entry without a
// proof is not checked, because the final pass looks at its copy anyway.
func (w *watch) cover(ctx context.Context, proofs manifest, progress *meter) bool {
	// This directory may be missing, or closed to all but root.
	_ = w.add(lostAndFound, dirRecord)
	if !w.add(top, dirRecord) || !w.add(stateDir, dirRecord) {
		return false
	}
	for records := proofs.read(); records.next(); progress.add(scanning, 1) {
		path := string(records.path)
		if ctx.Err() != nil || w.needs(&records.record) && !w.add(path, records.kind) {
			return false
		}
		if records.src.ctime == 0 {
			continue
		}
		if now, err := w.dst.lstat(path); err != nil || now.stamp() != records.dst || now.Dev != w.dst.top.Dev {
			return false
		}
	}
	return true
}

func (w *watch) add(path string, kind recordKind) bool {
	mask := uint32(watchedEvents | unix.IN_DONT_FOLLOW)
	if kind == dirRecord {
		mask |= unix.IN_ONLYDIR
	}
	_, err := unix.InotifyAddWatch(w.fd, w.dst.abs(path), mask)
	return err == nil
}

// wasQuiet reports whether nothing has happened but that directories were opened. An overflow of the queue is an event too.
func (w *watch) wasQuiet() bool {
	if w == nil {
		return false
	}
	// These are the offsets in the kernel's inotify_event.
	const maskAt, lengthAt = 4, 12
	buf := make([]byte, 16<<10)
	for {
		n, err := unix.Read(w.fd, buf)
		if err != nil {
			return err == unix.EAGAIN
		}
		for at := 0; at < n; at += unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(buf[at+lengthAt:])) {
			if binary.NativeEndian.Uint32(buf[at+maskAt:]) != unix.IN_OPEN|unix.IN_ISDIR {
				return false
			}
		}
	}
}

// close does not wait, because the kernel takes milliseconds to drop the watches, and the application may be down.
func (w *watch) close() {
	if w != nil {
		go closeFD(w.fd)
	}
}
