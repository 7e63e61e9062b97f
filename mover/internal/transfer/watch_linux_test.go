package transfer

import (
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

const innerFile = "/e/inner/file"

// foreignChanges are made deep in the target, where the source does not change.
var foreignChanges = map[string]func(f *fixture){
	"write":    func(f *fixture) { f.overwrite(f.dst+innerFile, 3, "other") },
	"chmod":    func(f *fixture) { f.must(os.Chmod(f.dst+innerFile, 0o600)) },
	"new file": func(f *fixture) { f.must(unix.Mknod(f.dst+"/e/inner/new", unix.S_IFREG|0o644, 0)) },
	"removal":  func(f *fixture) { f.must(os.Remove(f.dst + innerFile)) },
	"rename":   func(f *fixture) { f.must(os.Rename(f.dst+"/e/inner", f.dst+"/e/other")) },
	"truncate": func(f *fixture) { f.must(os.Truncate(f.dst+innerFile, 1)) },
	"mmap": func(f *fixture) {
		fd, err := openAt(unix.AT_FDCWD, f.dst+innerFile, unix.O_RDWR)
		f.must(err)
		pages, err := unix.Mmap(fd, 0, 10, unix.PROT_WRITE, unix.MAP_SHARED)
		f.must(err, unix.Close(fd))
		f.t.Cleanup(func() { _ = unix.Munmap(pages) })
		copy(pages, "other")
	},
	"hard link": func(f *fixture) {
		// The link is outside the target, if the file system reaches that far.
		link := f.dst + "/../link"
		if os.Link(f.dst+innerFile, link) != nil {
			link = f.dst + "/link"
			f.must(os.Link(f.dst+innerFile, link))
		}
		f.overwrite(link, 3, "other")
		f.must(os.Remove(link))
	},
}

func (f *fixture) standByOnFew() *standing {
	f.needStamps()
	f.plantFew()
	// Directories get their proofs a round after their files.
	f.warmUntilProven()
	f.run(protocol.Warm)
	s := f.standBy(time.Hour)
	s.awaitWaiting()
	return s
}

func (f *fixture) watchCopies(budget int) *watch {
	dst, err := openVolume("target", f.dst)
	f.must(err)
	f.t.Cleanup(dst.close)
	w := watchCopies(f.t.Context(), dst, budget, &meter{})
	f.t.Cleanup(w.close)
	return w
}

func TestWhatOthersChangeWhileAMoverStandsByIsPutRight(t *testing.T) {
	t.Parallel()
	for name, change := range foreignChanges {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			s := f.standByOnFew()
			change(f)
			s.meteredFinal()
		})
	}
}

// A process that still has the file at the last pass could as well write after that pass. The cut-over refuses a pod that may do so.
func TestAWriteThroughAnOlderMappingIsPutRight(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.needStamps()
	f.plantFew()
	f.warmUntilProven()
	fd, err := openAt(unix.AT_FDCWD, f.dst+innerFile, unix.O_RDWR)
	f.must(err)
	pages, err := unix.Mmap(fd, 0, 10, unix.PROT_WRITE, unix.MAP_SHARED)
	f.must(err, unix.Close(fd))
	f.run(protocol.Warm)
	s := f.standBy(time.Hour)
	s.awaitWaiting()
	copy(pages, "other")
	f.must(unix.Munmap(pages))
	s.meteredFinal()
}

func TestAWholeFileSystemNeedsWatchesOnlyOnItsDirectories(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	f := newFixture(t)
	f.needStamps()
	f.format("ext4", f.dst, 32<<20)
	f.plantFew()
	const dirs = 5
	for name, change := range foreignChanges {
		f.warmUntilProven()
		f.Expect(f.watchCopies(dirs - 1)).To(BeNil())
		w := f.watchCopies(dirs)
		_, err := os.ReadDir(f.dst + "/e/inner")
		f.must(err)
		f.Expect(w.wasQuiet()).To(BeTrue(), name)
		change(f)
		f.Expect(w.wasQuiet()).To(BeFalse(), name)
	}
}

func TestAChangeBeforeTheWatchLeavesNone(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.needStamps()
	f.plantFew()
	for name, change := range foreignChanges {
		f.Eventually(func() bool {
			f.run(protocol.Warm)
			proofs := openManifest(&volume{dir: f.dst})
			defer proofs.close()
			for records := proofs.read(); records.next(); {
				if records.src.ctime == 0 {
					return false
				}
			}
			return true
		}, time.Minute).Should(BeTrue())
		f.Expect(f.watchCopies(maxWatches)).NotTo(BeNil(), name)
		change(f)
		f.Expect(f.watchCopies(maxWatches)).To(BeNil(), name)
	}
}
