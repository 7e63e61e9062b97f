package transfer

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// eachEntry changes everything in the source but its top directory and lost+found.
func (f *fixture) eachEntry(change func(path string, st unix.Stat_t) error) {
	for _, rel := range f.paths(f.src) {
		if path := filepath.Join(f.src, rel); rel != top && rel != lostAndFound {
			f.must(change(path, f.stat(path)))
		}
	}
}

// applyFSGroup does what the kubelet does when a pod starts.
func applyFSGroup(path string, st unix.Stat_t) error {
	if err := os.Lchown(path, -1, fsGroup); err != nil || st.Mode&unix.S_IFMT == unix.S_IFLNK {
		return err
	}
	return unix.Chmod(path, st.Mode&0o7777|0o660)
}

func onFiles(change func(path string) error) func(string, unix.Stat_t) error {
	return func(path string, st unix.Stat_t) error {
		if st.Mode&unix.S_IFMT != unix.S_IFREG {
			return nil
		}
		return change(path)
	}
}

func TestNewAttributesCopyNoFileAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		needsRoot bool
		change    func(string, unix.Stat_t) error
	}{
		"fsGroup":   {false, applyFSGroup},
		"chmod":     {false, onFiles(func(p string) error { return os.Chmod(p, 0o400) })},
		"attribute": {false, onFiles(func(p string) error { return unix.Setxattr(p, "user.small", []byte("new"), 0) })},
		"ACL":       {false, onFiles(func(p string) error { return unix.Setxattr(p, "system.posix_acl_access", acl(5), 0) })},
		"no attribute": {false, onFiles(func(p string) error {
			_ = unix.Removexattr(p, "user.large")
			return nil
		})},
		"chown": {true, func(p string, _ unix.Stat_t) error { return os.Lchown(p, 8, 9) }},
		"chown that keeps privileges": {true, onFiles(func(p string) error {
			if err := os.Chown(p, 8, 9); err != nil {
				return err
			}
			_ = unix.Setxattr(p, "security.capability", capability(unix.CAP_NET_BIND_SERVICE), 0)
			return unix.Chmod(p, 0o6710)
		})},
	} {
		for _, root := range []bool{true, false} {
			if c.needsRoot && !root {
				continue
			}
			t.Run(name+map[bool]string{true: " by root", false: " by the workload"}[root], func(t *testing.T) {
				t.Parallel()
				f := newFixture(t)
				if root {
					f.asPodRoot().plantAll()
				} else {
					f.asWorkload().plantCommon()
					f.giveToWorkload()
				}
				f.run(protocol.Warm)
				f.eachEntry(c.change)
				f.Expect(f.run(protocol.Final)).To(And(HaveField("CopiedFiles", BeZero()), HaveField("CopiedBytes", BeZero())))
				f.expectEqualTrees(top, lostAndFound)
			})
		}
	}
}

func TestAWriteCannotHideBehindANewMode(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.write(f.src+"/small", noise(1, 100))
	f.write(f.src+"/large", noise(2, minPatchSize))
	f.warmUntilProven()
	for _, path := range []string{f.src + "/small", f.src + "/large"} {
		f.overwrite(path, 3, "other")
		f.must(os.Chmod(path, 0o600))
	}
	f.Expect(f.run(protocol.Final).CopiedBytes).To(BeEquivalentTo(100 + pageSize))
	f.expectEqualTrees()
}

func TestOneWarmPassProvesNewAttributes(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.needStamps()
	f.plantCommon()
	f.warmUntilProven()
	f.eachEntry(onFiles(func(p string) error { return os.Chmod(p, 0o600) }))
	report := f.run(protocol.Warm)
	f.Expect(report.CopiedFiles).To(BeZero())
	f.Expect(f.proofs()).To(BeEquivalentTo(report.Files))
}

func TestWorkloadPatchesAReadOnlyFile(t *testing.T) {
	t.Parallel()
	f := newFixture(t).asWorkload()
	f.write(f.src+"/large", noise(1, minPatchSize))
	f.must(os.Chmod(f.src+"/large", 0o444))
	f.giveToWorkload()
	f.run(protocol.Warm)
	f.overwrite(f.src+"/large", 3, "other")
	f.Expect(f.run(protocol.Final).CopiedBytes).To(BeEquivalentTo(pageSize))
	f.expectEqualTrees(top, lostAndFound)
}
