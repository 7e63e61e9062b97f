package transfer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// whyStale says why a mount may not show what the application writes later, or returns "". If the whole file system is
// read-only, and not just this mount, then it is not the one that the application writes to.
func whyStale(dir string) string {
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(dir))
	switch {
	case err != nil:
		return fmt.Sprint("the mounts cannot be read: ", err)
	case len(mounts) > 0 && slices.Contains(strings.Split(mounts[0].VFSOptions, ","), "ro"):
		return "the driver has given it a mount of its own, which may not show the application's writes"
	}
	return ""
}
