package transfer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// whyStale says why a mount may not show what the application writes later, or returns "". A file system that is
// read-only as a whole, and not only for us, is not the one that the application has mounted.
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
