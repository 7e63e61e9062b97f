package transfer

import (
	"context"
	"path"
	"slices"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// changes pairs the source with the ledger, in place of a walk of the target. It looks at the target only where the
// ledger has no proof for the source as it is now.
type changes struct {
	*mover
	visit func(e entry, removed bool) error
	// absent are the paths that a directory's listing has shown the target to lack, and that are still to come.
	absent map[string]bool
	// fresh is the directory that was last found missing. Nothing in it can have a copy.
	fresh string
}

// sighting is what the target has at a path.
type sighting struct {
	entry
	// strays and absent are the names that a directory's copy has too many and too few.
	strays, absent []string
	err            error
}

// pairByLedger does what pair does.
func (m *mover) pairByLedger(ctx context.Context, ledger *manifestReader, visit func(e entry, removed bool) error) error {
	c := &changes{mover: m, visit: visit, absent: map[string]bool{}}
	src := m.list(ctx, m.src)
	defer src.close()
	strays, absent, err := m.compareNames(top)
	if err == nil {
		err = c.clean(ctx, top, strays, absent)
	}
	for err == nil {
		var chunk []listed
		if chunk, err = src.take(); len(chunk) == 0 {
			break
		}
		err = c.pairChunk(ctx, ledger, chunk)
	}
	return err
}

func (c *changes) pairChunk(ctx context.Context, ledger *manifestReader, chunk []listed) error {
	sightings := make([]sighting, len(chunk))
	var unknown []*sighting
	for i, l := range chunk {
		s := &sightings[i]
		s.Path, s.Src = l.path, l.meta
		switch {
		case c.lacks(l.path):
		case ledger.provesSource(l.path, l.meta):
			s.Dst, s.Proven, s.Unseen = l.meta, true, true
		default:
			unknown = append(unknown, s)
		}
	}
	inParallel(len(unknown), func(i int) { c.look(unknown[i]) })
	for _, s := range sightings {
		if err := c.settle(ctx, s); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (c *changes) lacks(path string) bool {
	return c.absent[path] || c.fresh != "" && isInside(path, c.fresh)
}

// look only reads, and may do so through a parent that is about to be replaced.
func (c *changes) look(s *sighting) {
	defer c.meter.add(scanning, 1)
	var err error
	switch s.Dst, err = c.dst.lstat(s.Path); {
	case err != nil && !isGone(err):
		s.err = c.dst.failed("read", s.Path, err)
	case s.Src.isDir() && s.Dst.isDir():
		s.strays, s.absent, s.err = c.compareNames(s.Path)
	}
}

// settle takes sightings in walk order.
func (c *changes) settle(ctx context.Context, s sighting) error {
	if c.lacks(s.Path) {
		s = sighting{entry: entry{Path: s.Path, Src: s.Src}}
		delete(c.absent, s.Path)
	}
	if s.err != nil {
		return s.err
	}
	stale := s.Dst.exists() && s.Dst.kind() != s.Src.kind()
	if stale {
		if err := c.removeAll(ctx, s.Path); err != nil {
			return err
		}
		s.Dst = meta{}
	}
	if s.Src.isDir() && !s.Dst.exists() && !c.lacks(s.Path) {
		c.fresh = s.Path
	}
	if err := c.clean(ctx, s.Path, s.strays, s.absent); err != nil {
		return err
	}
	return c.visit(s.entry, stale)
}

func (c *changes) clean(ctx context.Context, dir string, strays, absent []string) error {
	for _, name := range absent {
		c.absent[path.Join(dir, name)] = true
	}
	for _, name := range strays {
		if err := c.removeAll(ctx, path.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

func (m *mover) removeAll(ctx context.Context, root string) error {
	now, err := m.dst.lstat(root)
	if isGone(err) {
		return nil
	} else if err != nil {
		return m.dst.failed("read", root, err)
	}
	inside := emptyListing()
	if now.isDir() {
		inside = m.listUnder(ctx, m.dst, root)
	}
	defer inside.close()
	return m.removeTree(root, inside)
}

// compareNames returns the names that a directory has only on the target, and only on the source.
func (m *mover) compareNames(dir string) (strays, absent []string, err error) {
	want, err := m.src.names(dir)
	if err != nil {
		return nil, nil, err
	}
	if m.waives(protocol.LoseSymlinks) || m.waives(protocol.LoseSpecialFiles) {
		want = slices.DeleteFunc(want, func(name string) bool {
			e, err := m.src.lstat(path.Join(dir, name))
			return err == nil && m.waives(lossOfKind(e))
		})
	}
	got, err := m.dst.names(dir)
	if err != nil {
		return nil, nil, err
	}
	return without(got, want), without(want, got), nil
}

func without(names, sorted []string) (left []string) {
	for _, name := range names {
		if _, found := slices.BinarySearch(sorted, name); !found {
			left = append(left, name)
		}
	}
	return left
}

// names lists what a walk would.
func (v *volume) names(dir string) ([]string, error) {
	names, err := readNames(v.fd, dir)
	if dir == top {
		names = slices.DeleteFunc(names, v.ignores)
	}
	return names, v.failed("read", dir, err)
}
