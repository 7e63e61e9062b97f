package transfer

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

func TestRefusesATargetWithOtherData(t *testing.T) {
	t.Parallel()
	for path, says := range map[string]string{
		"theirs":            `not empty: it holds "theirs"`,
		".hidden/theirs":    `not empty: it holds ".hidden"`,
		lostAndFound:        "not empty",
		"lost+found/#12":    "data in lost+found",
		stateDir + "/other": "not empty",
		idFile:              `another migration, "two"`,
	} {
		for _, pass := range []protocol.Pass{protocol.Prepare, protocol.Warm, protocol.Final} {
			t.Run(string(pass)+" "+path, func(t *testing.T) {
				f := newFixture(t)
				f.write(f.dst+"/"+path, []byte("two"))
				before := f.snapshot(f.dst)
				f.Expect(f.failure(pass)).To(ContainSubstring(says))
				f.Expect(f.snapshot(f.dst)).To(Equal(before))
			})
		}
	}
}

func TestPassesCanBeRepeated(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.write(f.src+"/file", noise(1, 10))
	f.write(f.dst+"/"+idFile+draftSuffix, []byte("o"))
	for _, pass := range []protocol.Pass{protocol.Prepare, protocol.Prepare, protocol.Warm, protocol.Prepare, protocol.Warm, protocol.Final, protocol.Final} {
		f.run(pass)
	}
	f.Expect(f.failure(protocol.Prepare)).To(ContainSubstring("not empty"))
	f.Expect(f.failure(protocol.Warm)).To(ContainSubstring("not empty"))
	f.expectEqualTrees()
}

func TestRefusesBadVolumes(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.must(os.Mkdir(f.src+"/inner", 0o755))
	for _, c := range [][3]string{
		{f.src, f.src, "same directory"},
		{f.src, f.src + "/inner", "holds the other"},
		{f.src + "/absent", f.dst, "cannot open the source"},
		{f.src, "", "cannot open the target"},
	} {
		opts := f.options(protocol.Warm)
		opts.Source, opts.Target = c[0], c[1]
		f.Expect(f.try(opts).Error).To(ContainSubstring(c[2]))
	}
	f.Expect(f.paths(f.src)).To(ConsistOf(top, "inner"))
}

func TestRefusesASourceWithTheStateDirectorysName(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.write(f.src+"/"+stateDir, noise(1, 10))
	f.Expect(f.failure(protocol.Warm)).To(ContainSubstring(stateDir))
	f.Expect(f.failure(protocol.Final)).To(ContainSubstring(stateDir))
}

func TestAnUnwritableReportFileFailsBeforeAnyWork(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	opts := f.options(protocol.Prepare)
	opts.ReportFile = f.src + "/absent/report"
	f.Expect(f.try(opts).Error).To(ContainSubstring("cannot write the report"))
	f.Expect(f.paths(f.dst)).To(ConsistOf(top))
}

func TestRefusesASecondMover(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	first, err := openVolume("target", f.dst)
	f.must(err, claimTarget(first, "one", false))
	defer first.close()
	f.Expect(f.failure(protocol.Final)).To(ContainSubstring("another mover"))
}

func TestUnwritableTarget(t *testing.T) {
	t.Parallel()
	f := newFixture(t).asWorkload()
	f.must(os.Chmod(f.dst, 0o755))
	f.Expect(f.failure(protocol.Prepare)).To(MatchRegexp("cannot write.*target: permission denied"))
}

func TestFullTarget(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	const full = "the target volume is full or too small"
	small := func(t *testing.T, limits string) *fixture {
		f := newFixture(t)
		f.mount("tmpfs", f.dst, "tmpfs", 0, limits)
		return f
	}
	t.Run("too small from the start", func(t *testing.T) {
		f := small(t, "size=1m")
		f.write(f.src+"/file", noise(1, 2<<20))
		for _, pass := range []protocol.Pass{protocol.Warm, protocol.Final} {
			f.Expect(f.failure(pass)).To(HavePrefix(full + ": the source holds 2.0 MiB and the target has room for 1.0 MiB"))
		}
	})
	t.Run("a large file grows", func(t *testing.T) {
		f := small(t, "size=3m")
		f.write(f.src+"/file", noise(1, 2<<20))
		f.run(protocol.Warm)
		f.write(f.src+"/file", noise(1, 4<<20))
		f.Expect(f.failure(protocol.Warm)).To(HavePrefix(full))
		f.Expect(f.failure(protocol.Final)).To(HavePrefix(full))
	})
	t.Run("a sparse file", func(t *testing.T) {
		f := small(t, "size=1m")
		f.write(f.src+"/file", noise(1, 2<<20))
		f.must(os.Truncate(f.src+"/file", 1<<30))
		f.Expect(f.failure(protocol.Warm)).To(HavePrefix(full + `: cannot write "file"`))
	})
	t.Run("no inodes", func(t *testing.T) {
		f := small(t, "nr_inodes=20")
		for i := range 30 {
			f.write(fmt.Sprintf("%s/%d", f.src, i), nil)
		}
		f.Expect(f.failure(protocol.Warm)).To(HavePrefix(full))
	})
	t.Run("a rename needs no room for two copies", func(t *testing.T) {
		f := small(t, "size=4m")
		f.write(f.src+"/z", noise(1, 3<<20))
		f.write(f.src+"/a", noise(2, 10))
		f.must(os.Link(f.src+"/z", f.src+"/z2"))
		f.run(protocol.Warm)
		// Hard links are replaced after other files, so the large file's old copy is still there.
		f.must(os.Rename(f.src+"/z", f.src+"/a"), os.Remove(f.src+"/z2"))
		f.write(f.src+"/z", noise(2, 10))
		f.must(os.Link(f.src+"/z", f.src+"/z2"))
		f.run(protocol.Final)
		f.expectEqualTrees()
	})
}

