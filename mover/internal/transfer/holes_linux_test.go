package transfer

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// islands describes a file's size and each run of its data, and reads no hole.
func (f *fixture) islands(path string) []string {
	file, err := os.Open(path)
	f.must(err)
	defer func() { f.must(file.Close()) }()
	found := []string{fmt.Sprint("size ", f.stat(path).Size)}
	for end := int64(0); ; {
		at, err := unix.Seek(int(file.Fd()), end, unix.SEEK_DATA)
		if err == unix.ENXIO {
			return found
		}
		f.must(err)
		end, err = file.Seek(at, unix.SEEK_HOLE)
		f.must(err)
		data, err := io.ReadAll(io.NewSectionReader(file, at, end-at))
		f.must(err)
		found = append(found, fmt.Sprintf("%d to %d: %x", at, end, sha256.Sum256(data)))
	}
}

func (f *fixture) punch(path string, at, size int64) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	f.must(err)
	f.must(unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, at, size), file.Close())
}

// work runs a pass, and returns the bytes and steps that it counted.
func (f *fixture) work(pass protocol.Pass) int64 {
	f.t.Helper()
	f.awaitMinAge()
	m := &meter{}
	_, err := move(f.t.Context(), f.options(pass), m)
	f.must(err)
	return m.work.Load()
}

func TestWorkFollowsTheDataAndNotTheHoles(t *testing.T) {
	const size, little = 1 << 40, 16 * pageSize
	for name, change := range map[string]func(f *fixture, path string){
		"mode":     func(f *fixture, p string) { f.must(os.Chmod(p, 0o600)) },
		"new data": func(f *fixture, p string) { f.overwrite(p, size/4, "more") },
		"new hole": func(f *fixture, p string) { f.punch(p, size/2, pageSize) },
		"longer":   func(f *fixture, p string) { f.must(os.Truncate(p, 2*size)) },
		"shorter":  func(f *fixture, p string) { f.must(os.Truncate(p, size/4)) },
		"new name": func(f *fixture, p string) { f.must(os.Link(p, p+"2")) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.needStamps()
			f.wrapRsync(`echo "rsync reads every hole" >&2; exit 1`)
			f.write(f.src+"/file", []byte("a"))
			f.must(os.Truncate(f.src+"/file", size))
			f.overwrite(f.src+"/file", size/2, "b")
			f.Expect(f.work(protocol.Warm)).To(BeNumerically("<", little))
			change(f, f.src+"/file")
			f.Expect(f.work(protocol.Final)).To(BeNumerically("<", little))
			f.Expect(f.islands(f.dst + "/file")).To(Equal(f.islands(f.src + "/file")))
			src, dst := f.stat(f.src+"/file"), f.stat(f.dst+"/file")
			f.Expect([]any{dst.Mode, dst.Nlink, dst.Mtim}).To(Equal([]any{src.Mode, src.Nlink, src.Mtim}))
		})
	}
}

func TestHolesFollowTheSource(t *testing.T) {
	t.Parallel()
	zeros := string(make([]byte, 16*pageSize))
	for name, change := range map[string]func(f *fixture, path string, size int64){
		"nothing changes":           func(*fixture, string, int64) {},
		"zeros fill part of a hole": func(f *fixture, p string, size int64) { f.overwrite(p, size/2, zeros) },
		"zeros fill every hole": func(f *fixture, p string, size int64) {
			f.overwrite(p, pageSize, string(make([]byte, size-pageSize)))
		},
		"zeros are appended":    func(f *fixture, p string, size int64) { f.overwrite(p, size, zeros) },
		"zeros replace data":    func(f *fixture, p string, _ int64) { f.overwrite(p, 0, zeros[:pageSize]) },
		"a hole replaces zeros": func(f *fixture, p string, _ int64) { f.punch(p, 8*pageSize, 16*pageSize) },
		"zeros move": func(f *fixture, p string, size int64) {
			f.punch(p, 8*pageSize, 16*pageSize)
			f.overwrite(p, size/2, zeros)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			sizes := map[string]int64{"/small": minPatchSize / 2, "/large": 2 * minPatchSize}
			for file, size := range sizes {
				f.write(f.src+file, noise(1, pageSize))
				f.must(os.Truncate(f.src+file, size))
				f.overwrite(f.src+file, 8*pageSize, zeros)
			}
			f.run(protocol.Warm)
			for file, size := range sizes {
				change(f, f.src+file, size)
			}
			f.run(protocol.Final)
			for file := range sizes {
				f.Expect(f.islands(f.dst+file)).To(Equal(f.islands(f.src+file)), file)
			}
			f.expectEqualTrees()
		})
	}
}
