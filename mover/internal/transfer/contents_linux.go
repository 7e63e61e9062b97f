package transfer

import (
	"bytes"
	"context"
	"errors"
	"iter"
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

// doubtsHoles reports whether the source's holes are read as well. A file system with unreliable stamps may be wrong about
// them too.
func (m *mover) doubtsHoles() bool { return m.src.whyUnreliable() != "" }

// compareContents reads both files. If it is asked to, it returns their digest.
func (m *mover) compareContents(ctx context.Context, src, dst inode, forDigest bool) (digest, error) {
	d, read := &digester{spoiled: !forDigest}, eachBlock
	if forDigest {
		read = d.read
	}
	err := eachSegment(ctx, src.stored(), segments(src, dst, m.doubtsHoles()), func(ctx context.Context, s segment) error {
		if s.dstHole && !s.srcHole {
			// The source alone would be divided into other segments.
			d.spoil()
		}
		return read(ctx, s, func(at int64, want, got []byte) error {
			if err := src.readFull(want, at); err != nil {
				return err
			}
			if s.dstHole && s.srcHole {
				got = zeroBlock[:len(want)]
			} else if err := dst.readFull(got, at); err != nil {
				return err
			}
			if !bytes.Equal(want, got) {
				return errContents
			}
			m.meter.add(verifying, int64(len(want)))
			return nil
		})
	})
	return d.sum(src.Size), err
}

// eachSegment calls work for each segment. If there is much data, it does so from several goroutines.
func eachSegment(ctx context.Context, size int64, all iter.Seq[segment], work func(context.Context, segment) error) error {
	if size <= spanSize {
		for s := range all {
			if err := work(ctx, s); err != nil {
				return err
			}
		}
		return nil
	}
	group, inner := errgroup.WithContext(ctx)
	group.SetLimit(workers())
	for s := range all {
		if inner.Err() != nil {
			break
		}
		group.Go(func() error { return work(inner, s) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// eachBlock calls work for each block of a segment, with one buffer for the source and one for the copy.
func eachBlock(ctx context.Context, s segment, work func(at int64, want, got []byte) error) error {
	bufs := buffers.Get().(*[2][blockSize]byte)
	defer buffers.Put(bufs)
	for at, n := s.at, int64(0); at < s.end; at += n {
		n = min(blockSize, s.end-at)
		if err := work(at, bufs[0][:n], bufs[1][:n]); err != nil {
			return err
		}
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

// quiesce makes a source file's ctime cover all later writes. Writing dirty pages back protects them, so the next write
// through mmap faults and sets the ctime. Unlike fsync, that costs next to nothing on a clean file.
func (m *mover) quiesce(ctx context.Context, src inode) error {
	if m.unreliable != "" {
		return nil
	}
	// This waits for a buffered write in flight, which set the ctime when it began: ext4 and Btrfs take the inode's
	// lock to seek, and XFS does to read, even at the file's end.
	src.nextData(0)
	if src.volume.fsType() == unix.XFS_SUPER_MAGIC {
		if err := src.readFull(make([]byte, 1), src.Size); err != nil && !errors.Is(err, errContents) {
			return err
		}
	}
	if err := src.writeBack(ctx, func() { m.meter.add(verifying, 1) }); err != nil {
		return src.failed(err)
	}
	return nil
}

// writeBack writes a file's dirty pages to the disk, one span at a time. A hole is covered by the call for the data after
// it.
func (in inode) writeBack(ctx context.Context, progress func()) error {
	for at, n := int64(0), int64(0); at < in.Size && ctx.Err() == nil; at += n {
		data := at
		if in.isSparse() {
			data = in.nextData(at)
		}
		n = data - at + min(spanSize, in.Size-data)
		if err := uninterrupted(func() error { return unix.SyncFileRange(in.fd, at, n, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT) }); err != nil {
			return err
		}
		progress()
	}
	return ctx.Err()
}
