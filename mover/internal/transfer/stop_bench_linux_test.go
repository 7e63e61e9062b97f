package transfer

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/helm-remediator/helm-remediator/e2e/netfs"
	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// These benchmarks measure what the mover does during a stop. Those that mount need root, and a mount namespace of their own.

// cpuTime counts this process and its children. Unlike the wall time, it means something on a busy machine.
func cpuTime() (seconds float64) {
	for _, who := range []int{unix.RUSAGE_SELF, unix.RUSAGE_CHILDREN} {
		var used unix.Rusage
		_ = unix.Getrusage(who, &used)
		seconds += time.Duration(used.Utime.Nano() + used.Stime.Nano()).Seconds()
	}
	return seconds
}

// cost records the wall time and the CPU time, and returns the CPU time.
func (s samples) cost(name string, work func()) float64 {
	before := cpuTime()
	s.time(name+"-s", work)
	return s.add(name+"-cpu-s", cpuTime()-before)
}

// scribble changes five files.
func (f *fixture) scribble() {
	for i := range 5 {
		f.overwrite(f.benchPath(i*199), 0, fmt.Sprint(rand.Uint64()))
	}
}

// formatWatchableTarget gives the target a file system of its own, on which only directories need watches.
func (f *fixture) formatWatchableTarget() { f.format("ext4", f.dst, 32<<30) }

// standbyFinal measures the last pass of a mover that stands by.
func (f *fixture) standbyFinal(s samples, name string, change func()) float64 {
	f.awaitMinAge()
	standing := f.standBy(time.Hour)
	defer standing.cancel()
	for standing.ask(protocol.Request{Wait: 100 * time.Millisecond}).State == protocol.CatchingUp {
		f.must(f.t.Context().Err())
	}
	change()
	return s.cost(name, func() {
		if failure := standing.ask(protocol.Request{Stop: "ours", Wait: time.Hour}).Report.Error; failure != "" {
			f.t.Fatal(failure)
		}
	})
}

// BenchmarkFinalAgainstFind has a baseline that reads each entry's metadata on the source, which no last pass can do without.
func BenchmarkFinalAgainstFind(b *testing.B) {
	f, s := newFixture(b), samples{}
	f.formatWatchableTarget()
	f.fill(benchFiles(50_000), 0)
	f.reclaim = true
	for b.Loop() {
		sealed := f.standbyFinal(s, "standby", f.scribble)
		f.run(protocol.Warm)
		f.scribble()
		walked := s.cost("job", func() { f.run(protocol.Final) })
		find := s.cost("find", func() { f.exec("find", f.src, "-links", "99") })
		s.add("standby/find", sealed/find)
		s.add("job/find", walked/find)
	}
	s.report(b)
}

func BenchmarkFinalAfterARename(b *testing.B) {
	f, s := newFixture(b), samples{}
	f.formatWatchableTarget()
	whole, name := f.src, "0"
	f.src += "/" + name
	f.fill(benchFiles(50_000), 0)
	f.src, f.reclaim = whole, true
	rename := func() {
		f.mv(name, name+"0")
		name += "0"
	}
	for b.Loop() {
		idle := f.standbyFinal(s, "idle", func() {})
		s.add("renamed/idle", f.standbyFinal(s, "renamed", rename)/idle)
		rename()
		s.cost("rsync", func() { f.exec("rsync", "-aHAX", "--delete", f.src+"/", f.dst+"/") })
	}
	s.report(b)
}

// BenchmarkFinalBytesRead counts what the kernel reads from each volume's disk. Its baseline is a pass without digests.
func BenchmarkFinalBytesRead(b *testing.B) {
	for name, network := range map[string]bool{"network source": true, "fsGroup": false} {
		b.Run(name, func(b *testing.B) {
			f, s := newFixture(b), samples{}
			src, dst := f.format("ext4", f.src, 1<<30), f.format("ext4", f.dst, 1<<30)
			f.fill(1024, 256<<10)
			f.reclaim = true
			final := func(name string) {
				if network {
					_ = unix.Unmount(f.seen(f.src), 0)
				} else {
					f.eachEntry(applyFSGroup)
				}
				src.reattach()
				dst.reattach()
				if network {
					f.serve(f.src, netfs.Traits{})
				}
				srcBefore, dstBefore := src.bytesRead(), dst.bytesRead()
				s.time(name+"-s", func() { f.run(protocol.Final) })
				s.add(name+"-source-MiB", float64(src.bytesRead()-srcBefore)/(1<<20))
				s.add(name+"-target-MiB", float64(dst.bytesRead()-dstBefore)/(1<<20))
			}
			if network {
				f.serve(f.src, netfs.Traits{})
			}
			for b.Loop() {
				f.run(protocol.Warm)
				final("digests")
				final("baseline")
			}
			s.report(b)
		})
	}
}

// BenchmarkFinalAfterASnapshot measures both stops, with a cold copy as the baseline.
func BenchmarkFinalAfterASnapshot(b *testing.B) {
	for _, mib := range []int{64, 256} {
		b.Run(fmt.Sprint(mib, " MiB"), func(b *testing.B) {
			f, s := newFixture(b), samples{}
			disk := f.format("ext4", f.src, 1<<30)
			f.fill(mib*16, 64<<10)
			for b.Loop() {
				f.newTarget()
				cold := s.cost("cold", func() { f.run(protocol.Final) })
				f.newTarget()
				f.scribble()
				f.awaitMinAge()
				var flushed protocol.Report
				flush := s.cost("flush", func() { flushed = f.run(protocol.Flush) })
				f.warmFrom(disk.snapshot().mountClone("ro"), flushed.Witness)
				f.scribble()
				s.add("stops/cold", (flush+s.cost("final", func() { f.run(protocol.Final) }))/cold)
			}
			s.report(b)
		})
	}
}

// BenchmarkFinalAfterACut ends a cold copy after three quarters of its time, and makes it again.
func BenchmarkFinalAfterACut(b *testing.B) {
	f, s := newFixture(b), samples{}
	f.fill(10_000, 32<<10)
	for b.Loop() {
		f.newTarget()
		whole := time.Duration(s.time("whole-s", func() { f.run(protocol.Final) }) * float64(time.Second))
		f.newTarget()
		opts := f.options(protocol.Final)
		opts.checkpointPause = whole / 20
		ctx, cancel := context.WithTimeout(b.Context(), whole*3/4)
		s.add("exit-s", s.time("cut-s", func() { _ = Run(ctx, opts, io.Discard) })-(whole*3/4).Seconds())
		cancel()
		if _, err := os.Stat(f.dst + "/" + idFile); err != nil {
			b.Log("the pass has ended before its cut")
			continue
		}
		m := &meter{}
		s.time("again-s", func() {
			_, err := move(b.Context(), f.options(protocol.Final), m)
			f.must(err)
		})
		s.add("share-redone", float64(m.queued.Load())/(10_000*32<<10))
	}
	s.report(b)
}
