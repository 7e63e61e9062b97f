package transfer

import (
	"context"
	"path"
	"slices"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// manifestWalk pairs the source with the manifest of an untouched target, so that the target need not be walked. It looks at the target only
// where the manifest has no proof for the source as it is now.
type manifestWalk struct {
	*mover
	visit func(e entry, removed bool) error
	// absent holds the paths that the target is known to lack, and that the walk has not reached yet.
	absent map[string]bool
	// missingDir is the last directory that the target was found to lack. Nothing inside it can have a copy.
	missingDir string
	// lookups is the room for one chunk.
	lookups []lookup
}

// lookup is what the target has at a path.
type lookup struct {
	entry
	known record
	// extra lists the names that only the directory's copy has, and absent lists those that the copy lacks.
	extra, absent []string
	err           error
}

// pairByManifest is pair for a target that has a remote manifest, or is sealed.
func (m *mover) pairByManifest(ctx context.Context, manifest *manifestReader, visit func(e entry, removed bool) error) error {
	c := &manifestWalk{mover: m, visit: visit, absent: map[string]bool{}}
	src := m.list(ctx, m.src)
	defer src.close()
	extra, absent, err := m.compareNames(top)
	if err == nil {
		err = c.removeExtra(ctx, top, extra, absent)
	}
	for err == nil {
		var chunk []listed
		if chunk, err = src.take(); len(chunk) == 0 {
			break
		}
		err = c.pairChunk(ctx, manifest, chunk)
	}
	return err
}

func (c *manifestWalk) pairChunk(ctx context.Context, manifest *manifestReader, chunk []listed) error {
	c.lookups = c.lookups[:0]
	var unknown []int
	for i := range chunk {
		l := &chunk[i]
		known := manifest.find(l.path)
		switch {
		case c.lacks(l.path):
			known = record{}
		case known.provesSource(l.meta):
			continue
		default:
			unknown = append(unknown, len(c.lookups))
		}
		c.lookups = append(c.lookups, lookup{entry: entry{Path: l.path, Src: l.meta}, known: known})
	}
	inParallel(len(unknown), func(i int) { c.lookUp(&c.lookups[unknown[i]]) })
	left := c.lookups
	for i := range chunk {
		var err error
		switch l := &chunk[i]; {
		case len(left) > 0 && left[0].Path == l.path:
			err, left = c.apply(ctx, left[0]), left[1:]
		case c.lacks(l.path):
			err = c.apply(ctx, lookup{entry: entry{Path: l.path, Src: l.meta}})
		default:
			err = c.visit(entry{Path: l.path, Src: l.meta, Dst: l.meta, Proven: true, NeedsStat: true}, false)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (c *manifestWalk) lacks(path string) bool {
	return c.absent[path] || c.missingDir != "" && isInside(path, c.missingDir)
}

// lookUp reads what the target has at a path. It changes nothing, because a parent may be about to be replaced.
func (c *manifestWalk) lookUp(s *lookup) {
	defer c.meter.add(scanning, 1)
	var err error
	switch s.Dst, err = c.dst.lstat(s.Path); {
	case err != nil && !isGone(err):
		s.err = c.dst.failed("read", s.Path, err)
	case s.Src.isDir() && s.Dst.isDir():
		s.extra, s.absent, s.err = c.compareNames(s.Path)
	default:
		s.Digest = c.digestOfCopy(&s.known, s.Dst)
	}
}

// apply removes from the target what the source no longer has, and visits the entry. It must be called in walk order.
func (c *manifestWalk) apply(ctx context.Context, s lookup) error {
	if c.lacks(s.Path) {
		s = lookup{entry: entry{Path: s.Path, Src: s.Src}}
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
		c.missingDir = s.Path
	}
	if err := c.removeExtra(ctx, s.Path, s.extra, s.absent); err != nil {
		return err
	}
	return c.visit(s.entry, stale)
}

func (c *manifestWalk) removeExtra(ctx context.Context, dir string, extra, absent []string) error {
	for _, name := range absent {
		c.absent[path.Join(dir, name)] = true
	}
	for _, name := range extra {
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
func (m *mover) compareNames(dir string) (extra, absent []string, err error) {
	want, err := m.src.names(dir)
	if err != nil {
		return nil, nil, err
	}
	if m.mayLose(protocol.LoseSymlinks) || m.mayLose(protocol.LoseSpecialFiles) {
		want = slices.DeleteFunc(want, func(name string) bool {
			e, err := m.src.lstat(path.Join(dir, name))
			return err == nil && m.mayLose(lossOfKind(e))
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

// names lists a directory without the entries that a walk ignores.
func (v *volume) names(dir string) ([]string, error) {
	names, err := readNames(v.fd, dir)
	if dir == top {
		names = slices.DeleteFunc(names, v.ignores)
	}
	return names, v.failed("read", dir, err)
}
