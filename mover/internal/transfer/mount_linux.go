package transfer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// whyStale says why a mount may not show what the application writes, or returns "". If the whole file system is
// read-only, and not just this mount, then no application writes to it, but one may write to a second mount of its disk.
func whyStale(v *volume) string {
	return ifMountedWith(v.dir, "the driver has mounted the whole file system read-only, so it may not show the application's writes", "ro")
}

// whyUnreplayed says why a mount may show only a part of what was flushed to its journal, or returns "".
func whyUnreplayed(v *volume) string {
	return ifMountedWith(v.dir, "the driver has mounted the volume without replaying its journal", "norecovery", "noload", "nologreplay")
}

// ifMountedWith returns the reason if the file system at dir has one of the options.
func ifMountedWith(dir, reason string, options ...string) string {
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(dir))
	if err != nil {
		return fmt.Sprint("the mounts cannot be read: ", err)
	}
	for _, mount := range mounts {
		// Btrfs shows some options as "rescue=a:b".
		for option := range strings.FieldsFuncSeq(mount.VFSOptions, func(r rune) bool { return strings.ContainsRune(",=:", r) }) {
			if slices.Contains(options, option) {
				return reason
			}
		}
	}
	return ""
}

// isWholeFileSystem reports whether the volume is known to be the top of its file system, and not a directory in it.
func isWholeFileSystem(v *volume) bool {
	mounts, err := mountinfo.GetMounts(func(mount *mountinfo.Info) (skip, stop bool) { return mount.Mountpoint != v.dir, false })
	return err == nil && len(mounts) > 0 && !slices.ContainsFunc(mounts, func(mount *mountinfo.Info) bool { return mount.Root != "/" })
}