func TestReadOnlySource(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	f := newFixture(t).asPodRoot()
	f.plantAll()
	f.mount(f.src, f.src, "", unix.MS_BIND, "")
	f.must(unix.Mount("", f.src, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	f.run(protocol.Warm)
	f.run(protocol.Final)
	f.expectEqualTrees()
}

func TestAFaultyCopyNeverPasses(t *testing.T) {
	f := newFixture(t)
	f.write(f.src+"/file", []byte("right"))
	f.wrapRsync(`"$real" "$@" && echo -n wrong >"$target/file" && touch -r "$target/../source/file" "$target/file"`)
	f.Expect(f.failure(protocol.Final)).To(Equal(`cannot copy "file": the copy's contents differ`))
}

func TestFinalPassFailsIfTheSourceIsWrittenTo(t *testing.T) {
	f := newFixture(t)
	f.write(f.src+"/file", []byte("old"))
	// A last pass copies a few files by itself, but it needs rsync for a symlink.
	f.wrapRsync(`"$real" "$@" && echo more >>"$target/../source/file"`)
	f.run(protocol.Warm)
	f.must(os.Symlink("file", f.src+"/symlink"))
	f.Expect(f.failure(protocol.Final)).To(MatchRegexp(`"file".*still writes to the source`))
}

func TestReportsABrokenRsync(t *testing.T) {
	f := newFixture(t)
	f.write(f.src+"/file", nil)
	f.wrapRsync(`echo "ACLs are not supported on this client" >&2; exit 1`)
	f.Expect(f.failure(protocol.Warm)).To(ContainSubstring("ACLs are not supported"))
}

func TestStallAndCancellationEndRsync(t *testing.T) {
	f := newFixture(t)
	f.write(f.src+"/file", nil)
	f.wrapRsync(`echo $$ >"$target/../pid"; exec sleep 600`)
	ended := func() error {
		pid, err := os.ReadFile(f.dst + "/../pid")
		f.must(err, os.Remove(f.dst+"/../pid"))
		_, err = os.Stat("/proc/" + strings.TrimSpace(string(pid)))
		return err
	}

	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- Run(ctx, f.options(protocol.Warm), io.Discard) }()
	f.Eventually(func() ([]byte, error) { return os.ReadFile(f.dst + "/../pid") }, time.Minute).ShouldNot(BeEmpty())
	cancel()
	f.Expect(<-done).To(MatchError(context.Canceled))
	f.Expect(ended()).To(MatchError(os.ErrNotExist))

	opts := f.options(protocol.Warm)
	opts.StallTimeout = time.Second
	f.Expect(f.try(opts).Error).To(ContainSubstring("no progress for 1s"))
	f.Expect(ended()).To(MatchError(os.ErrNotExist))
}

func TestASlowCopyOfOneFileIsProgress(t *testing.T) {
	f := newFixture(t)
	const size = 4 << 20
	f.write(f.src+"/file", noise(1, size))
	f.awaitMinAge()
	// A copy that is verified within the clock tick of its last change would be queued again.
	f.wrapRsync(`"$real" --bwlimit=1024 "$@" && sleep 0.02`)
	opts := f.options(protocol.Warm)
	opts.StallTimeout = 2500 * time.Millisecond
	var out strings.Builder
	f.Expect(Run(t.Context(), opts, &out)).To(Succeed())

	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	var last protocol.Progress
	for _, line := range lines[:len(lines)-1] {
		var p protocol.Progress
		f.must(json.Unmarshal([]byte(line), &p))
		f.Expect(p.Work).To(BeNumerically(">", last.Work))
		f.Expect(p.BytesTotal).To(BeEquivalentTo(size))
		last = p
	}
	f.Expect(last.BytesDone).To(BeNumerically(">", size/4))
}
