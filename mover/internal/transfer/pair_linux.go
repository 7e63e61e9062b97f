package transfer

import (
	"context"
	"path"
	"slices"
)

// entry is a path as the scan saw it on both volumes. Its fields are exported so that entryBuffer can encode them.
type entry struct {
	Path     string
	Src, Dst meta
	// Proven is set if the manifest shows that neither side has changed since they were found equal.
	Proven bool
	// NeedsStat is set while Dst is only assumed, or out of date.
	NeedsStat bool
	// Touched is set if the round may change what a directory holds, and with that its mtime.
	Touched bool
	// Digest is that of the copy's contents, if they are known.
	Digest digest
	// Slot is the place of its record in the draft, or zero.
	Slot int64
}

// pair walks both volumes together, and visits each path in walk order. A target entry that the source lacks, or has as
// another type, is removed first with all that it holds.
func (m *mover) pair(ctx context.Context, visit func(e entry, removed bool) error) error {
	src, dst := m.list(ctx, m.src), m.list(ctx, m.dst)
	defer src.close()
	defer dst.close()
	for {
		e, more, err := nextPair(src, dst)
		if err != nil || !more {
			return err
		}
		stale := e.Dst.exists() && e.Dst.kind() != e.Src.kind()
		if stale {
			if err := m.removeTree(e.Path, dst); err != nil {
				return err
			}
			e.Dst = meta{}
		}
		if err := visit(e, stale); err != nil {
			return err
		}
	}
}

func nextPair(src, dst *listing) (e entry, more bool, err error) {
	s, err := src.peek()
	if err != nil {
		return e, false, err
	}
	d, err := dst.peek()
	if err != nil || s == nil && d == nil {
		return e, false, err
	}
	if s != nil && (d == nil || s.path == d.path || comparePaths(s.path, d.path) < 0) {
		e.Path, e.Src = s.path, s.meta
		src.skip()
	}
	if d != nil && (!e.Src.exists() || e.Path == d.path) {
		e.Path, e.Dst = d.path, d.meta
		dst.skip()
	}
	return e, true, nil
}

// removeTree removes root and all that it holds. It takes those paths out of the listing, so that none is later reached
// through a replaced directory.
func (m *mover) removeTree(root string, dst *listing) error {
	open := []string{root}
	if err := m.dst.makeWritable(path.Dir(root)); err != nil {
		return err
	}
	for len(open) > 0 {
		last := open[len(open)-1]
		next, err := dst.peek()
		switch {
		case err != nil:
		case next != nil && isInside(next.path, last):
			open = append(open, next.path)
			dst.skip()
			err = m.dst.makeWritable(last)
		default:
			open = slices.Delete(open, len(open)-1, len(open))
			err = m.dst.remove(last)
			m.meter.add(copying, 1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
