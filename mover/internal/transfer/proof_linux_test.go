package transfer

import (
	"bytes"
	"errors"
	"os"
	"path"
	"testing"
	"time"
	"unsafe"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// A stat that races with a change can return the new ctime with an old value.
func TestCopyOfHalfAChangeIsNotVerified(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(path string) error{
		"mode":  func(path string) error { return os.Chmod(path, 0o600) },
		"links": func(path string) error { return os.Link(path, path+"2") },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.twin(f.src, 1, 10)
			f.twin(f.dst, 1, 10)
			j := f.scan("file")
			f.must(change(f.src + "/file"))
			j[0].Src.Ctime = f.scan("file").src().Ctime
			f.Expect(f.mover().verify(t.Context(), j, checks{forProof: true})).Error().To(MatchError(errChanged))
		})
	}
}

func TestSymlinkIsNotReadThroughANameThatAnotherHasTaken(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.must(os.Symlink("one", f.src+"/link"), os.Symlink("two", f.src+"/other"))
	in, err := openInode(f.mover().src, "link", f.scan("link").src(), unix.O_RDONLY)
	f.must(err)
	f.Expect(in.readLink()).To(Equal("one"))
	f.must(unix.Renameat2(unix.AT_FDCWD, f.src+"/link", unix.AT_FDCWD, f.src+"/other", unix.RENAME_EXCHANGE))
	f.Expect(in.readLink()).Error().To(MatchError(errChanged))
}

// heldPage returns a page that the kernel cannot read before release is called.
func (f *fixture) heldPage() (page []byte, release func()) {
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC, 0, 0)
	if errno != 0 {
		f.t.Skip("needs userfaultfd: ", errno)
	}
	faults := os.NewFile(fd, "userfaultfd")
	release = func() { _ = faults.Close() }
	page, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	f.must(err)
	f.t.Cleanup(release)
	// These are from linux/userfaultfd.h.
	const api, register, version, missing = 0xc018aa3f, 0xc020aa00, 0xaa, 1
	ioctl := func(request uintptr, fields ...uint64) {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(unsafe.Pointer(&fields[0])))
		f.Expect(errno).To(BeZero())
	}
	ioctl(api, version, 0, 0)
	ioctl(register, uint64(uintptr(unsafe.Pointer(&page[0]))), uint64(len(page)), missing, 0)
	return page, release
}

// A proof would hide the file's new end from a last pass that goes by stamps alone.
func TestFileIsNotVerifiedAcrossAnAppendThatHangs(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	for _, kind := range []string{"ext4", "xfs"} {
		for name, contents := range map[string][]byte{"empty": nil, "filled": noise(1, 10)} {
			t.Run(kind+" "+name, func(t *testing.T) {
				f, _ := onImage(t, kind)
				f.write(f.src+"/log", contents)
				f.write(f.dst+"/log", contents)
				f.must(setMtime(f.src+"/log", 1e9, 0))
				file, err := os.OpenFile(f.src+"/log", os.O_WRONLY|os.O_APPEND, 0)
				f.must(err)
				page, release := f.heldPage()
				written := make(chan error, 1)
				go func() {
					_, err := file.Write(page)
					written <- errors.Join(err, file.Close())
				}()
				f.Eventually(func() time.Time { return time.Unix(f.scan("log")[0].Src.Mtime.Unix()) }, time.Minute).Should(BeTemporally(">", time.Unix(1e9, 0)))
				j := f.scan("log")
				f.must(setMtime(f.dst+"/log", j.src().Mtime.Sec, j.src().Mtime.Nsec))
				time.AfterFunc(200*time.Millisecond, release)
				f.Expect(f.mover().verify(t.Context(), j, checks{forProof: true})).Error().To(MatchError(errChanged))
				f.must(<-written)
			})
		}
	}
}

// changeBoot makes all later passes seem to run on another node, or after a restart of this one.
func (f *fixture) changeBoot() {
	id := f.t.TempDir() + "/id"
	f.write(id, []byte("another\n"))
	f.mount(id, "/proc/sys/kernel/random/boot_id", "", unix.MS_BIND, "")
}

