package transfer

import (
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// deepFile lies below what a witness samples.
const deepFile = "/1/2/3/4/5/6/7/8/9/a/b/c/d/e/f/g/h/i/j/k/l/m/n/o/p/q/r/s/t/u/v/w/x/file"

// onImage has a source on a file system of its own.
func onImage(t *testing.T, kind string) (*fixture, *image) {
	f := newFixture(t)
	f.needStamps()
	disk := f.format(kind, f.src, map[string]int64{"ext4": 32 << 20, "xfs": 300 << 20}[kind])
	f.plantFew()
	f.write(f.src+deepFile, noise(9, pageSize))
	return f, disk
}

func (f *fixture) witness() string {
	f.awaitMinAge()
	opts := f.options(protocol.Flush)
	opts.Source, opts.Target = f.t.TempDir(), ""
	// A pod's mount is read-only, and the file system under it is not.
	f.must(unix.Mount(f.src, opts.Source, "", unix.MS_BIND, ""), unix.Mount("", opts.Source, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	defer func() { f.must(unix.Unmount(opts.Source, unix.MNT_DETACH)) }()
	report := f.try(opts)
	f.Expect(report).To(And(HaveField("Error", ""), HaveField("Witness", MatchRegexp(`^[a-z0-9-]{1,100}$`))))
	return report.Witness
}

func (i *image) mountClone(options string) string {
	i.attach(i.t.TempDir(), options)
	return i.dir
}

func (f *fixture) warmFrom(clone, witness string) protocol.Report {
	f.t.Helper()
	f.awaitMinAge()
	opts := f.options(protocol.Warm)
	opts.Source, opts.Clone, opts.Witness = clone, true, witness
	report := f.try(opts)
	f.Expect(report.Error).To(BeEmpty())
	return report
}

// meteredFinal also returns the size of the files that the pass had no proof for.
func (f *fixture) meteredFinal() (report protocol.Report, unproven int64) {
	f.t.Helper()
	m := &meter{}
	report, err := move(f.t.Context(), f.options(protocol.Final), m)
	f.must(err)
	f.expectEqualTrees()
	return report, m.queued.Load()
}

func TestACloneProvesWhatWasFlushed(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	for _, kind := range []string{"ext4", "xfs"} {
		t.Run(kind, func(t *testing.T) {
			f, disk := onImage(t, kind)
			// The flush has to protect this page, or the later write would move no ctime.
			page := f.mmap(f.src + deepFile)
			page[0]++
			witness := f.witness()
			f.Expect(f.warmFrom(disk.snapshot().mountClone("ro"), witness)).To(And(HaveField("FullCompare", ""), HaveField("Files", BeEquivalentTo(6))))

			f.overwrite(f.src+"/a/file", 3, "other")
			witness = f.witness()
			clone := disk.snapshot()
			if kind == "xfs" {
				// Only a log that has been replayed allows a new UUID.
				f.must(unix.Unmount(clone.mountClone("rw"), 0))
				f.exec("xfs_db", "-x", "-c", "uuid generate", clone.file)
			}
			f.Expect(f.warmFrom(clone.mountClone("ro"), witness)).To(And(HaveField("FullCompare", ""), HaveField("CopiedFiles", BeEquivalentTo(1))))

			page[1]++
			report, unproven := f.meteredFinal()
			f.Expect(report).To(And(HaveField("FullCompare", ""), HaveField("CopiedFiles", BeEquivalentTo(1))))
			f.Expect(unproven).To(BeEquivalentTo(pageSize))
		})
	}
}

func TestACloneWithANewCtimeAndOldContentsProvesNothingOfThatFile(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	for _, kind := range []string{"ext4", "xfs"} {
		t.Run(kind, func(t *testing.T) {
			f, disk := onImage(t, kind)
			f.write(f.src+deepFile+"2", nil)
			witness := f.witness()
			// A pod slips in. Its fsync of another file takes the new ctime into the journal, and leaves the data in the cache.
			f.overwrite(f.src+deepFile, 3, "other")
			other, err := os.OpenFile(f.src+deepFile+"2", os.O_WRONLY, 0)
			f.must(err, other.Chmod(0o600), other.Sync(), other.Close())
			clone := disk.snapshot().mountClone("ro")
			if old, _ := os.ReadFile(clone + deepFile); string(old) != string(noise(9, pageSize)) {
				t.Skip("something has flushed the file system")
			}
			f.Expect(f.stat(clone + deepFile).Ctim).To(Equal(f.stat(f.src + deepFile).Ctim))

			f.Expect(f.warmFrom(clone, witness).FullCompare).To(BeEmpty())
			_, unproven := f.meteredFinal()
			f.Expect(unproven).To(BeEquivalentTo(pageSize))
		})
	}
}

func TestADoubtfulCloneProvesNothing(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	for says, spoil := range map[string]func(disk *image, w witness) (clone, text string){
		"of a flushed volume": func(disk *image, _ witness) (string, string) { return disk.snapshot().mountClone("ro"), "" },
		"unreadable": func(disk *image, w witness) (string, string) {
			return disk.snapshot().mountClone("ro"), w.String() + "-more"
		},
		"set back": func(disk *image, w witness) (string, string) {
			w.clock.booted += int64(defaultMinAge)
			return disk.snapshot().mountClone("ro"), w.String()
		},
		"has restarted": func(disk *image, w witness) (string, string) {
			w.clock.boot, w.flushed = w.clock.boot+1, w.clock.booted-int64(time.Minute)
			return disk.snapshot().mountClone("ro"), w.String()
		},
		"without replaying": func(disk *image, w witness) (string, string) {
			return disk.snapshot().mountClone("ro,noload"), w.String()
		},
		"inodes are not": func(disk *image, w witness) (string, string) {
			byFile := disk.format("ext4", disk.t.TempDir(), 32<<20).dir
			disk.exec("cp", "-a", disk.dir+"/.", byFile)
			return byFile, w.String()
		},
	} {
		t.Run(says, func(t *testing.T) {
			f, disk := onImage(t, "ext4")
			w, _ := parseWitness(f.witness())
			f.Expect(f.warmFrom(spoil(disk, w)).FullCompare).To(ContainSubstring(says))
			report, unproven := f.meteredFinal()
			f.Expect(report).To(And(HaveField("FullCompare", ContainSubstring("prove nothing")), HaveField("CopiedFiles", BeZero())))
			f.Expect(unproven).To(Equal(report.Bytes))
		})
	}
}

func TestProofsHoldOnlyForTheFileSystemThatWasFlushed(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	for kind, newUUID := range map[string][]string{"ext4": {"debugfs", "-w", "-R", "ssv uuid random"}, "xfs": {"xfs_db", "-x", "-c", "uuid generate"}} {
		t.Run(kind, func(t *testing.T) {
			f, disk := onImage(t, kind)
			witness := f.witness()
			f.warmFrom(disk.snapshot().mountClone("ro"), witness)
			before := f.origin()
			disk.reattach()
			f.Expect(f.origin()).To(Equal(before))

			f.must(unix.Unmount(f.src, 0))
			f.exec(newUUID[0], append(newUUID[1:], disk.file)...)
			disk.attach(f.src, "rw")
			report, unproven := f.meteredFinal()
			f.Expect(report.FullCompare).To(ContainSubstring("another file system"))
			f.Expect(unproven).To(Equal(report.Bytes))
		})
	}
}

func (f *fixture) origin() origin {
	v, err := openVolume("source", f.src)
	f.must(err)
	defer v.close()
	return v.origin(0).during(readNodeClock())
}

func TestOnlyASourceWithReliableStampsGetsAWitness(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	f := newFixture(t)
	f.mount("tmpfs", f.src, "tmpfs", 0, "size=1m")
	f.Expect(f.run(protocol.Flush)).To(And(HaveField("Witness", ""), HaveField("FullCompare", ContainSubstring("tmpfs"))))
}

func TestNoLastPassReadsAClone(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for _, pass := range []protocol.Pass{protocol.Final, protocol.Standby} {
		opts := f.options(pass)
		opts.Clone, opts.StallTimeout = true, time.Second
		f.Expect(f.try(opts).Error).To(Equal("only a warm pass can read a clone"))
	}
}
