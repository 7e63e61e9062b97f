package transfer

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

func (f *fixture) mmap(path string) []byte {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	f.must(err)
	pages, err := unix.Mmap(int(file.Fd()), 0, pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	f.must(err, file.Close())
	f.t.Cleanup(func() { _ = unix.Munmap(pages) })
	return pages
}

// proofs counts the files that a final pass would not read.
func (f *fixture) proofs() (n int) {
	m := &mover{meter: &meter{}}
	var err error
	m.src, err = openVolume("source", f.src)
	f.must(err)
	defer m.src.close()
	m.dst, err = openVolume("target", f.dst)
	f.must(err)
	defer m.dst.close()
	manifest := openManifest(m.dst)
	defer manifest.close()
	records := manifest.read()
	f.must(m.pair(f.t.Context(), func(e entry, _ bool) error {
		if known := records.find(e.Path); known.proves(e.Src, e.Dst) && !e.Src.isDir() {
			n++
		}
		return nil
	}))
	return n
}

// warmUntilProven may need another pass for copies that were verified within the clock tick of their last change.
func (f *fixture) warmUntilProven() {
	f.t.Helper()
	f.Eventually(func() int64 { return f.run(protocol.Warm).Files - int64(f.proofs()) }, 30*time.Second).Should(BeZero())
}

func TestFinalPassReadsNoUnchangedFile(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.needStamps()
	f.plantAll()
	f.warmUntilProven()
	m := &meter{}
	report, err := move(t.Context(), f.options(protocol.Final), m)
	f.must(err)
	f.Expect(report.CopiedFiles).To(BeZero())
	f.Expect(m.queued.Load()).To(BeZero())
	f.expectEqualTrees()
}

func TestRecentlyChangedFilesAreNotProven(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.write(f.src+"/file", noise(1, 10))
	f.warmUntilProven()

	// The file and its copy are now known to earn a proof. Only the minimum age can keep the next pass from giving one.
	f.must(os.Remove(f.dst + "/" + manifestFile))
	opts := f.options(protocol.Warm)
	opts.minAge = time.Hour
	f.Expect(f.try(opts).Error).To(BeEmpty())
	f.Expect(f.dst + "/" + manifestFile).To(BeARegularFile())
	f.Expect(f.proofs()).To(BeZero())
}

func TestWholeSecondTimestampsStayRacyForASecond(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	g.Expect(meta{Ctime: 5e9}.changedBefore(5.9e9)).To(BeFalse())
	g.Expect(meta{Ctime: 5e9}.changedBefore(6e9)).To(BeTrue())
	g.Expect(meta{Ctime: 5e9 + 1}.changedBefore(5e9 + 1)).To(BeFalse())
	g.Expect(meta{Ctime: 5e9 + 1}.changedBefore(5e9 + 2)).To(BeTrue())
}

func TestFinalPassNoticesAWriteToAPageThatWasDirty(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.write(f.src+"/file", noise(1, pageSize))
	page := f.mmap(f.src + "/file")
	page[0]++
	f.warmUntilProven()
	page[1]++
	f.run(protocol.Final)
	f.expectEqualTrees()
}

func TestUntrustedTimestampsMeanAFullComparison(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	for _, role := range []string{"source", "target"} {
		t.Run(role, func(t *testing.T) {
			f := newFixture(t)
			f.needStamps()
			dir := f.src + "/../" + role
			f.mount("tmpfs", dir, "tmpfs", 0, "size=32m")
			f.plantAll()
			f.run(protocol.Warm)
			page := f.mmap(dir + "/large")
			page[0] = noise(1, 1)[0]
			f.warmUntilProven()
			page[1]++
			report := f.run(protocol.Final)
			f.Expect(report.FullCompare).To(HavePrefix("the " + role + " is on tmpfs"))
			f.Expect(report.CopiedFiles).To(BeEquivalentTo(1))
			f.expectEqualTrees()
		})
	}
}

func TestFinalPassAfterOneChange(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(f *fixture){
		"rewrite that keeps size and mtime": func(f *fixture) { f.overwrite(f.src+"/a/file", 3, "other") },
		"byte corrupted on the target":      func(f *fixture) { f.overwrite(f.dst+"/a/file", 3, "other") },
		"swapped directories": func(f *fixture) {
			f.must(unix.Renameat2(unix.AT_FDCWD, f.src+"/a", unix.AT_FDCWD, f.src+"/b", unix.RENAME_EXCHANGE))
		},
		"one name of a hard link moves with its directory": func(f *fixture) { f.must(os.Rename(f.src+"/c", f.src+"/d")) },
		"directory becomes a symlink": func(f *fixture) {
			f.must(os.RemoveAll(f.src+"/a"), os.Symlink("b", f.src+"/a"))
		},
		"damaged manifest": func(f *fixture) {
			f.overwrite(f.dst+"/"+manifestFile, 70, string(noise(1, 40)))
			f.overwrite(f.src+"/b/file", 3, "other")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			for i, path := range []string{"/a/file", "/b/file", "/c/file"} {
				f.write(f.src+path, noise(uint64(i), 10))
				f.must(setMtime(f.src+path, 1e9, 0))
			}
			f.must(os.Link(f.src+"/c/file", f.src+"/link"))
			f.warmUntilProven()
			change(f)
			f.run(protocol.Final)
			f.expectEqualTrees()
		})
	}
}

func TestOnlyTheChangedPagesOfALargeFileAreWritten(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.write(f.src+"/file", noise(1, 2*spanSize))
	f.run(protocol.Warm)
	f.overwrite(f.src+"/file", spanSize-2, "other")
	f.overwrite(f.src+"/file", 2*spanSize, "tail")
	f.Expect(f.run(protocol.Final).CopiedBytes).To(BeEquivalentTo(2*pageSize + len("tail")))
	f.expectEqualTrees()
}

func TestRandomChangesToSourceAndTargetEndInEqualTrees(t *testing.T) {
	t.Parallel()
	for seed := range seeds(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			// Only root can read whatever modes the changes leave.
			f.needRoot()
			random := rand.New(rand.NewPCG(seed, 0))
			f.plantAll()
			for range 1 + seed%2 {
				for range 30 {
					f.mutate(random, f.src)
				}
				f.run(protocol.Warm)
			}
			for range 1 + random.IntN(40) {
				f.mutate(random, []string{f.src, f.src, f.dst}[random.IntN(3)])
			}
			f.run(protocol.Final)
			f.expectEqualTrees()
		})
	}
}
