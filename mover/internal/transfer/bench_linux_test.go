package transfer

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/helm-remediator/helm-remediator/e2e/netfs"
	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// Each benchmark reports medians over its iterations. Run them with -benchtime=3x.

type samples map[string][]float64

func (s samples) add(unit string, value float64) float64 {
	s[unit] = append(s[unit], value)
	return value
}

func (s samples) time(unit string, work func()) float64 {
	start := time.Now()
	work()
	return s.add(unit, time.Since(start).Seconds())
}

func (s samples) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for unit, values := range s {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}

func (f *fixture) benchPath(i int) string { return fmt.Sprintf("%s/d%04d/file%07d", f.src, i/500, i) }

func (f *fixture) fill(files, size int) {
	data := noise(1, size+files)
	for i := range files {
		f.write(f.benchPath(i), data[i:i+size])
	}
	f.flush()
}

func (f *fixture) flush() {
	dir, err := os.Open(f.dst)
	f.must(err, unix.Syncfs(int(dir.Fd())), dir.Close())
}

// newTarget keeps the old one, since ext4 is slow to create files beside inodes that were just freed.
func (f *fixture) newTarget() {
	dir, err := os.MkdirTemp(filepath.Dir(f.src), "target")
	f.must(err)
	old := f.dst
	f.dst = dir
	for _, path := range f.paths(old) {
		_ = os.Truncate(filepath.Join(old, path), 0)
	}
	f.flush()
}

func (f *fixture) rsync(flags string) {
	f.must(exec.Command("rsync", flags, f.src+"/", f.dst+"/").Run())
}

func BenchmarkWarmAgainstRsync(b *testing.B) {
	f, s := newFixture(b), samples{}
	f.fill(50_000, 1<<30/50_000)
	for b.Loop() {
		f.newTarget()
		alone := s.time("rsync-s", func() { f.rsync("-aHAXS") })
		flush := s.time("flush-s", f.flush)
		f.newTarget()
		warm := s.time("warm-s", func() { f.run(protocol.Warm) })
		s.add("warm/rsync", warm/alone)
		s.add("warm/(rsync+flush)", warm/(alone+flush))
	}
	s.report(b)
}

// BenchmarkWarmOnANetwork needs root, and a mount namespace of its own.
func BenchmarkWarmOnANetwork(b *testing.B) {
	f, s := newFixture(b), samples{}
	f.fill(20_000, 4<<10)
	mount := func() string {
		f.newTarget()
		return f.serve(f.dst, netfs.Traits{Latency: time.Millisecond}).mounted
	}
	for b.Loop() {
		target := mount()
		alone := s.time("rsync-s", func() { f.must(exec.Command("rsync", "-aHAX", f.src+"/", target+"/").Run()) })
		mount()
		s.add("warm/rsync", s.time("warm-s", func() { f.run(protocol.Warm) })/alone)
		f.overwrite(f.benchPath(0), 0, fmt.Sprint(rand.Uint64()))
		f.remount()
		s.time("final-s", func() { f.run(protocol.Final) })
	}
	s.report(b)
}

func BenchmarkFinalAtTwoSizes(b *testing.B) {
	small, large, s := newFixture(b), newFixture(b), samples{}
	small.fill(5_000, 100<<20/5_000)
	large.fill(50_000, 1<<30/50_000)
	final := func(f *fixture, unit string) float64 {
		f.newTarget()
		f.run(protocol.Warm)
		f.scribble()
		return s.time(unit, func() { f.run(protocol.Final) })
	}
	for b.Loop() {
		took := final(large, "large-s")
		s.add("large/small", took/final(small, "small-s"))
		s.add("large/idle-rsync", took/s.time("idle-rsync-s", func() { large.rsync("-aHAXS") }))
	}
	s.report(b)
}

func BenchmarkBusyLargeFileAgainstRsyncAndChecksum(b *testing.B) {
	const size = 500 << 20
	f, s := newFixture(b), samples{}
	f.fill(1, size)
	file, err := os.OpenFile(f.benchPath(0), os.O_WRONLY, 0)
	f.must(err)
	defer func() { f.must(file.Close()) }()
	random := rand.New(rand.NewPCG(1, 1))
	scribble := func() { _, _ = file.WriteAt(noise(random.Uint64(), 8<<10), random.Int64N(size>>13)<<13) }
	for b.Loop() {
		f.newTarget()
		baseline := s.time("rsync+checksum-s", func() { f.rsync("-aHAXS"); f.rsync("-acHAXS") })
		f.newTarget()
		ctx, stop := context.WithCancel(b.Context())
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
				scribble()
			}
		}()
		s.time("warm-s", func() { f.run(protocol.Warm) })
		stop()
		<-stopped
		s.add("final/baseline", s.time("final-s", func() { f.run(protocol.Final) })/baseline)
	}
	s.report(b)
}

// benchFiles is the number of files for a benchmark, unless MOVER_BENCH_FILES gives another.
func benchFiles(usual int) int {
	if n, err := strconv.Atoi(os.Getenv("MOVER_BENCH_FILES")); err == nil {
		return n
	}
	return usual
}

// BenchmarkPeakMemory measures the mover's own process.
func BenchmarkPeakMemory(b *testing.B) {
	most, s := benchFiles(200_000), samples{}
	peak := func(files int) float64 {
		f := newFixture(b)
		f.start = (*exec.Cmd).Start
		f.fill(files, 0)
		var mib float64
		for _, pass := range []protocol.Pass{protocol.Warm, protocol.Final} {
			s.time(fmt.Sprintf("%s-s@%d", pass, files), func() { f.run(pass) })
			kib, err := strconv.ParseFloat(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindStringSubmatch(f.status)[1], 64)
			f.must(err)
			mib = max(mib, kib/1024)
		}
		return s.add(fmt.Sprintf("MiB@%d", files), mib)
	}
	for b.Loop() {
		few := peak(most / 10)
		s.add("memory-for-10x-files", peak(most)/few)
	}
	s.report(b)
}
