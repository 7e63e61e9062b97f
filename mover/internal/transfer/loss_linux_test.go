package transfer

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	"github.com/helm-remediator/helm-remediator/e2e/netfs"
	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// poorTargets each have a change after which the file "dir/needy" needs what they cannot keep.
var poorTargets = map[protocol.Loss]struct {
	traits netfs.Traits
	need   func(path string) error
}{
	protocol.LoseXattrs:       {netfs.Traits{NoXattrs: true}, func(path string) error { return unix.Setxattr(path, "user.note", []byte("x"), 0) }},
	protocol.LoseACLs:         {netfs.Traits{NoXattrs: true}, func(path string) error { return unix.Setxattr(path, accessACL, acl(77), 0) }},
	protocol.LoseOwners:       {netfs.Traits{SquashRoot: true}, func(path string) error { return os.Chown(path, appUser, appGroup) }},
	protocol.LoseModes:        {netfs.Traits{FixedModes: true, NoXattrs: true}, func(path string) error { return os.Chmod(path, 0o755) }},
	protocol.LoseHardLinks:    {netfs.Traits{NoLinks: true}, func(path string) error { return os.Link(path, path+"-too") }},
	protocol.LoseSymlinks:     {netfs.Traits{NoLinks: true}, func(path string) error { _ = os.Remove(path); return os.Symlink("plain", path) }},
	protocol.LoseSpecialFiles: {netfs.Traits{NoLinks: true}, func(path string) error { _ = os.Remove(path); return unix.Mkfifo(path, 0o600) }},
}

// onPoorTarget has data that needs nothing of the target.
func onPoorTarget(t *testing.T, traits netfs.Traits) *fixture {
	t.Parallel()
	f := newFixture(t)
	f.serve(f.dst, traits)
	f.must(os.Mkdir(f.src+"/dir", 0o700), os.WriteFile(f.src+"/dir/plain", []byte("plain"), 0o600), os.WriteFile(f.src+"/dir/needy", []byte("needy"), 0o600))
	if traits.SquashRoot {
		f.must(exec.Command("chown", "-R", "65534:65534", f.src).Run())
	}
	if traits.FixedModes {
		f.must(os.Chmod(f.src, 0o700), os.Chmod(f.dst, 0o700))
	}
	return f
}

func TestWhatAPoorTargetWouldLose(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	NewWithT(t).Expect(poorTargets).To(HaveLen(len(protocol.Losses())))
	for loss, c := range poorTargets {
		// A matcher keeps state, so each parallel test needs its own.
		refusal := func() OmegaMatcher {
			return And(HaveField("Unaccepted", ConsistOf(loss)), HaveField("Error", HavePrefix(`the target cannot keep %s ("dir/needy"`, loss)))
		}
		t.Run(string(loss)+": not needed", func(t *testing.T) {
			f := onPoorTarget(t, c.traits)
			f.run(protocol.Warm)
			f.run(protocol.Final)
			f.expectEqualTrees(top)
		})
		for _, pass := range []protocol.Pass{protocol.Warm, protocol.Final} {
			t.Run(string(loss)+": refused before a first "+string(pass)+" copy", func(t *testing.T) {
				f := onPoorTarget(t, c.traits)
				f.must(c.need(f.src + "/dir/needy"))
				f.accept = slices.DeleteFunc(protocol.Losses(), func(other protocol.Loss) bool { return other == loss })
				f.Expect(f.try(f.options(pass))).To(refusal())
				f.Expect(f.dst + "/dir").NotTo(BeAnExistingFile())
			})
		}
		t.Run(string(loss)+": needed only after the warm copy", func(t *testing.T) {
			f := onPoorTarget(t, c.traits)
			f.run(protocol.Warm)
			f.must(c.need(f.src + "/dir/needy"))
			f.Expect(f.try(f.options(protocol.Final))).To(refusal())
		})
		t.Run(string(loss)+": accepted", func(t *testing.T) {
			f := onPoorTarget(t, c.traits)
			f.accept = []protocol.Loss{loss}
			f.run(protocol.Warm)
			f.must(c.need(f.src + "/dir/needy"))
			f.overwrite(f.src+"/dir/plain", 0, "P")
			f.Expect(f.run(protocol.Final).Lacks).To(ConsistOf(loss))
			f.Expect(os.ReadFile(f.dst + "/dir/plain")).To(BeEquivalentTo("Plain"))
			if loss == protocol.LoseSymlinks || loss == protocol.LoseSpecialFiles {
				f.Expect(f.dst+"/dir/needy").NotTo(BeAnExistingFile(), "the file that it has replaced is gone")
			} else {
				f.Expect(os.ReadFile(f.dst + "/dir/needy")).To(BeEquivalentTo("needy"))
			}
		})
	}
}

func TestNothingIsLostThatTheTargetCanKeep(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.accept = protocol.Losses()
	f.plantAll()
	f.run(protocol.Warm)
	f.Expect(f.run(protocol.Final).Lacks).To(BeEmpty())
	f.expectEqualTrees()
}

func TestCoarseTimestampsAreNoFailure(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	f := newFixture(t)
	f.serve(f.dst, netfs.Traits{CoarseTimes: true})
	f.write(f.src+"/file", []byte("first"))
	f.must(setMtime(f.src+"/file", 1e9, 100))
	f.run(protocol.Warm)
	f.write(f.src+"/file", []byte("later"))
	f.must(setMtime(f.src+"/file", 1e9, 200))
	f.run(protocol.Final)
	f.Expect(os.ReadFile(f.dst + "/file")).To(BeEquivalentTo("later"))
	f.Expect(f.stat(f.dst + "/file").Mtim).To(Equal(unix.NsecToTimespec(1e18)))
}

func TestRefusalNamesEachKindOfLoss(t *testing.T) {
	t.Parallel()
	var refused lossError
	for _, loss := range protocol.Losses() {
		for range 1000 {
			refused.add(loss, strings.Repeat("long/", 100))
		}
	}
	NewWithT(t).Expect(len(refused.Error())).To(BeNumerically("<=", maxError))
}
