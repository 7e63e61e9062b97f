package transfer

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"io"
	"math"
	"os"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A manifest starts with manifestMagic and an origin. Then it has a record for each path, in walk order: the length shared
// with the previous path, the length of the rest, the rest, a kind, two stamps, and for a file a digest. A damaged record
// matches nothing, so it costs time and no data.
//
// Released movers wrote no header, kinds or digests. They take the magic's first byte for damage, and so read no further.
const (
	manifestMagic = "\x01proofs2"
	headerSize    = len(manifestMagic) + 8
	stampsSize    = 32
	// maxRecord is the length of a record with the longest path.
	maxRecord = 2*binary.MaxVarintLen16 + unix.PathMax + 1 + stampsSize + len(digest{})
)

// recordKind says whether a record has a digest, and whether a rename of its entry is followed.
type recordKind byte

const (
	otherRecord recordKind = iota
	fileRecord
	largeFileRecord
	dirRecord
)

func (k recordKind) hasDigest() bool { return k == fileRecord || k == largeFileRecord }

// record is what a round has found out about a path. If both stamps are whole, it is a proof.
type record struct {
	kind recordKind
	// src has no ctime if a later write might not move it. dst is zero if the copy was not verified.
	src, dst stamp
	// digest is that of the copy's contents, or zero.
	digest digest
}

// recordOf returns a record that proves nothing.
func recordOf(src meta) record {
	r := record{src: stamp{ino: src.Ino}}
	switch {
	case src.isDir():
		r.kind = dirRecord
	case src.bytes() >= minPatchSize && src.Nlink == 1:
		r.kind = largeFileRecord
	case src.bytes() > 0:
		r.kind = fileRecord
	}
	return r
}

// provesSource reports whether src is as it was verified. That is enough if the copy is known to have been left alone.
func (r *record) provesSource(src meta) bool { return r.src.ctime != 0 && r.src == src.stamp() }

// proves reports whether src and dst are as they were verified.
func (r *record) proves(src, dst meta) bool { return r.provesSource(src) && r.dst == dst.stamp() }

func (r *record) appendTo(b []byte) []byte {
	b = append(b, byte(r.kind))
	for _, n := range [...]uint64{r.src.ino, uint64(r.src.ctime), r.dst.ino, uint64(r.dst.ctime)} {
		b = binary.LittleEndian.AppendUint64(b, n)
	}
	if r.kind.hasDigest() {
		b = append(b, r.digest[:]...)
	}
	return b
}

// wasCopiedTo reports whether a round has left a manifest on the target.
func wasCopiedTo(dst *volume) bool {
	return slices.ContainsFunc([]string{manifestFile, remoteManifestFile}, func(path string) bool {
		_, err := dst.lstat(path)
		return err == nil
	})
}

// manifest is an open manifest. Its zero value is an empty one.
type manifest struct {
	file *os.File
	// released is set for the format of released movers, which read only the source itself.
	released bool
	origin   origin
	// doubted is set if the source's stamps prove nothing to this round. The digests still hold.
	doubted bool
}

func openManifest(dst *volume) manifest {
	file, err := os.Open(dst.abs(manifestFile))
	if err != nil {
		return manifest{}
	}
	return manifestIn(file)
}

func manifestIn(file *os.File) manifest {
	var header [headerSize]byte
	if _, err := file.ReadAt(header[:], 0); err != nil || string(header[:len(manifestMagic)]) != manifestMagic {
		return manifest{file: file, released: true}
	}
	return manifest{file: file, origin: origin(binary.LittleEndian.Uint64(header[len(manifestMagic):]))}
}

func (m manifest) exists() bool { return m.file != nil }

func (m manifest) close() {
	if m.exists() {
		_ = m.file.Close()
	}
}

// read returns a reader that stands before the first record.
func (m manifest) read() *manifestReader {
	switch {
	case !m.exists():
		return &manifestReader{}
	case m.released:
		return m.readPart(0, math.MaxInt64, "")
	}
	return m.readPart(int64(headerSize), math.MaxInt64, "")
}

// readPart reads the records between two offsets. The first one's path must be given, unless it is the manifest's first.
func (m manifest) readPart(from, to int64, first string) *manifestReader {
	size := int(max(min(to-from, 256<<10), int64(maxRecord)))
	return &manifestReader{manifest: m, in: bufio.NewReaderSize(io.NewSectionReader(m.file, from, to-from), size), end: from, path: []byte(first)}
}

// manifestReader streams a manifest.
type manifestReader struct {
	manifest manifest
	in       *bufio.Reader
	// The current record lies between the offsets at and end.
	at, end int64
	path    []byte
	record
}

