package transfer

import (
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	"github.com/helm-remediator/helm-remediator/e2e/netfs"
	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// watchReads returns a function that says whether any of the target's files has been read since.
func (f *fixture) watchReads(paths ...string) func() bool {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	f.must(err)
	f.t.Cleanup(func() { closeFD(fd) })
	for _, path := range paths {
		_, err := unix.InotifyAddWatch(fd, f.dst+path, unix.IN_ACCESS)
		f.must(err)
	}
	return func() bool {
		n, _ := unix.Read(fd, make([]byte, 4096))
		return n > 0
	}
}

func TestTheSourceAloneIsReadAgainstDigests(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	for name, c := range map[string]struct {
		remoteSource, remoteTarget bool
		change                     func(f *fixture)
	}{
		"network source":      {true, false, func(*fixture) {}},
		"both on the network": {true, true, func(*fixture) {}},
		"renames there":       {true, false, func(f *fixture) { f.mv("dir", "other", "large", "renamed") }},
		"renames":             {false, false, func(f *fixture) { f.mv("dir", "other", "large", "renamed") }},
		"fsGroup":             {false, false, func(f *fixture) { f.eachEntry(applyFSGroup) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.needStamps()
			f.write(f.src+"/dir/small", noise(1, 10))
			f.write(f.src+"/large", noise(2, spanSize+5))
			f.write(f.src+"/sparse", noise(3, pageSize))
			f.write(f.src+"/written", noise(4, 100))
			f.write(f.src+"/hole", noise(5, pageSize))
			f.must(os.Truncate(f.src+"/sparse", 64<<10), os.Truncate(f.src+"/hole", 64<<10))
			for dir, remote := range map[string]bool{f.src: c.remoteSource, f.dst: c.remoteTarget} {
				if remote {
					f.serve(dir, netfs.Traits{})
				}
			}
			f.run(protocol.Warm)
			f.run(protocol.Warm)
			f.overwrite(f.src+"/written", 99, "x")
			f.overwrite(f.src+"/hole", 32<<10, "x")
			c.change(f)
			for dir := range f.served {
				f.must(unix.Unmount(f.seen(dir), unix.MNT_DETACH))
				f.serve(dir, netfs.Traits{})
			}
			read := f.watchReads("/dir/small", "/large", "/sparse")
			f.Expect(f.run(protocol.Final).CopiedFiles).To(BeEquivalentTo(2))
			f.Expect(read()).To(BeFalse())
			f.expectEqualTrees()
			f.Expect(read()).To(BeTrue(), "the test's own reading shows")
		})
	}
}

func TestNoDigestStandsForACopyThatWasTouched(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(f *fixture){
		"fsGroup": func(f *fixture) { f.eachEntry(applyFSGroup) },
		"rename":  func(f *fixture) { f.mv("large", "renamed") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.write(f.src+"/large", noise(1, minPatchSize))
			f.warmUntilProven()
			f.overwrite(f.dst+"/large", 3, "other")
			change(f)
			f.run(protocol.Final)
			f.expectEqualTrees()
		})
	}
}

func TestNoDigestStandsForATouchedCopyOnTheNetwork(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	for name, change := range map[string]func(f *fixture){
		"warm pass": func(f *fixture) { f.run(protocol.Warm) },
		"chmod":     func(f *fixture) { f.must(os.Chmod(f.src+"/dir/large", 0o600)) },
		"rename":    func(f *fixture) { f.mv("dir/large", "dir/renamed") },
		"full":      func(f *fixture) { f.serve(f.src, netfs.Traits{}) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.write(f.src+"/dir/large", noise(1, minPatchSize))
			f.serve(f.dst, netfs.Traits{})
			f.run(protocol.Warm)
			f.overwrite(f.dst+"/dir/large", 3, "other")
			f.remount()
			change(f)
			f.run(protocol.Final)
			f.expectEqualTrees()
		})
	}
}

func TestACheckpointKeepsNoDigestOfACopyThatWasJustRenamed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.needStamps()
	f.write(f.src+"/large", noise(1, minPatchSize))
	f.warmUntilProven()
	f.mv("large", "renamed")

	src, srcErr := openVolume("source", f.src)
	dst, err := openVolume("target", f.dst)
	f.must(srcErr, err)
	defer src.close()
	defer dst.close()
	r := &round{mover: &mover{src: src, dst: dst, meter: &meter{}, keepsDigests: true}, began: time.Now(), manifest: openManifest(dst)}
	defer r.close()
	r.draft, err = draftManifest(noOrigin)
	f.must(err, r.draft.flush(), r.followRenames(t.Context()))
	f.Expect(r.manifest.read().find("renamed").digest).NotTo(BeZero())
	_, err = r.checkpoint(t.Context(), dst.fd)
	f.must(err)
	stored := openManifest(dst)
	defer stored.close()
	f.Expect(stored.read().find("renamed").digest).To(BeZero())
}
