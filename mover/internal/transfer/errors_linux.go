package transfer

import (
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"
)

var (
	// errChanged means that the source moved on while it was read. Only a final pass fails over it.
	errChanged = errors.New("it changed during the final pass, so something still writes to the source")
	// errBlocked means that rsync was ended, because it may have been waiting for a FIFO.
	errBlocked = errors.New("rsync made no progress after the source had changed")
	// errContents is the only difference that a write can cause without changing a timestamp.
	errContents = errors.New("the copy's contents differ")
	errOwner    = errors.New("the copy's owner differs")
	errXattr    = errors.New("the copy's extended attributes differ")
	errMissing  = errors.New("the copy is missing")
)

// quote makes any path safe for one short line.
func quote(path string) string { return shorten(strconv.Quote(path), 200) }

func isFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// isGone reports whether a path was removed, or replaced by another type of entry.
func isGone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ESTALE)
}

// failed adds the action, the path and the volume to err. It returns nil if err is nil.
func (v *volume) failed(action, path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s %s on the %s: %w", action, quote(path), v.role, err)
}
