package transfer

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"sync"
)

// digest stands for a file's contents. It is the SHA-256 of the file's length, and of the place and the SHA-256 of each
// segment of data, so that segments can be read at once. The zero value stands for no contents.
type digest [sha256.Size]byte

// maxParts bounds the memory for one digest. A file with more segments of data gets none.
const maxParts = 1 << 17

// digester gathers a digest's parts, from several goroutines.
type digester struct {
	mu      sync.Mutex
	parts   []digestPart
	spoiled bool
}

type digestPart struct {
	at, end int64
	sum     digest
}

func (d *digester) add(part digestPart) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.spoiled = d.spoiled || len(d.parts) == maxParts; !d.spoiled {
		d.parts = append(d.parts, part)
	}
}

func (d *digester) spoil() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.spoiled = true
}

func (d *digester) sum(size int64) digest {
	if d.spoiled {
		return digest{}
	}
	slices.SortFunc(d.parts, func(a, b digestPart) int { return cmp.Compare(a.at, b.at) })
	b := binary.LittleEndian.AppendUint64(make([]byte, 0, 64), uint64(size))
	for _, part := range d.parts {
		b = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(b, uint64(part.at)), uint64(part.end))
		b = append(b, part.sum[:]...)
	}
	return sha256.Sum256(b)
}

// read is eachBlock for work that leaves the source's bytes in want. It makes them a part of the digest.
func (d *digester) read(ctx context.Context, s segment, work func(at int64, want, got []byte) error) error {
	sum := sha256.New()
	err := eachBlock(ctx, s, func(at int64, want, got []byte) error {
		err := work(at, want, got)
		switch {
		case err != nil:
		case !s.srcHole:
			sum.Write(want)
		case !bytes.Equal(want, zeroBlock[:len(want)]):
			// Whatever no part covers counts as zeros.
			d.spoil()
		}
		return err
	})
	if err == nil && !s.srcHole {
		d.add(digestPart{s.at, s.end, digest(sum.Sum(nil))})
	}
	return err
}

// compareDigest reads the source alone, and compares it with what the copy is known to hold.
func (m *mover) compareDigest(ctx context.Context, src inode, known digest) error {
	var d digester
	err := eachSegment(ctx, src.stored(), segments(src, inode{}, m.doubtsHoles()), func(ctx context.Context, s segment) error {
		return d.read(ctx, s, func(at int64, want, _ []byte) error {
			defer m.meter.add(verifying, int64(len(want)))
			return src.readFull(want, at)
		})
	})
	if err == nil && d.sum(src.Size) != known {
		return errContents
	}
	return err
}

// digestOfCopy returns the digest that a record has of a copy, if the copy is known to be untouched since.
func (m *mover) digestOfCopy(r *record, dst meta) digest {
	if m.keepsDigests && r.dst == dst.stamp() {
		return r.digest
	}
	return digest{}
}
