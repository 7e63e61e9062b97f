package transfer

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

const (
	probeDir = stateDir + "/probe"
	// limitsFile keeps the probe's result for later passes, because a full target would have no room for another probe.
	limitsFile = stateDir + "/limits"

	accessACL    = "system.posix_acl_access"
	capabilities = "security.capability"
)

// limits says what a probe has shown that a target cannot keep. The zero value is for a target that keeps everything.
type limits struct {
	Lacks []protocol.Loss
	// Xattrs lists the prefixes of the extended attributes that the target refuses.
	Xattrs []string
	// UID, GID and the modes are what a new entry gets.
	UID, GID, FileMode, DirMode uint32
	// Tick is the precision of the target's modification times, if that is coarser than a nanosecond.
	Tick           time.Duration
	NoSymlinkTimes bool
	// NoHoles is set where a hole looks like data, as on CephFS.
	NoHoles bool
}

func (l *limits) lacks(loss protocol.Loss) bool { return slices.Contains(l.Lacks, loss) }

// limitsOf probes a target that has been claimed, unless an earlier pass has.
func limitsOf(dst *volume) (limits, error) {
	var known limits
	if stored, err := os.ReadFile(dst.abs(limitsFile)); err == nil && json.Unmarshal(stored, &known) == nil {
		return known, nil
	}
	p := &probe{dst: dst}
	if err := cmp.Or(p.run(), os.RemoveAll(dst.abs(probeDir))); err != nil {
		return limits{}, dst.failed("probe", top, cause(err))
	}
	stored, err := json.Marshal(p.limits)
	if err == nil {
		err = os.WriteFile(dst.abs(limitsFile), stored, 0o600)
	}
	return p.limits, dst.failed("write", limitsFile, cause(err))
}

// probe tries each feature of the target once and checks the result, because some servers report success and do nothing.
type probe struct {
	limits
	dst *volume
	// failure is the first error that does not mean "unsupported".
	failure error
}

const probeFile = probeDir + "/file"

func (p *probe) run() error {
	file := p.dst.abs(probeFile)
	if err := cmp.Or(os.RemoveAll(p.dst.abs(probeDir)), os.Mkdir(p.dst.abs(probeDir), 0o700), os.WriteFile(file, nil, 0o600)); err != nil {
		return err
	}
	born := p.stat(probeFile)
	p.UID, p.GID, p.FileMode, p.DirMode = born.UID, born.GID, born.Mode, p.stat(probeDir).Mode
	root := os.Geteuid() == 0

	const holeSize = 8 << 20
	p.NoHoles = p.works(os.Truncate(file, holeSize)) && p.stat(probeFile).Allocated >= holeSize
	p.works(os.Truncate(file, 0))
	p.Tick, _ = p.tick(probeFile)
	p.need(protocol.LoseModes, p.works(p.dst.chmod(probeFile, 0o741)) && p.stat(probeFile).Mode&0o777 == 0o741)
	p.need(protocol.LoseHardLinks, p.works(os.Link(file, file+"-link")) && p.stat(probeFile+"-link").Ino == born.Ino)
	p.need(protocol.LoseSpecialFiles, p.works(unix.Mkfifo(file+"-fifo", 0o600)))
	if p.need(protocol.LoseSymlinks, p.works(os.Symlink("file", file+"-symlink"))) {
		_, kept := p.tick(probeFile + "-symlink")
		p.NoSymlinkTimes = !kept
	}
	p.xattr(protocol.LoseXattrs, "user.", "user.probe", []byte("x"))
	if p.lacks(protocol.LoseXattrs) {
		// These attributes cannot be tried, but a target without user attributes has none of them either.
		p.Xattrs = append(p.Xattrs, "btrfs.")
		if !root {
			p.Xattrs = append(p.Xattrs, "security.")
		}
	}
	// The value is an ACL of version 2, with entries for the owner, user 1, the group, the mask and the others.
	p.xattr(protocol.LoseACLs, "system.posix_acl_", accessACL, []byte("\x02\x00\x00\x00"+"\x01\x00\x06\x00\xff\xff\xff\xff"+
		"\x02\x00\x04\x00\x01\x00\x00\x00"+"\x04\x00\x04\x00\xff\xff\xff\xff"+"\x10\x00\x04\x00\xff\xff\xff\xff"+"\x20\x00\x00\x00\xff\xff\xff\xff"))
	if !root {
		// A mover without root cannot try the rest, and its failure would say nothing about the target.
		p.need(protocol.LoseOwners, int(born.UID) == os.Geteuid() && p.chown(-1, os.Getegid()))
		return p.failure
	}
	p.xattr(protocol.LoseXattrs, "security.", capabilities, append([]byte{0, 0, 0, 2, 1}, make([]byte, 15)...))
	p.need(protocol.LoseOwners, p.chown(int(born.UID^1), int(born.GID^1)))
	return p.failure
}

// chown reports whether the target keeps a new owner. A uid of -1 leaves the user as it is.
func (p *probe) chown(uid, gid int) bool {
	if now := p.stat(probeFile); uid < 0 && int(now.GID) == gid {
		return true
	}
	worked := p.works(os.Chown(p.dst.abs(probeFile), uid, gid))
	now := p.stat(probeFile)
	return worked && (uid < 0 || int(now.UID) == uid) && int(now.GID) == gid
}

func (p *probe) need(loss protocol.Loss, kept bool) bool {
	if !kept && !p.lacks(loss) {
		p.Lacks = append(p.Lacks, loss)
	}
	return kept
}

func (p *probe) works(err error) bool {
	refusals := []error{unix.ENOTSUP, unix.EPERM, unix.EACCES, unix.EINVAL, unix.ENOSYS, unix.EMLINK, unix.ENODATA}
	if err != nil && !slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) }) {
		p.failure = cmp.Or(p.failure, err)
	}
	return err == nil
}

func (p *probe) stat(path string) meta {
	m, err := freshStat(p.dst.fd, path)
	p.failure = cmp.Or(p.failure, err)
	return m
}

func (p *probe) xattr(loss protocol.Loss, family, name string, value []byte) {
	file := p.dst.abs(probeFile)
	err := uninterrupted(func() error { return unix.Setxattr(file, name, value, 0) })
	if err == nil {
		_, err = readSized(func(buf []byte) (int, error) { return unix.Getxattr(file, name, buf) })
	}
	if !p.need(loss, p.works(err)) {
		p.Xattrs = append(p.Xattrs, family)
	}
}

// tick finds the step to which an entry's modification time is rounded, and whether the time is kept at all.
func (p *probe) tick(path string) (time.Duration, bool) {
	const odd = 1_600_000_001_111_111_111
	if !p.works(p.dst.setMtime(path, unix.NsecToTimespec(odd))) {
		return 0, false
	}
	got := p.stat(path).Mtime
	for _, tick := range []time.Duration{2 * time.Second, time.Second, 10 * time.Millisecond, time.Millisecond, time.Microsecond, 100} {
		if got.Nano()%int64(tick) == 0 && time.Duration(got.Nano()-odd).Abs() < tick {
			return tick, true
		}
	}
	return 0, got.Nano() == odd
}
