package transfer

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

func TestAFinishedCopyIsReclaimed(t *testing.T) {
	t.Parallel()
	for _, pass := range []protocol.Pass{protocol.Prepare, protocol.Warm, protocol.Final} {
		t.Run(string(pass), func(t *testing.T) {
			t.Parallel()
			f := newFixture(t).asWorkload()
			f.plantCommon()
			f.giveToWorkload()
			f.run(protocol.Final)
			f.overwrite(f.src+"/plain", 3, "other")
			f.must(os.Remove(f.src + "/sealed/inner/file"))
			f.Expect(f.try(f.options(pass)).ForeignTarget).To(BeTrue())

			f.reclaim = true
			copied := f.run(pass).CopiedFiles
			f.Expect(copied + f.run(protocol.Final).CopiedFiles).To(BeEquivalentTo(1))
			f.expectEqualTrees(top, lostAndFound)
		})
	}
}

func TestNeitherAnotherMigrationsTargetNorTheSourceIsReclaimed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.reclaim = true
	f.write(f.src+"/inner/file", nil)
	f.write(f.dst+"/"+idFile, []byte("two"))
	before := f.snapshot(f.src + "/..")
	for _, target := range []string{f.dst, f.src, f.src + "/inner"} {
		opts := f.options(protocol.Final)
		opts.Target = target
		f.Expect(f.try(opts).ForeignTarget).To(BeTrue())
	}
	f.Expect(f.snapshot(f.src + "/..")).To(Equal(before))
}

func TestAFinalPassThatIsCutShortKeepsWhatItHasVerified(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	f := newFixture(t)
	f.needStamps()
	disk := f.format("ext4", f.dst, 32<<20)
	// These are enough files for rsync, and too few for the flusher to begin by itself.
	const few = fewCost/fileCost + 1
	for try := 1; try <= 2; try++ {
		for i := range few {
			f.write(fmt.Sprintf("%s/%d/%d", f.src, 3-try, i), noise(uint64(i), 10))
		}
		if try == 1 {
			f.hangAtLinks()
		}
		f.awaitMinAge()
		opts := f.options(protocol.Final)
		opts.checkpointPause = time.Millisecond
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- Run(ctx, opts, io.Discard) }()
		f.Eventually(func() (proven int) {
			stored := openManifest(&volume{dir: f.dst})
			defer stored.close()
			for records := stored.read(); records.next(); {
				if records.src.ctime != 0 {
					proven++
				}
			}
			return proven
		}, time.Minute).Should(Equal(try * few))
		cancel()
		f.Expect(<-done).To(MatchError(context.Canceled))
		f.awaitUnlocked()
	}
	// The node loses its power just when the last checkpoint has reached the disk.
	f.exec("sync", f.dst+"/"+stateDir)
	f.dst = disk.snapshot().mountClone("rw")
	f.overwrite(f.src+"/1/3", 3, "other")
	f.wrapRsync(`exec "$real" "$@"`)
	_, unproven := f.meteredFinal()
	f.Expect(unproven).To(BeEquivalentTo(10))
}

func TestAFailedWriteEndsAPassAtOnce(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	f := newFixture(t)
	f.needStamps()
	disk := f.format("ext4", f.dst, 64<<20)
	f.must(unix.Unmount(f.dst, 0))
	// The disk is thin, and its pool has room for less than the data.
	pool := t.TempDir()
	f.mount("tmpfs", pool, "tmpfs", 0, "size=4m")
	f.exec("cp", "--sparse=always", disk.file, pool)
	disk.file = pool + "/image"
	disk.attach(f.dst, "rw")
	for i := range fewCost/fileCost + 1 {
		f.write(fmt.Sprintf("%s/dir/%d", f.src, i), noise(uint64(i), 48<<10))
	}
	f.hangAtLinks()
	f.awaitMinAge()
	opts := f.options(protocol.Final)
	opts.checkpointPause, opts.StallTimeout = 10*time.Millisecond, 20*time.Second
	f.Expect(Run(t.Context(), opts, io.Discard)).To(MatchError(ContainSubstring("cannot flush")))
}

