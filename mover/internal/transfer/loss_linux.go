package transfer

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// mayLose reports whether copies may do without something. They may only if the target cannot keep it and the user has
// accepted that.
func (m *mover) mayLose(loss protocol.Loss) bool {
	return m.limits.lacks(loss) && slices.Contains(m.accepted, loss)
}

// compareMeta compares two entries' metadata, except for accepted losses and for times that the target has to round.
func (m *mover) compareMeta(src, dst meta) error {
	if m.mayLose(protocol.LoseOwners) {
		dst.UID, dst.GID = src.UID, src.GID
	}
	if m.mayLose(protocol.LoseModes) {
		dst.Mode = dst.kind() | src.Mode&^unix.S_IFMT
	}
	if m.sameMtime(src, dst) || m.limits.NoSymlinkTimes && src.kind() == unix.S_IFLNK {
		dst.Mtime = src.Mtime
	}
	return compareMeta(src, dst)
}

// sameMtime allows for the target's rounding.
func (m *mover) sameMtime(src, dst meta) bool {
	return src.Mtime == dst.Mtime || time.Unix(src.Mtime.Unix()).Sub(time.Unix(dst.Mtime.Unix())).Abs() < m.limits.Tick
}

// lossOfXattr returns the loss that copying an extended attribute would cause, or "" if the target keeps it.
func (m *mover) lossOfXattr(name string) protocol.Loss {
	switch {
	case !slices.ContainsFunc(m.limits.Xattrs, func(family string) bool { return strings.HasPrefix(name, family) }):
		return ""
	case strings.HasPrefix(name, "system."):
		return protocol.LoseACLs
	}
	return protocol.LoseXattrs
}

// wantedXattrs returns the extended attributes that a source entry's copy must have.
func (m *mover) wantedXattrs(src inode) (map[string]string, error) {
	want, err := src.xattrs()
	maps.DeleteFunc(want, func(name, _ string) bool { return m.mayLose(m.lossOfXattr(name)) })
	return want, err
}

// lossOfKind returns the loss that leaving an entry out would cause. It returns "" for files and directories, which are
// never left out.
func lossOfKind(e meta) protocol.Loss {
	switch {
	case e.isFile() || e.isDir():
		return ""
	case e.kind() == unix.S_IFLNK:
		return protocol.LoseSymlinks
	}
	return protocol.LoseSpecialFiles
}

// lossesOf returns what a source entry would lose on the target.
func (m *mover) lossesOf(path string, e meta) (losses []protocol.Loss) {
	l, mode := &m.limits, m.limits.FileMode
	if e.isDir() {
		mode = l.DirMode
	}
	note := func(loss protocol.Loss, needed bool) {
		if needed && l.lacks(loss) && !slices.Contains(losses, loss) {
			losses = append(losses, loss)
		}
	}
	note(lossOfKind(e), true)
	if len(losses) > 0 {
		return losses
	}
	note(protocol.LoseOwners, e.UID != l.UID || e.GID != l.GID)
	note(protocol.LoseModes, e.Mode != mode && e.kind() != unix.S_IFLNK)
	note(protocol.LoseHardLinks, !e.isDir() && e.Nlink > 1)
	if len(l.Xattrs) > 0 {
		// If the entry cannot be read, copying it will report that.
		attrs, _ := inode{volume: m.src, path: path, fd: -1}.xattrs()
		for name := range attrs {
			note(m.lossOfXattr(name), true)
		}
	}
	return losses
}

// lossError is the refusal to lose what the user has not accepted.
type lossError struct {
	counts   map[protocol.Loss]int
	examples map[protocol.Loss][]string
}

func (e *lossError) add(loss protocol.Loss, path string) {
	if e.counts == nil {
		e.counts, e.examples = map[protocol.Loss]int{}, map[protocol.Loss][]string{}
	}
	e.counts[loss]++
	if e.counts[loss] <= 3 {
		e.examples[loss] = append(e.examples[loss], shorten(quote(path), 48))
	}
}

func (e *lossError) losses() []protocol.Loss {
	return slices.DeleteFunc(protocol.Losses(), func(loss protocol.Loss) bool { return e.counts[loss] == 0 })
}

func (e *lossError) Error() string {
	var parts []string
	for _, loss := range e.losses() {
		// Each kind of loss has its share of the message.
		named := e.examples[loss][:min(len(e.examples[loss]), max(6/len(e.counts), 1))]
		part := fmt.Sprintf("%s (%s", loss, strings.Join(named, ", "))
		if more := e.counts[loss] - len(named); more > 0 {
			part += fmt.Sprintf(" and %d more", more)
		}
		parts = append(parts, part+")")
	}
	return "the target cannot keep " + strings.Join(parts, ", ")
}

// collectLosses adds to refused what an entry would lose without the user's consent.
func (m *mover) collectLosses(path string, e meta, refused *lossError) {
	for _, loss := range m.lossesOf(path, e) {
		if !m.mayLose(loss) {
			refused.add(loss, path)
		}
	}
}

// rsyncLimits returns the flags that keep rsync from trying what the target refuses. After such a failure, rsync would leave
// the entry's other attributes unset.
func (m *mover) rsyncLimits() (flags []string) {
	for loss, off := range map[protocol.Loss][]string{
		protocol.LoseOwners: {"--no-owner", "--no-group"}, protocol.LoseACLs: {"--no-acls"}, protocol.LoseHardLinks: {"--no-hard-links"},
	} {
		if m.limits.lacks(loss) {
			flags = append(flags, off...)
		}
	}
	if m.limits.lacks(protocol.LoseModes) && m.limits.lacks(protocol.LoseACLs) {
		flags = append(flags, "--no-perms")
	}
	for _, family := range m.limits.Xattrs {
		flags = append(flags, "--filter=-x "+family+"*")
	}
	if m.limits.NoSymlinkTimes {
		flags = append(flags, "--omit-link-times")
	}
	return flags
}
