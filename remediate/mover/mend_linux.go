package mover

import (
	"bytes"
	"context"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// mendSize is the size from which reading both sides beats writing and flushing the whole file again.
const mendSize = 1 << 20

var zeroPage [pageSize]byte

// mend rewrites the pages of a large file that differ from the source. The result still has to pass the verifier.
func (m *mover) mend(ctx context.Context, j job) (int64, error) {
	src, err := openInode(m.src, j.path(), j.src(), unix.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer src.close()
	if !src.isFile() {
		return 0, errChanged
	}
	dst, err := openInode(m.dst, j.path(), j.src(), unix.O_RDWR)
	if err != nil {
		return 0, err
	}
	defer dst.close()
	if err := unix.Ftruncate(dst.fd, src.Size); err != nil {
		return 0, err
	}
	dst.Size = src.Size
	var written atomic.Int64
	err = m.diff(ctx, copying, src, dst, func(at int64, want, got []byte) error {
		n, err := patch(dst.fd, at, want, got, src.isSparse())
		written.Add(n)
		return err
	})
	if err == nil {
		// On a network file system, delayed writes would move the mtime again.
		err = unix.Fdatasync(dst.fd)
	}
	if err == nil {
		err = m.dst.setMtime(j.path(), src.Mtime)
	}
	return written.Load(), err
}

// patch writes each run of differing pages. In a sparse file, pages of zeros become holes.
func patch(fd int, at int64, want, got []byte, sparse bool) (written int64, err error) {
	const keep, write, punch = 0, 1, 2
	need := func(i int) int {
		end := min(i+pageSize, len(want))
		switch {
		case bytes.Equal(want[i:end], got[i:end]):
			return keep
		case sparse && bytes.Equal(want[i:end], zeroPage[:]):
			return punch
		}
		return write
	}
	for start, end := 0, 0; start < len(want) && err == nil; start = end {
		action := need(start)
		for end < len(want) && need(end) == action {
			end = min(end+pageSize, len(want))
		}
		switch action {
		case write:
			// The verifier notices a short write.
			_, err = unix.Pwrite(fd, want[start:end], at+int64(start))
			written += int64(end - start)
		case punch:
			err = unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, at+int64(start), int64(end-start))
		}
	}
	return written, err
}
