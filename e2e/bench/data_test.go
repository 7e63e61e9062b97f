//go:build e2e

package bench

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// benchFiles is a volume's data: files of one size, 500 to a directory.
type benchFiles struct{ count, size int }

const benchWriterID = 10000

func (b *bench) files(total, count int) benchFiles { return benchFiles{b.shrunk(count), total / count} }

func (d benchFiles) String() string {
	return fmt.Sprintf("%.0f MiB in %d files", float64(d.count*d.size)/(1<<20), d.count)
}

// each yields every file's path under dir, and its contents.
func (d benchFiles) each(dir string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		noise := make([]byte, d.size+d.count)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // it never fails
		for i := range d.count {
			if !yield(fmt.Sprintf("%s/d%03d/f%05d", dir, i/500, i), noise[i:i+d.size]) {
				return
			}
		}
	}
}

func (d benchFiles) write(g *WithT, dir string) {
	for path, data := range d.each(dir) {
		g.Expect(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644),
			os.Chown(path, benchWriterID, benchWriterID))).To(Succeed())
	}
}

// check reads every file, which also leaves them in the page cache for whoever copies next.
func (d benchFiles) check(g *WithT, dir string) {
	for path, data := range d.each(dir) {
		found, err := os.ReadFile(path)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(bytes.Equal(found, data)).To(BeTrue(), "the contents of %s", path)
	}
}

// benchCheckRewritten checks that a copy differs from its source only by the times that the writer has put in since.
func benchCheckRewritten(g *WithT, source, copied string) {
	info, err1 := os.Stat(source)
	old, err2 := os.ReadFile(source)
	current, err3 := os.ReadFile(copied)
	g.Expect(errors.Join(err1, err2, err3)).To(Succeed())
	g.Expect(len(current)).To(Equal(len(old)), "the size of %s", copied)
	// A file's times come from a coarse clock.
	stopped, now := info.ModTime().Add(50*time.Millisecond).UnixNano(), time.Now().UnixNano()
	lost, rewritten := 0, 0
	for i := 0; i+8 <= len(old); i += 8 {
		switch word := int64(binary.LittleEndian.Uint64(current[i:])); {
		case word == int64(binary.LittleEndian.Uint64(old[i:])):
		case stopped < word && word <= now:
			rewritten += 8
		default:
			lost += 8
		}
	}
	g.Expect(lost).To(BeZero(), "bytes of %s that are lost", source)
	g.Expect(rewritten).NotTo(BeZero(), "the writer rewrites the copy")
}

// discard frees a tree's space, but keeps its inodes until the end: ext4 is slow to create files beside inodes that
// were just freed, which would count against whoever copies next.
func (b *bench) discard(g *WithT, dir string) {
	g.Expect(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		return os.Truncate(path, 0)
	})).To(Succeed())
	g.Expect(os.Rename(dir, filepath.Join(b.newDir(g), "emptied"))).To(Succeed())
}

func (b *bench) newDir(g *WithT) string {
	dir, err := os.MkdirTemp(b.scratch, "")
	g.Expect(err).NotTo(HaveOccurred())
	return dir
}

// flush keeps one run's dirty pages out of the next.
func (b *bench) flush(g *WithT) { benchFlush(g, b.scratch) }

func benchFlush(g *WithT, path string) {
	dir, err := os.Open(path)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())).To(Succeed())
}

var benchProgram = filepath.Join(harness.ProjectDir, "bin", "helm-remediator")

// warmCopy runs both programs on the host, each with the source in the page cache and nothing left to flush.
func (b *bench) warmCopy(t *testing.T, data benchFiles) {
	g := NewWithT(t)
	source := b.newDir(g)
	data.write(g, source)
	copyWith := func(command func(target string) *exec.Cmd) (took, flushed float64) {
		target := b.newDir(g)
		b.flush(g)
		start := time.Now()
		out, err := command(target).CombinedOutput()
		took = time.Since(start).Seconds()
		g.Expect(err).NotTo(HaveOccurred(), "%s", out)
		b.flush(g)
		flushed = time.Since(start).Seconds()
		data.check(g, target)
		b.discard(g, target)
		return took, flushed
	}
	var ours, rsync, rsyncFlushed benchSamples
	for range b.runs {
		data.check(g, source)
		took, flushed := copyWith(func(target string) *exec.Cmd { return exec.Command("rsync", "-aHAXS", source+"/", target+"/") })
		rsync.add(took)
		rsyncFlushed.add(flushed)
		data.check(g, source)
		took, _ = copyWith(func(target string) *exec.Cmd {
			return exec.Command(benchProgram+"-mover", "warm", "--id=bench", "--report=", "--source="+source, "--target="+target)
		})
		ours.add(took)
	}
	b.discard(g, source)
	name := "Warm copy and verify, " + data.String()
	b.report(t,
		benchRow{name: name, unit: "s", ours: ours, against: "`rsync -aHAXS`", baseline: rsync},
		benchRow{name: name, unit: "s", ours: ours, against: "`rsync -aHAXS`, then a flush", baseline: rsyncFlushed})
}
