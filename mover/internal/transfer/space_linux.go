package transfer

import (
	"context"
	"fmt"
	"path"

	"golang.org/x/sys/unix"
)

// measureSource measures the source before a first copy, for the progress lines and to refuse at once a target that is
// too small or would lose something.
func (m *mover) measureSource(ctx context.Context) error {
	src := m.list(ctx, m.src)
	defer src.close()
	var size, stored int64
	var refused lossError
	if m.root {
		m.collectLosses(top, m.src.top, &refused)
	}
	for {
		e, err := src.peek()
		if err != nil {
			return err
		}
		if e == nil {
			break
		}
		m.collectLosses(e.path, e.meta, &refused)
		links := int64(max(e.meta.Nlink, 1))
		size += e.meta.bytes() / links
		// A sparse file's zeros may all become holes.
		if !e.meta.isSparse() {
			stored += e.meta.bytes() / links
		}
		src.skip()
	}
	if refused.counts != nil {
		return &refused
	}
	m.meter.expected.Store(size)
	switch m.dst.fsType() {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.TMPFS_MAGIC: // Others may compress or grow.
		if capacity := m.dst.capacity(); capacity > 0 && uint64(stored) > capacity {
			return fmt.Errorf("the source holds %s and the target has room for %s: %w", mebibytes(uint64(stored)), mebibytes(capacity), unix.ENOSPC)
		}
	}
	return nil
}

func (v *volume) capacity() uint64 { return v.fs.Blocks * widen(v.fs.Frsize) }

// used returns the bytes in use on the whole file system, of which the volume may be one directory.
func (v *volume) used() uint64 { return (v.fs.Blocks - v.fs.Bfree) * widen(v.fs.Frsize) }

func mebibytes(n uint64) string { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }

// prune removes the copies that the source no longer has, and those that are longer than their source.
func (m *mover) prune(ctx context.Context) (freed bool, err error) {
	err = m.pair(ctx, func(e entry, removed bool) error {
		freed = freed || removed
		if e.Dst.bytes() <= e.Src.bytes() {
			return nil
		}
		freed = true
		if err := m.dst.makeWritable(path.Dir(e.Path)); err != nil {
			return err
		}
		return m.dst.remove(e.Path)
	})
	return freed, err
}
