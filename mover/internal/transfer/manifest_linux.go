package transfer

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// The manifest has a record for each path, in walk order: the length shared with the previous path, the length of the
// rest, the rest, and a proof. A damaged record matches nothing, so it costs time and no data.

// proof holds the stamps that a source entry and its copy had when they were found equal. The zero value proves nothing.
type proof [32]byte

func proofOf(src, dst meta) (p proof) {
	for i, n := range [...]uint64{src.Ino, uint64(src.Ctime), dst.Ino, uint64(dst.Ctime)} {
		binary.LittleEndian.PutUint64(p[8*i:], n)
	}
	return p
}

// wasCopiedTo reports whether a round has ended on the target.
func wasCopiedTo(dst *volume) bool {
	return slices.ContainsFunc([]string{manifestFile, remoteManifestFile}, func(path string) bool {
		_, err := dst.lstat(path)
		return err == nil
	})
}

// manifestReader streams a manifest. Its zero value is an empty one.
type manifestReader struct {
	file  *os.File
	in    *bufio.Reader
	path  []byte
	proof proof
}

func openManifest(dst *volume) *manifestReader {
	file, err := os.Open(dst.abs(manifestFile))
	if err != nil {
		return &manifestReader{}
	}
	return readManifest(file)
}

func readManifest(file *os.File) *manifestReader {
	return &manifestReader{file: file, in: bufio.NewReaderSize(file, 64<<10)}
}

// proves reports whether src and dst are as they were verified. Paths must be asked for in walk order.
func (r *manifestReader) proves(path string, src, dst meta) bool {
	return r.find(path) && r.proof == proofOf(src, dst)
}

// provesSource reports whether src is as it was verified. It is for a copy that is known to have been left alone.
func (r *manifestReader) provesSource(path string, src meta) bool {
	want := proofOf(src, meta{})
	return r.find(path) && r.proof != proof{} && [16]byte(r.proof[:]) == [16]byte(want[:])
}

func (r *manifestReader) exists() bool { return r.file != nil }

func (r *manifestReader) find(path string) bool {
	for r.in != nil && comparePaths(r.path, path) < 0 {
		if !r.advance() {
			r.in = nil
		}
	}
	return r.in != nil && string(r.path) == path
}

func (r *manifestReader) advance() bool {
	shared, err := binary.ReadUvarint(r.in)
	if err != nil || shared > uint64(len(r.path)) {
		return false
	}
	rest, err := binary.ReadUvarint(r.in)
	if err != nil || rest > unix.PathMax {
		return false
	}
	r.path = slices.Grow(r.path[:shared], int(rest))[:shared+rest]
	if _, err = io.ReadFull(r.in, r.path[shared:]); err == nil {
		_, err = io.ReadFull(r.in, r.proof[:])
	}
	return err == nil
}

func (r *manifestReader) close() {
	if r.file != nil {
		_ = r.file.Close()
	}
}

// manifestWriter drafts the next manifest. The scan appends every path, and each proof is filled in once its entry is
// verified. The draft is a temporary file, because on the target each proof might cost a round trip.
type manifestWriter struct {
	dst    *volume
	file   *os.File
	out    *bufio.Writer
	last   string
	size   int64
	record []byte
}

func draftManifest(dst *volume) (*manifestWriter, error) {
	file, err := tempFile()
	if err != nil {
		return nil, err
	}
	return &manifestWriter{dst: dst, file: file, out: bufio.NewWriterSize(file, 64<<10)}, nil
}

// add appends a record, and returns the offset of its proof. A write error is returned later, by flush.
func (w *manifestWriter) add(path string, p proof) (slot int64) {
	shared := 0
	for shared < min(len(path), len(w.last)) && path[shared] == w.last[shared] {
		shared++
	}
	b := binary.AppendUvarint(w.record[:0], uint64(shared))
	b = binary.AppendUvarint(b, uint64(len(path)-shared))
	b = append(append(b, path[shared:]...), p[:]...)
	_, _ = w.out.Write(b)
	w.record, w.last = b, path
	w.size += int64(len(b))
	return w.size - int64(len(p))
}

func (w *manifestWriter) flush() error { return tempError(w.out.Flush()) }

// fill sets a record's proof. It may be called from any goroutine, once the record has been flushed.
func (w *manifestWriter) fill(slot int64, p proof) error {
	_, err := w.file.WriteAt(p[:], slot)
	return tempError(err)
}

// commit replaces the manifest. The copies that the draft has proofs for must be on disk by now.
func (w *manifestWriter) commit() error {
	if err := w.flush(); err != nil {
		return err
	}
	return w.store(manifestFile, w.records())
}

func (w *manifestWriter) records() io.Reader { return io.NewSectionReader(w.file, 0, w.size) }

func (w *manifestWriter) store(path string, contents io.Reader) error {
	draft := w.dst.abs(path + draftSuffix)
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return w.dst.failed("write", path, cause(err))
	}
	// Hiding the file's ReadFrom makes io use this large buffer, which saves round trips.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, contents, make([]byte, 1<<20))
	if err = cmp.Or(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(draft, w.dst.abs(path))
	}
	if err != nil {
		_ = os.Remove(draft)
	}
	return w.dst.failed("write", path, cause(err))
}

func (w *manifestWriter) close() { _ = w.file.Close() }