// A mover can be ended inside the very call that would have told it of a lost write.
func TestWritesThatTheDiskHasLostAreMadeAgain(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	for _, next := range []protocol.Pass{protocol.Warm, protocol.Final} {
		f := newFixture(t)
		f.needStamps()
		disk := f.format("ext4", f.dst, 32<<20)
		files := map[string][]byte{"small": noise(1, pageSize), "patched": noise(2, 2*minPatchSize), "kept": noise(3, pageSize)}
		for name, data := range files {
			f.write(f.src+"/"+name, data)
		}
		f.hangAtLinks()
		f.awaitMinAge()
		opts := f.options(protocol.Final)
		opts.checkpointPause = time.Hour
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- Run(ctx, opts, io.Discard) }()
		f.Eventually(func(g Gomega) {
			for name := range files {
				source, err := os.Stat(f.src + "/" + name)
				g.Expect(err).NotTo(HaveOccurred())
				g.Expect(os.Stat(f.dst + "/" + name)).To(HaveField("ModTime()", source.ModTime()))
			}
		}, time.Minute).Should(Succeed())
		cancel()
		f.Expect(<-done).To(MatchError(context.Canceled))
		f.awaitUnlocked()
		disk.lose(files["small"])
		disk.lose(files["patched"][:pageSize])
		f.Expect(os.ReadFile(f.dst+"/small")).To(Equal(files["small"]), "the cache still shows the data")
		f.overwrite(f.src+"/patched", minPatchSize, "other")

		f.wrapRsync(`exec "$real" "$@"`)
		var before, after unix.Stat_t
		f.must(unix.Lstat(f.dst+"/kept", &before))
		if next == protocol.Warm {
			f.run(next)
			f.Expect(f.dst + "/" + unflushedFile).NotTo(BeAnExistingFile())
		}
		f.run(protocol.Final)
		disk.reattach()
		f.expectEqualTrees(top)
		f.must(unix.Lstat(f.dst+"/kept", &after))
		f.Expect(after.Ctim).To(Equal(before.Ctim), "a good copy is kept")
	}
}

// endsWhenAsked is cancelled just after it has been found alive a number of times.
type endsWhenAsked struct {
	context.Context
	cancel context.CancelFunc
	left   atomic.Int32
}

func (c *endsWhenAsked) Err() error {
	err := c.Context.Err()
	if c.left.Add(-1) == 0 {
		c.cancel()
	}
	return err
}

func TestAPassThatIsCutShortKeepsTheCopyThatItWasChecking(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	data := noise(1, 2*minPatchSize)
	f.write(f.src+"/large", data)
	f.run(protocol.Warm)
	f.overwrite(f.src+"/large", minPatchSize, "other")
	src, srcErr := openVolume("source", f.src)
	dst, dstErr := openVolume("target", f.dst)
	f.must(srcErr, dstErr)
	defer src.close()
	defer dst.close()
	e := entry{Path: "large"}
	e.Src, srcErr = src.lstat(e.Path)
	e.Dst, dstErr = dst.lstat(e.Path)
	f.must(srcErr, dstErr)

	m := &mover{src: src, dst: dst, meter: &meter{}, final: true}
	r := &round{mover: m, flusher: flusher{dst: dst, meter: m.meter}}
	for looks, done := int32(1), false; !done; looks++ {
		ctx := &endsWhenAsked{}
		ctx.Context, ctx.cancel = context.WithCancel(t.Context())
		ctx.left.Store(looks)
		err := r.process(ctx, []job{{e}})
		ctx.cancel()
		done = err == nil
		f.Expect(err).To(Or(Succeed(), MatchError(context.Canceled)))
		kept, err := os.ReadFile(f.dst + "/large")
		f.must(err)
		f.Expect(bytes.HasPrefix(kept, data[:minPatchSize])).To(BeTrue())
	}
}

// hangAtLinks adds hard links, which are copied after all other files, and has rsync hang at them.
// It ends a tick after each other copy, so that the copy is old enough for a record.
func (f *fixture) hangAtLinks() {
	f.must(os.Symlink("nowhere", f.src+"/stuck"), os.Link(f.src+"/stuck", f.src+"/stuck2"))
	f.wrapRsync(`list=$(mktemp); cat >"$list"; exec <"$list"; grep -q stuck "$list" && rm "$list" && exec sleep 600; rm "$list"; "$real" "$@"; sleep 0.02`)
}

// awaitUnlocked waits for a cancelled pass to let go of the target. Run does not wait for one that is in a slow flush.
func (f *fixture) awaitUnlocked() {
	dst, err := openVolume("target", f.dst)
	f.must(err)
	defer dst.close()
	f.Eventually(func() error { return unix.Flock(dst.fd, unix.LOCK_EX|unix.LOCK_NB) }, time.Minute).Should(Succeed())
}