// find returns a path's record, or an empty one. Paths must be asked for in walk order.
func (r *manifestReader) find(path string) record {
	for r.in != nil {
		if string(r.path) == path {
			return r.record
		}
		if comparePaths(r.path, path) > 0 {
			break
		}
		r.next()
	}
	return record{}
}

// next reads a record. It reports false at the end, and at damage.
func (r *manifestReader) next() bool {
	if r.in == nil {
		return false
	}
	// A read error shows as a record that is cut short.
	b, _ := r.in.Peek(maxRecord)
	size := r.decode(b)
	if size == 0 {
		r.in = nil
		return false
	}
	_, _ = r.in.Discard(size)
	r.at, r.end = r.end, r.end+int64(size)
	return true
}

func (r *manifestReader) decode(b []byte) (size int) {
	shared, n := binary.Uvarint(b)
	if n <= 0 || shared > uint64(len(r.path)) {
		return 0
	}
	rest, m := binary.Uvarint(b[n:])
	if m <= 0 || rest > unix.PathMax || len(b) < n+m+int(rest)+stampsSize {
		return 0
	}
	size = n + m + int(rest)
	r.path, r.record = append(r.path[:shared], b[n+m:size]...), record{}
	if !r.manifest.released {
		r.kind = recordKind(b[size])
		size++
	}
	body := b[size:]
	if size += stampsSize; r.kind.hasDigest() {
		size += len(r.digest)
	}
	if size > len(b) {
		return 0
	}
	word := binary.LittleEndian.Uint64
	r.src, r.dst = stamp{word(body), int64(word(body[8:]))}, stamp{word(body[16:]), int64(word(body[24:]))}
	if r.kind.hasDigest() {
		r.digest = digest(body[stampsSize:])
	}
	if r.manifest.doubted {
		r.src.ctime = 0
	}
	return size
}

// manifestWriter drafts a manifest. The scan appends the paths, and each record is filled in once its entry is verified.
// The draft is a temporary file, because on the target each record might cost a round trip.
type manifestWriter struct {
	file   *os.File
	out    *bufio.Writer
	last   string
	size   int64
	buffer []byte
	// flushed is the length of the records that are in the file, and filled counts the calls of fill.
	flushed, filled atomic.Int64
}

func draftManifest(from origin) (*manifestWriter, error) {
	file, err := tempFile()
	if err != nil {
		return nil, err
	}
	w := &manifestWriter{file: file, out: bufio.NewWriterSize(file, 64<<10), size: int64(headerSize)}
	_, _ = w.out.Write(binary.LittleEndian.AppendUint64([]byte(manifestMagic), uint64(from)))
	return w, nil
}

// add appends a record, and returns its slot, which is never zero. A write error is returned later, by flush.
func (w *manifestWriter) add(path string, r record) (slot int64) {
	shared := 0
	for shared < min(len(path), len(w.last)) && path[shared] == w.last[shared] {
		shared++
	}
	b := binary.AppendUvarint(w.buffer[:0], uint64(shared))
	b = append(binary.AppendUvarint(b, uint64(len(path)-shared)), path[shared:]...)
	slot = w.size + int64(len(b))
	b = r.appendTo(b)
	_, _ = w.out.Write(b)
	w.buffer, w.last = b, path
	w.size += int64(len(b))
	return slot
}

func (w *manifestWriter) flush() error {
	err := w.out.Flush()
	w.flushed.Store(w.size)
	return tempError(err)
}

// fill replaces a record by one of the same kind. It may be called from any goroutine, once the record has been flushed.
func (w *manifestWriter) fill(slot int64, r record) error {
	_, err := w.file.WriteAt(r.appendTo(nil), slot)
	w.filled.Add(1)
	return tempError(err)
}

// commit replaces the target's manifest. The copies that the draft has records of must be on disk by now.
func (w *manifestWriter) commit(dst *volume) error {
	if err := w.flush(); err != nil {
		return err
	}
	return dst.store(manifestFile, w.contents())
}

func (w *manifestWriter) contents() io.Reader { return io.NewSectionReader(w.file, 0, w.size) }

func (w *manifestWriter) close() { _ = w.file.Close() }

// store replaces a file in the state directory at one stroke.
func (v *volume) store(path string, contents io.Reader) error {
	draft := v.abs(path + draftSuffix)
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return v.failed("write", path, cause(err))
	}
	// Hiding the file's ReadFrom makes io use this large buffer, which saves round trips.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, contents, make([]byte, 1<<20))
	if err = cmp.Or(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(draft, v.abs(path))
	}
	if err != nil {
		_ = os.Remove(draft)
	}
	return v.failed("write", path, cause(err))
}
