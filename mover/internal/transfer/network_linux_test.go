package transfer

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	"github.com/helm-remediator/helm-remediator/e2e/netfs"
	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// onNetwork has a trusted source, and a stand-in for the target.
func onNetwork(t testing.TB) (*fixture, *standIn) {
	f := newFixture(t)
	f.needStamps()
	return f, f.serve(f.dst, netfs.Traits{})
}

// plantFew makes files that only their contents tell apart.
func (f *fixture) plantFew() {
	for i, path := range []string{"/a/file", "/b/file", "/c/file", "/e/inner/file"} {
		f.write(f.src+path, noise(uint64(i), 10))
		f.must(setMtime(f.src+path, 1e9, 0))
	}
	f.must(os.Link(f.src+"/c/file", f.src+"/e/link"))
}

func TestWorkOnANetworkTargetFollowsWhatChanged(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	final := func(dirs int) int {
		f, server := onNetwork(t)
		for i := range dirs {
			dir := fmt.Sprintf("%s/data/%d/", f.src, i)
			f.write(dir+"file", noise(uint64(i), 10))
			f.write(dir+"linked", nil)
			f.must(os.Link(dir+"linked", dir+"link"), os.Symlink("file", dir+"symlink"))
		}
		f.Expect(f.run(protocol.Warm).FullCompare).To(BeEmpty())
		counts, _ := server.Requests()
		f.Expect(counts["fsync"]).To(BeNumerically(">=", 2*dirs), "the final pass will not flush them")
		f.overwrite(f.src+"/data/0/file", 3, "other")
		f.write(f.src+"/data/1/new", nil)
		f.must(os.Remove(f.src + "/data/2/file"))
		f.Expect(f.run(protocol.Final)).To(And(HaveField("FullCompare", ""), HaveField("CopiedFiles", BeEquivalentTo(2)), HaveField("Files", BeEquivalentTo(4*dirs))))
		f.expectEqualTrees()
		counts, _ = server.Requests()
		return counts["all"]
	}
	// Caches that expire make the counts vary a little.
	NewWithT(t).Expect(final(100)).To(BeNumerically("<", final(3)+60))
}

func TestOneChangeReachesANetworkTarget(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	for name, change := range map[string]func(f *fixture){
		"rewrite that keeps size and mtime": func(f *fixture) { f.overwrite(f.src+"/a/file", 3, "other") },
		"swapped directories": func(f *fixture) {
			f.must(unix.Renameat2(unix.AT_FDCWD, f.src+"/a", unix.AT_FDCWD, f.src+"/b", unix.RENAME_EXCHANGE))
		},
		"one name of a hard link moves with its directory": func(f *fixture) { f.must(os.Rename(f.src+"/c", f.src+"/d")) },
		"one name of a hard link leaves the volume":        func(f *fixture) { f.must(os.Rename(f.src+"/c", f.src+"/../c")) },
		"directory becomes a symlink":                      func(f *fixture) { f.must(os.RemoveAll(f.src+"/e"), os.Symlink("b", f.src+"/e")) },
		"removed file":                                     func(f *fixture) { f.must(os.Remove(f.src + "/e/inner/file")) },
		"removed tree":                                     func(f *fixture) { f.must(os.RemoveAll(f.src + "/e")) },
		"symlink becomes a directory": func(f *fixture) {
			f.must(os.Symlink("a", f.src+"/s"))
			f.run(protocol.Warm)
			f.must(os.Remove(f.src + "/s"))
			f.write(f.src+"/s/other", nil)
		},
		"fsGroup": func(f *fixture) { f.eachEntry(applyFSGroup) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, _ := onNetwork(t)
			f.plantFew()
			f.run(protocol.Warm)
			change(f)
			f.Expect(f.run(protocol.Final).FullCompare).To(BeEmpty())
			f.expectEqualTrees()
		})
	}
}

func TestAWriteToAPageThatWasDirtyReachesANetworkTarget(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	f, _ := onNetwork(t)
	f.write(f.src+"/file", noise(1, pageSize))
	page := f.mmap(f.src + "/file")
	page[0]++
	f.run(protocol.Warm)
	page[1]++
	f.run(protocol.Final)
	f.expectEqualTrees()
}