func TestFlushOnAnotherNodeGivesProofs(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	f, disk := onImage(t, "ext4")
	witness := f.witness()
	f.changeBoot()
	f.Expect(f.warmFrom(disk.snapshot().mountClone("ro"), witness).FullCompare).To(BeEmpty())
	report, unproven := f.meteredFinal()
	f.Expect(unproven).To(BeNumerically("<", report.Bytes))
	f.Expect(report.FullCompare).To(BeEmpty())
}

// The last round's time is the forecast for the stop, so it must not be that of the round which reads everything.
func TestWarmPassOnAnotherNodeEndsWithARoundOnItsOwnProofs(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	f, _ := onImage(t, "ext4")
	f.warmUntilProven()
	f.changeBoot()
	watch, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	f.must(err)
	defer closeFD(watch)
	// Each round ends by renaming its manifest into place.
	_, err = unix.InotifyAddWatch(watch, f.dst+"/"+stateDir, unix.IN_MOVED_FROM|unix.IN_MOVED_TO)
	f.must(err)
	f.Expect(f.run(protocol.Warm).CopiedFiles).To(BeZero())
	events := make([]byte, 4096)
	n, err := unix.Read(watch, events)
	f.must(err)
	f.Expect(bytes.Count(events[:n], []byte(path.Base(manifestFile)+"\x00"))).To(Equal(2))
}

// fdatasync makes an overwrite durable, but not its timestamps. So a crash can put the proven ctime back on new contents.
func TestProofsDoNotOutliveTheNodesBoot(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	for _, kind := range []string{"ext4", "xfs"} {
		t.Run(kind, func(t *testing.T) {
			f, disk := onImage(t, kind)
			f.exec("sync", "-f", f.src)
			f.warmUntilProven()
			file, err := os.OpenFile(f.src+deepFile, os.O_WRONLY, 0)
			f.must(err)
			_, err = file.WriteString("acknowledged")
			f.must(err, unix.Fdatasync(int(file.Fd())), file.Close())

			f.src = disk.snapshot().mountClone("rw")
			f.changeBoot()
			report, _ := f.meteredFinal()
			f.Expect(os.ReadFile(f.dst + deepFile)).To(HavePrefix("acknowledged"))
			f.Expect(report.FullCompare).To(ContainSubstring("may have crashed"))
		})
	}
}

func TestProofsHoldOnlyInTheEpochOfTheirFlush(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	for name, flushesAgain := range map[string]bool{"no new snapshot": false, "a new snapshot": true} {
		t.Run(name, func(t *testing.T) {
			f, disk := onImage(t, "ext4")
			witness := f.witness()
			f.epoch++
			f.warmFrom(disk.snapshot().mountClone("ro"), witness)
			if flushesAgain {
				witness = f.witness()
				f.warmFrom(disk.snapshot().mountClone("ro"), witness)
			}
			report, unproven := f.meteredFinal()
			f.Expect(unproven == report.Bytes).To(Equal(!flushesAgain))
		})
	}
}

// A mount with a cache of its own can show a new ctime with old contents, and cannot flush the application's pages.
func TestMountOfItsOwnProvesNothing(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	f, disk := onImage(t, "ext4")
	f.overwrite(f.src+deepFile, 3, "the newest")
	f.exec("sync", "-f", f.src)
	own := disk.snapshot()
	f.overwrite(own.file, own.find([]byte("the newest")), "the oldest")

	shared := f.src
	f.src = own.mountClone("ro")
	f.awaitMinAge()
	f.Expect(f.standBy(time.Hour).end()).To(And(HaveField("Pass", protocol.Warm), HaveField("FullCompare", ContainSubstring("whole file system read-only"))))
	f.run(protocol.Warm)
	f.src = shared
	report, _ := f.meteredFinal()
	f.Expect(report.CopiedFiles).To(BeEquivalentTo(1))
}

func TestReadOnlyBindMountGivesProofs(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	f, _ := onImage(t, "ext4")
	f.must(unix.Mount("", f.src, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	f.warmUntilProven()
	f.Expect(f.run(protocol.Warm).FullCompare).To(BeEmpty())
}
