package transfer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// blankSize reaches past where file systems, LVM and LUKS put their signatures.
const blankSize = 1 << 20

// deviceCopy copies a raw block volume. The target's first page holds its mark until a final pass has verified all
// the rest. Both devices are read and written past the page cache, so what compares equal is what they hold.
type deviceCopy struct {
	src, dst *os.File
	size     int64
	meter    *meter
	written  atomic.Int64
}

func moveDevice(ctx context.Context, opts Options, meter *meter) (report protocol.Report, err error) {
	d := &deviceCopy{meter: meter}
	// O_EXCL makes the open fail if the device is mounted.
	if d.dst, err = os.OpenFile(opts.Target, os.O_RDWR|os.O_EXCL|unix.O_DIRECT, 0); err != nil {
		return report, fmt.Errorf("cannot open the target: %w", err)
	}
	defer func() { _ = d.dst.Close() }()
	if opts.Pass == protocol.Prepare {
		return report, d.claimTarget(opts)
	}
	if d.src, err = os.OpenFile(opts.Source, os.O_RDONLY|unix.O_DIRECT, 0); err != nil {
		return report, fmt.Errorf("cannot open the source: %w", err)
	}
	defer func() { _ = d.src.Close() }()
	if err := d.measure(); err != nil {
		return report, err
	}
	final := opts.Pass == protocol.Final
	switch err = d.claimTarget(opts); {
	case err == nil:
		if err = d.copy(ctx, pageSize, d.size); err == nil && final {
			err = d.copy(ctx, 0, pageSize)
		}
	case final && errors.As(err, &foreignTarget{}) && d.verify(ctx, 0, d.size, func(int64) blockSet { return allBlocks }) == nil:
		// An earlier final pass was stopped at its very end.
		err = nil
	}
	return protocol.Report{Bytes: d.size, CopiedBytes: d.written.Load()}, err
}

func (d *deviceCopy) measure() (err error) {
	src, srcErr := fstat(int(d.src.Fd()))
	dst, dstErr := fstat(int(d.dst.Fd()))
	room, roomErr := d.dst.Seek(0, io.SeekEnd)
	d.size, err = d.src.Seek(0, io.SeekEnd)
	switch err := cmp.Or(srcErr, dstErr, roomErr, err); {
	case err != nil:
		return err
	case src.isDevice() && src.Rdev == dst.Rdev, src.Dev == dst.Dev && src.Ino == dst.Ino:
		return foreignTarget{errors.New("the source and the target are the same device")}
	case d.size < blankSize:
		return fmt.Errorf("the source has only %d bytes", d.size)
	case room < d.size:
		return fmt.Errorf("the source device has %s and the target only %s", mebibytes(uint64(d.size)), mebibytes(uint64(room)))
	}
	d.meter.expected.Store(d.size)
	return nil
}

// claimTarget marks a target that is blank or known to be ours, and refuses any other that is not marked.
func (d *deviceCopy) claimTarget(opts Options) error {
	head, mark := alignedBuffer(blankSize), alignedBuffer(pageSize)
	copy(mark, stateDir+" "+opts.ID)
	switch _, err := d.dst.ReadAt(head, 0); {
	case err != nil:
		return fmt.Errorf("cannot read the target: %w", err)
	case bytes.HasPrefix(head, mark):
	case !opts.Reclaim && !bytes.Equal(head, make([]byte, blankSize)):
		return foreignTarget{fmt.Errorf("%w: its first MiB holds data, and only a blank device is written to", errNotEmpty)}
	default:
		if _, err := d.dst.WriteAt(mark, 0); err != nil {
			return fmt.Errorf("cannot mark the target: %w", err)
		}
	}
	// That covers what a killed mover has written, too.
	return d.flush()
}

func (d *deviceCopy) flush() error {
	if err := d.dst.Sync(); err != nil {
		return fmt.Errorf("cannot flush the target: %w", err)
	}
	return nil
}

// copy reads both devices once, and writes the blocks that differ, which keeps a thin volume thin. It then verifies those.
func (d *deviceCopy) copy(ctx context.Context, from, to int64) error {
	changed := make([]blockSet, chunksUpTo(to))
	err := eachChunk(ctx, from, to, func(c *deviceChunk) error {
		if err := c.read(d.src, d.dst, c.from, c.to); err != nil {
			return err
		}
		changed[c.number] = c.differences()
		for at, end := range c.runs(changed[c.number]) {
			if err := c.write(d.dst, at, end); err != nil {
				return err
			}
			d.written.Add(end - at)
		}
		d.meter.add(copying, c.to-c.from)
		d.meter.done.Add(c.to - c.from)
		return nil
	})
	if err != nil {
		return err
	}
	return d.verify(ctx, from, to, func(number int64) blockSet { return changed[number] })
}

// verify flushes the target, and compares some blocks of each chunk with a fresh read of the source.
func (d *deviceCopy) verify(ctx context.Context, from, to int64, blocks func(number int64) blockSet) error {
	if err := d.flush(); err != nil {
		return err
	}
	return eachChunk(ctx, from, to, func(c *deviceChunk) error {
		for at, end := range c.runs(blocks(c.number)) {
			if err := c.read(d.src, d.dst, at, end); err != nil {
				return err
			}
			if !c.equal(at, end) {
				return fmt.Errorf("%w after byte %d", errContents, at)
			}
			d.meter.add(verifying, end-at)
		}
		return nil
	})
}
