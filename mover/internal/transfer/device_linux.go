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

// deviceCopy copies a raw block volume. The target's first page holds its mark until all the rest has been verified.
type deviceCopy struct {
	src, dst *os.File
	size     int64
	meter    *meter
	written  atomic.Int64
}

func moveDevice(ctx context.Context, opts Options, meter *meter) (report protocol.Report, err error) {
	d := &deviceCopy{meter: meter}
	// O_EXCL makes the open fail if the device is mounted.
	if d.dst, err = os.OpenFile(opts.Target, os.O_RDWR|os.O_EXCL, 0); err != nil {
		return report, fmt.Errorf("cannot open the target: %w", err)
	}
	defer func() { _ = d.dst.Close() }()
	mark := make([]byte, pageSize)
	copy(mark, stateDir+" "+opts.ID)
	if opts.Pass == protocol.Prepare {
		return report, d.claimTarget(mark)
	}
	if d.src, err = os.Open(opts.Source); err != nil {
		return report, fmt.Errorf("cannot open the source: %w", err)
	}
	defer func() { _ = d.src.Close() }()
	if err := d.measure(); err != nil {
		return report, err
	}
	if err = d.claimTarget(mark); err == nil {
		err = d.copy(ctx)
	} else if errors.As(err, &foreignTarget{}) && d.compare(ctx, 0, d.size) == nil {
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

// claimTarget marks a target that is blank, and refuses one that is neither that nor marked.
func (d *deviceCopy) claimTarget(mark []byte) error {
	head := make([]byte, blankSize)
	switch _, err := d.dst.ReadAt(head, 0); {
	case err != nil:
		return fmt.Errorf("cannot read the target: %w", err)
	case bytes.HasPrefix(head, mark):
		return nil
	case !bytes.Equal(head, make([]byte, blankSize)):
		return foreignTarget{fmt.Errorf("%w: its first MiB holds data, and only a blank device is written to", errNotEmpty)}
	}
	_, err := d.dst.WriteAt(mark, 0)
	return cmp.Or(err, d.dst.Sync())
}

func (d *deviceCopy) copy(ctx context.Context) error {
	for _, part := range [][2]int64{{pageSize, d.size}, {0, pageSize}} {
		// Leaving equal blocks alone keeps a thin volume thin.
		err := d.eachBlock(ctx, part[0], part[1], copying, func(at int64, want []byte) error {
			d.written.Add(int64(len(want)))
			_, err := d.dst.WriteAt(want, at)
			return err
		})
		if err != nil {
			return fmt.Errorf("cannot copy the device: %w", err)
		}
		if err := d.compare(ctx, part[0], part[1]); err != nil {
			return err
		}
	}
	return nil
}

// compare reads the target from its device, and not from the cache.
func (d *deviceCopy) compare(ctx context.Context, from, to int64) error {
	if err := cmp.Or(d.dst.Sync(), unix.Fadvise(int(d.dst.Fd()), 0, 0, unix.FADV_DONTNEED)); err != nil {
		return fmt.Errorf("cannot flush the target: %w", err)
	}
	return d.eachBlock(ctx, from, to, verifying, func(at int64, _ []byte) error { return fmt.Errorf("%w after byte %d", errContents, at) })
}

// eachBlock calls differs, from several goroutines, with each block of the source that the target does not have.
func (d *deviceCopy) eachBlock(ctx context.Context, from, to int64, doing activity, differs func(at int64, want []byte) error) error {
	spans := func(yield func(segment) bool) {
		for at := from; at < to; at += spanSize {
			if !yield(segment{at: at, end: min(at+spanSize, to)}) {
				return
			}
		}
	}
	return eachSegment(ctx, d.size, spans, func(ctx context.Context, span segment) error {
		return eachBlock(ctx, span, func(at int64, want, got []byte) error {
			_, srcErr := d.src.ReadAt(want, at)
			_, dstErr := d.dst.ReadAt(got, at)
			d.meter.add(doing, int64(len(want)))
			if doing == copying {
				d.meter.done.Add(int64(len(want)))
			}
			if err := cmp.Or(srcErr, dstErr); err != nil || bytes.Equal(want, got) {
				return err
			}
			return differs(at, want)
		})
	})
}
