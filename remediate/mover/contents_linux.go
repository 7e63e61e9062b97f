package mover

import (
	"bytes"
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	pageSize = 4 << 10
	// blockSize lets both sides' buffers stay in the processor's cache.
	blockSize = 128 << 10
	// spanSize is the share of a large file that one goroutine takes.
	spanSize = 16 << 20
)

var buffers = sync.Pool{New: func() any { return new([2][blockSize]byte) }}

// onDifference gets a block that differs. It is called from several goroutines.
type onDifference func(offset int64, want, got []byte) error

func (m *mover) compareContents(ctx context.Context, src, dst inode) error {
	return m.diff(ctx, verifying, src, dst, func(int64, []byte, []byte) error { return errContents })
}

// diff reads two files of src's size side by side.
func (m *mover) diff(ctx context.Context, a activity, src, dst inode, differs onDifference) error {
	if src.Size <= spanSize {
		return m.diffSpan(ctx, a, src, dst, 0, differs)
	}
	group, inner := errgroup.WithContext(ctx)
	group.SetLimit(workers())
	for at := int64(0); at < src.Size && inner.Err() == nil; at += spanSize {
		group.Go(func() error { return m.diffSpan(inner, a, src, dst, at, differs) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func (m *mover) diffSpan(ctx context.Context, a activity, src, dst inode, at int64, differs onDifference) error {
	bufs := buffers.Get().(*[2][blockSize]byte)
	defer buffers.Put(bufs)
	for end := min(at+spanSize, src.Size); at < end; at += blockSize {
		if src.isSparse() {
			if at = min(src.nextData(at), dst.nextData(at)); at >= end {
				m.meter.add(a, 1)
				break
			}
		}
		n := min(blockSize, end-at)
		want, got := bufs[0][:n], bufs[1][:n]
		if err := src.readFull(want, at); err != nil {
			return err
		}
		if err := dst.readFull(got, at); err != nil {
			return err
		}
		if !bytes.Equal(want, got) {
			if err := differs(at, want, got); err != nil {
				return err
			}
		}
		m.meter.add(a, n)
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (in inode) readFull(buf []byte, at int64) error {
	for len(buf) > 0 {
		n, err := unix.Pread(in.fd, buf, at)
		switch {
		case err == unix.EINTR:
		case err != nil:
			return in.failed(err)
		case n == 0:
			return errContents
		default:
			buf, at = buf[n:], at+int64(n)
		}
	}
	return nil
}

// nextData skips a hole. Where the file system cannot tell, all is data.
func (in inode) nextData(at int64) int64 {
	next, err := unix.Seek(in.fd, at, unix.SEEK_DATA)
	switch {
	case err == unix.ENXIO:
		return max(at, in.Size)
	case err != nil:
		return at
	}
	return next
}

// extents measures what is not a hole.
func (in inode) extents() (size, count int64) {
	for at := in.nextData(0); at < in.Size; count++ {
		end, err := unix.Seek(in.fd, at, unix.SEEK_HOLE)
		if err != nil || end <= at {
			end = in.Size
		}
		size += end - at
		at = in.nextData(end)
	}
	return size, count
}

// compareHoles allows for other block sizes. It goes by both extents and blocks, since some file systems hide the
// first, and some compress or reserve the second.
func compareHoles(src, dst inode) error {
	if !src.isSparse() || dst.Allocated <= src.Allocated {
		return nil
	}
	want, count := src.extents()
	got, _ := dst.extents()
	if got = min(got, dst.Allocated); got > want+2*(count+1)*max(dst.BlockSize, pageSize) {
		return fmt.Errorf("the copy is not sparse: it stores %d bytes, not %d", got, want)
	}
	return nil
}

// quiesce makes a source file's ctime cover all later writes. Writing dirty pages back protects them, so the next write
// through mmap faults and sets the ctime. Unlike fsync, that costs next to nothing on a clean file.
func (m *mover) quiesce(ctx context.Context, src inode) error {
	if m.distrust != "" {
		return nil
	}
	// This waits for a buffered write in flight, which set the ctime when it began: ext4 and Btrfs take the inode's
	// lock here, and XFS does on every read.
	src.nextData(0)
	for at := int64(0); at < src.Size; at += spanSize {
		if err := writeBack(src.fd, at); err != nil {
			return src.failed(err)
		}
		m.meter.add(verifying, 1)
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

func writeBack(fd int, at int64) error {
	return uninterrupted(func() error { return unix.SyncFileRange(fd, at, spanSize, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT) })
}
