package transfer

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// deviceBlock is the unit in which devices differ. Smaller writes would cost more in latency than they save.
	deviceBlock = 64 << 10
	// deviceChunkSize is how much is read at once.
	deviceChunkSize = 16 * deviceBlock
	// deviceReaders keeps a device's queue filled, since nothing reads ahead past the page cache.
	deviceReaders = 8
)

// blockSet has a bit for each block of a chunk.
type blockSet uint16

const allBlocks = ^blockSet(0)

// A deviceChunk is a part of both devices. Its methods take offsets on the devices, from from up to to.
type deviceChunk struct {
	number, from, to int64
	want, got        []byte
	// targetEnd is where the last read of the target has ended. That is past to if the source ends inside a page.
	targetEnd int64
}

func chunksUpTo(end int64) int64 { return (end + deviceChunkSize - 1) / deviceChunkSize }

// eachChunk calls work from several goroutines, nearly in the order of the offsets.
func eachChunk(ctx context.Context, from, to int64, work func(*deviceChunk) error) error {
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(deviceReaders, chunksUpTo(to)) {
		group.Go(func() error {
			c := &deviceChunk{want: alignedBuffer(deviceChunkSize), got: alignedBuffer(deviceChunkSize)}
			for ctx.Err() == nil {
				c.number = next.Add(1) - 1
				if c.from, c.to = max(from, c.number*deviceChunkSize), min(to, (c.number+1)*deviceChunkSize); c.from >= to {
					return nil
				}
				if err := work(c); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

// alignedBuffer returns memory that O_DIRECT accepts.
func alignedBuffer(size int) []byte {
	buf := make([]byte, size+pageSize)
	skip := int(-uintptr(unsafe.Pointer(&buf[0])) % pageSize)
	return buf[skip : skip+size]
}

func (c *deviceChunk) part(buf []byte, at, end int64) []byte {
	return buf[at-c.number*deviceChunkSize : end-c.number*deviceChunkSize]
}

// read asks for whole pages, since the target's sectors may be larger than the source's.
func (c *deviceChunk) read(src, dst *os.File, at, end int64) (err error) {
	if _, err = c.readPages(src, c.want, at, end); err != nil {
		return fmt.Errorf("cannot read the source at byte %d: %w", at, err)
	}
	if c.targetEnd, err = c.readPages(dst, c.got, at, end); err != nil {
		return fmt.Errorf("cannot read the target at byte %d: %w", at, err)
	}
	return nil
}

func (c *deviceChunk) readPages(device *os.File, buf []byte, at, end int64) (reached int64, _ error) {
	pagesEnd := (end + pageSize - 1) / pageSize * pageSize
	for at < end {
		n, err := unix.Pread(int(device.Fd()), c.part(buf, at, pagesEnd), at)
		switch {
		case err == unix.EINTR:
		case err != nil:
			return at, err
		case n == 0:
			return at, io.ErrUnexpectedEOF
		default:
			at += int64(n)
		}
	}
	return at, nil
}

// write puts a part of the source, as it was read, on the target. What the target has past the source's end stays.
func (c *deviceChunk) write(dst *os.File, at, end int64) error {
	if end == c.to {
		copy(c.part(c.want, end, c.targetEnd), c.part(c.got, end, c.targetEnd))
		end = c.targetEnd
	}
	if _, err := dst.WriteAt(c.part(c.want, at, end), at); err != nil {
		return fmt.Errorf("cannot write to the target at byte %d: %w", at, err)
	}
	return nil
}

func (c *deviceChunk) equal(at, end int64) bool {
	return bytes.Equal(c.part(c.want, at, end), c.part(c.got, at, end))
}

// offset returns where a block begins, within the chunk's bounds.
func (c *deviceChunk) offset(block int) int64 {
	return min(max(c.number*deviceChunkSize+int64(block)*deviceBlock, c.from), c.to)
}

func (c *deviceChunk) differences() (set blockSet) {
	for block := range deviceChunkSize / deviceBlock {
		if !c.equal(c.offset(block), c.offset(block+1)) {
			set |= 1 << block
		}
	}
	return set
}

// runs yields the start and the end of each run of blocks in set.
func (c *deviceChunk) runs(set blockSet) iter.Seq2[int64, int64] {
	return func(yield func(at, end int64) bool) {
		for block := 0; set>>block != 0; block++ {
			first := block
			for set>>block&1 != 0 {
				block++
			}
			if at, end := c.offset(first), c.offset(block); at < end && !yield(at, end) {
				return
			}
		}
	}
}
