package transfer

import (
	"fmt"
	"os"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

func TestCopiesEveryKindOfEntryAndLeavesTheSourceAlone(t *testing.T) {
	t.Parallel()
	for _, first := range []protocol.Pass{protocol.Prepare, protocol.Warm} {
		for _, who := range []string{"this user", "root in a pod", "the workload"} {
			t.Run(fmt.Sprintf("%s by %s", first, who), func(t *testing.T) {
				f := newFixture(t)
				var exempt []string
				switch who {
				case "the workload":
					f.asWorkload().plantCommon()
					f.giveToWorkload()
					exempt = []string{top, lostAndFound}
				case "root in a pod":
					f.asPodRoot().plantAll()
				default:
					f.plantAll()
				}
				before, ctimes := f.snapshot(f.src), f.ctimes(f.src)
				f.run(first)
				f.run(protocol.Final)
				f.expectEqualTrees(exempt...)
				f.Expect(f.snapshot(f.src)).To(Equal(before))
				f.Expect(f.ctimes(f.src)).To(Equal(ctimes))
			})
		}
	}
}

func TestReportsSizesAndCountsHardLinkedBytesOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.needStamps()
	f.write(f.src+"/d/a", noise(1, 100))
	f.write(f.src+"/b", noise(2, 20))
	f.must(os.Link(f.src+"/b", f.src+"/d/c"))
	warm := f.run(protocol.Warm)
	f.Expect(warm.RoundTime).To(BeNumerically(">", 0))
	f.Expect(warm).To(Equal(protocol.Report{Pass: protocol.Warm, ID: "one", Files: 3, Bytes: 120, CopiedFiles: 3, CopiedBytes: 120, RoundTime: warm.RoundTime}))
	f.overwrite(f.src+"/d/a", 5, "other")
	f.Expect(f.run(protocol.Final)).To(Equal(protocol.Report{Pass: protocol.Final, ID: "one", Files: 3, Bytes: 120, CopiedFiles: 1, CopiedBytes: 100}))
	f.expectEqualTrees()
}

func TestHardLinksAndDirectoriesBeyondOneBatch(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for i := range entriesInMemory + 10 {
		f.write(fmt.Sprintf("%s/d%d/file", f.src, i), noise(uint64(i), 10))
	}
	for i := range batchCost/fileCost + 10 {
		f.must(os.Link(f.src+"/d1/file", fmt.Sprintf("%s/d%d/link%d", f.src, i%100, i)))
	}
	f.run(protocol.Warm)
	f.must(os.Remove(f.src+"/d7/link7"), os.Link(f.src+"/d2/file", f.src+"/d7/link7"))
	f.run(protocol.Final)
	f.expectEqualTrees()
}

func TestHardLinkToOutsideTheSource(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.write(f.src+"/file", noise(1, 10))
	f.must(os.Link(f.src+"/file", f.src+"/../outside"))
	f.run(protocol.Final)
	f.expectEqualTrees()
}

func TestWorkloadChangesReadOnlyDirectories(t *testing.T) {
	t.Parallel()
	f := newFixture(t).asWorkload()
	f.plantCommon()
	f.write(f.src+"/gone/inner/file", nil)
	f.must(os.Chmod(f.src+"/gone/inner", 0o500), os.Chmod(f.src+"/gone", 0o500))
	f.giveToWorkload()
	f.run(protocol.Warm)
	f.overwrite(f.src+"/sealed/inner/file", 0, "other")
	f.overwrite(f.src+"/linked", 0, "other")
	f.write(f.src+"/sealed/new/file", nil)
	f.must(os.RemoveAll(f.src + "/gone"))
	f.giveToWorkload()
	f.run(protocol.Final)
	f.expectEqualTrees(top, lostAndFound)
}

func TestWarmPassFailsOnWhatTheWorkloadCannotCopy(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spoil func(path string) error
		says  string
	}{
		"unreadable file": {func(p string) error { return os.Chmod(p+"/file", 0) }, `"dir/file".*permission denied`},
		"unreadable dir":  {func(p string) error { return os.Chmod(p, 0) }, `"dir".*permission denied`},
		"foreign owner":   {func(p string) error { return os.Chown(p+"/file", 5, fsGroup) }, `"dir/file".*user 4001, not 5.*not root`},
		"foreign group":   {func(p string) error { return os.Chown(p+"/file", appUser, 6) }, `"dir/file".*group \d+, not 6`},
		"foreign dir":     {func(p string) error { return os.Chown(p, 0, fsGroup) }, `"dir".*user 4001, not 0`},
		"capability": {
			func(p string) error { return unix.Setxattr(p+"/file", "security.capability", capability(1), 0) },
			`"dir/file".*lacks.*security.capability`,
		},
		"device": {
			func(p string) error { return unix.Mknod(p+"/null", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))) },
			`"dir/null".*missing`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t).asWorkload()
			f.write(f.src+"/dir/file", noise(1, 10))
			f.giveToWorkload()
			f.must(c.spoil(f.src + "/dir"))
			f.Expect(f.failure(protocol.Warm)).To(MatchRegexp(c.says))
			f.Expect(f.failure(protocol.Final)).To(MatchRegexp(c.says))
		})
	}
}

func TestLostAndFound(t *testing.T) {
	t.Parallel()
	t.Run("empty ones are left alone", func(t *testing.T) {
		f := newFixture(t)
		f.must(os.Mkdir(f.src+"/lost+found", 0o755), os.Mkdir(f.dst+"/lost+found", 0o700))
		before := f.snapshot(f.dst)[lostAndFound]
		f.run(protocol.Final)
		f.Expect(f.snapshot(f.dst)).To(HaveKeyWithValue(lostAndFound, before))
	})
	t.Run("recovered files are copied", func(t *testing.T) {
		f := newFixture(t)
		f.write(f.src+"/lost+found/#12", noise(1, 10))
		f.must(os.Mkdir(f.dst+"/lost+found", 0o700))
		f.run(protocol.Warm)
		f.run(protocol.Final)
		f.expectEqualTrees()
	})
	t.Run("an unreadable one is skipped", func(t *testing.T) {
		f := newFixture(t).asWorkload()
		f.write(f.src+"/lost+found/#12", noise(1, 10))
		f.Expect(f.run(protocol.Final).Files).To(BeZero())
	})
	t.Run("the workload copies into root's", func(t *testing.T) {
		f := newFixture(t).asWorkload()
		f.write(f.src+"/lost+found/#12", noise(1, 10))
		f.must(unix.Chmod(f.src+"/lost+found", 0o2770), unix.Chmod(f.dst+"/lost+found", 0o2770))
		f.giveToWorkload()
		f.run(protocol.Warm)
		f.run(protocol.Final)
		f.expectEqualTrees(top, lostAndFound)
	})
}