func TestWithoutAValidRemoteManifestEveryFileIsCompared(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	for name, spoil := range map[string]func(f *fixture){
		"damaged":                            func(f *fixture) { f.overwrite(f.dst+"/"+remoteManifestFile, 100, "x") },
		"cut short":                          func(f *fixture) { f.must(os.Truncate(f.dst+"/"+remoteManifestFile, 100)) },
		"the kubelet has applied an fsGroup": func(f *fixture) { f.must(os.Chown(f.dst, 0, fsGroup)) },
		"it has tried to":                    func(f *fixture) { f.must(os.Chown(f.dst, -1, -1)) },
		"a later round has failed": func(f *fixture) {
			// It removes the copy of a file whose stamp will be the same afterwards.
			f.must(os.Rename(f.src+"/e/inner", f.src+"/../away"))
			f.write(f.src+"/z/"+"file", nil)
			f.wrapRsync(`[ -e "$target/../away" ] && exit 1; exec "$real" "$@"`)
			f.Expect(f.failure(protocol.Warm)).NotTo(BeEmpty())
			f.must(os.Rename(f.src+"/../away", f.src+"/e/inner"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, _ := onNetwork(t)
			f.plantFew()
			f.run(protocol.Warm)
			spoil(f)
			f.overwrite(f.dst+"/a/file", 3, "other")
			f.remount()
			f.Expect(f.run(protocol.Final).FullCompare).To(Equal("the target is on FUSE, and no warm pass has left a record that still holds"))
			f.expectEqualTrees()
		})
	}
}

func TestWhatACopyLeavesBehindOnANetworkTargetGoes(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	f, _ := onNetwork(t)
	f.write(f.src+"/dir/file", []byte("old"))
	f.run(protocol.Warm)
	// A round that copies as much as the one before is the last, so no later one finds the litter.
	f.overwrite(f.src+"/dir/file", 0, "new")
	f.wrapRsync(`"$real" "$@" && touch "$target/dir/litter" && echo -n new >"$target/../source/dir/file"`)
	f.run(protocol.Warm)
	f.Expect(f.dst + "/dir/litter").To(BeARegularFile())
	f.wrapRsync(`exec "$real" "$@"`)
	f.Expect(f.run(protocol.Final).FullCompare).To(BeEmpty())
	f.expectEqualTrees()
}

func TestACopyIsVerifiedAsTheServerHasIt(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	f, server := onNetwork(t)
	f.write(f.src+"/file", noise(1, 4*pageSize))
	server.Corrupt.Store(true)
	f.run(protocol.Warm)
	f.Expect(f.failure(protocol.Final)).To(Equal(`cannot copy "file": the copy's contents differ`))
}

func TestRandomChangesReachANetworkTarget(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	for seed := range seeds(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			f, _ := onNetwork(t)
			random := rand.New(rand.NewPCG(seed, 1))
			f.plantAll()
			for range 1 + seed%2 {
				f.run(protocol.Warm)
				for range 30 {
					f.mutate(random, f.src)
				}
			}
			f.remount()
			f.Expect(f.run(protocol.Final).FullCompare).To(BeEmpty())
			f.expectEqualTrees()
		})
	}
}

func TestRoundTripsOverlap(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	f := newFixture(t)
	server := f.serve(f.dst, netfs.Traits{Latency: time.Millisecond})
	for i := range 8 * remoteBatchCost / fileCost {
		f.write(fmt.Sprintf("%s/%d/%d", f.src, i/64, i), nil)
	}
	f.run(protocol.Warm)
	_, busiest := server.Requests()
	f.Expect(busiest).To(BeNumerically(">", 6))
}

func TestNamesThatTheServerTakesForOneAreNotLost(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	for _, dir := range []string{"/", "/dir/"} {
		f := newFixture(t)
		f.needStamps()
		f.serve(f.dst, netfs.Traits{FoldsCase: true})
		f.write(f.src+dir+"Makefile", []byte("first"))
		f.run(protocol.Warm)
		f.write(f.src+dir+"makefile", []byte("second"))
		f.Expect(f.failure(protocol.Final)).To(MatchRegexp(`cannot tell ".*akefile" from another name`))
	}

	f := newFixture(t)
	f.serve(f.dst, netfs.Traits{FoldsCase: true})
	f.write(f.src+"/Makefile", []byte("first"))
	f.write(f.src+"/makefile", []byte("second"))
	f.Expect(f.failure(protocol.Final)).To(MatchRegexp(`cannot tell ".*akefile" from another name`), "both in one batch")
}
