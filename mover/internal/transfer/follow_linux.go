package transfer

import (
	"context"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// parkingDir holds each renamed copy between its two paths, so that swaps and chains need no special order.
const parkingDir = stateDir + "/parked"

// followRenames renames the copies of renamed directories and large files, and moves their records with them. It proves
// nothing itself. What a directory holds keeps its stamps, and so its proofs. The renamed entry and both its parents lose
// theirs, because a rename may hide a write.
func (r *round) followRenames(ctx context.Context) error {
	// A mover that was ended may have left something parked.
	if err := r.removeAll(ctx, parkingDir); err != nil {
		return err
	}
	moves := r.findRenames(ctx)
	if len(moves) == 0 {
		return ctx.Err()
	}
	if _, err := r.dst.makeDir(parkingDir); err != nil {
		return err
	}
	l := &relocation{manifest: r.manifest, byOffset: map[int64]*departure{}, left: map[string]bool{}, entered: map[string]bool{}}
	// An entry has to leave a directory before that directory does.
	for _, d := range slices.Backward(moves) {
		l.left[path.Dir(d.from)], l.left[d.from] = true, l.left[d.from] || d.kind == dirRecord
		if ctx.Err() == nil && r.park(d) {
			l.pending, l.byOffset[d.at] = append(l.pending, d), d
		}
	}
	slices.SortFunc(l.pending, func(a, b *departure) int { return comparePaths(a.to, b.to) })
	for _, d := range l.pending {
		for dir := path.Dir(d.to); dir != top && !l.entered[dir]; dir = path.Dir(dir) {
			l.entered[dir] = true
		}
		if err := r.place(ctx, d); err != nil {
			return err
		}
	}
	moved, err := l.rewrite(r.origin)
	if err != nil {
		return err
	}
	r.manifest.close()
	r.manifest = moved
	return r.dst.remove(parkingDir)
}

func (d *departure) parked() string { return parkingDir + "/" + strconv.FormatInt(d.at, 10) }

// park takes a copy from its old path. It reports false if it cannot, and the entry is then copied as any new one is.
func (r *round) park(d *departure) bool {
	r.meter.add(copying, 1)
	old, err := freshStat(r.dst.fd, d.from)
	switch {
	case err != nil, d.kind == dirRecord && !old.isDir(), d.kind != dirRecord && !old.isFile():
		return false
	case !r.remoteManifest && d.dst.ino != 0 && d.dst.ino != old.Ino:
		// A round that was cut short has followed this rename already.
		return false
	}
	// A symlink on the way could lead out of the target.
	for dir := path.Dir(d.from); dir != top; dir = path.Dir(dir) {
		if now, err := r.dst.lstat(dir); err != nil || !now.isDir() {
			return false
		}
	}
	// A directory's own ".." changes too.
	if r.dst.makeWritable(path.Dir(d.from)) != nil || r.dst.makeWritable(d.from) != nil || r.dst.rename(d.from, d.parked()) != nil {
		return false
	}
	d.digest = r.digestOfCopy(&d.record, old)
	return true
}

// place puts a parked copy at its new path. Whatever is in the way is outdated, or it would be parked too.
func (r *round) place(ctx context.Context, d *departure) error {
	if err := r.makeWay(ctx, path.Dir(d.to)); err != nil {
		return err
	}
	if err := r.removeAll(ctx, d.to); err != nil {
		return err
	}
	if err := r.dst.rename(d.parked(), d.to); err != nil {
		return err
	}
	r.meter.add(copying, 1)
	// The mover's own rename does not void the digest.
	now, err := freshStat(r.dst.fd, d.to)
	d.src.ctime, d.dst = 0, now.stamp()
	if err != nil {
		return r.dst.failed("read", d.to, err)
	}
	return ctx.Err()
}

// makeWay makes sure that dir is a directory on the target, and that it can be written to.
func (r *round) makeWay(ctx context.Context, dir string) error {
	for end := range len(dir) + 1 {
		if dir == top || end < len(dir) && dir[end] != '/' {
			continue
		}
		if now, err := r.dst.lstat(dir[:end]); err == nil && now.isDir() {
			continue
		}
		if err := r.removeAll(ctx, dir[:end]); err != nil {
			return err
		}
		if _, err := r.dst.makeDir(dir[:end]); err != nil {
			return err
		}
	}
	return r.dst.makeWritable(dir)
}

func (v *volume) rename(from, to string) error {
	return v.failed("rename", from, uninterrupted(func() error { return unix.Renameat(v.fd, from, v.fd, to) }))
}

// relocation rewrites a manifest for the renames that were made, in the new walk order.
type relocation struct {
	manifest manifest
	out      *manifestWriter
	// pending are the moves whose records are still to be written, sorted by their new paths.
	pending  []*departure
	byOffset map[int64]*departure
	// left and entered are the directories whose copies may have been changed, by their old and their new paths.
	left, entered map[string]bool
}

func (l *relocation) rewrite(from origin) (_ manifest, err error) {
	if l.out, err = draftManifest(from); err != nil {
		return manifest{}, err
	}
	l.copyRecords(l.manifest.read(), &departure{at: -1})
	if err := l.out.flush(); err != nil {
		l.out.close()
		return manifest{}, err
	}
	return manifest{file: l.out.file, origin: from, doubted: l.manifest.doubted}, nil
}

// copyRecords writes the records of one moved tree, or of the whole volume. It leaves out what has moved away or was in the
// way, and puts in what has arrived.
func (l *relocation) copyRecords(in *manifestReader, tree *departure) {
	var skipTo int64
	var arrived string
	arrive := func() {
		d := l.pending[0]
		l.pending, arrived = l.pending[1:], d.to
		l.copyRecords(l.manifest.readPart(d.at, d.end, d.from), d)
	}
	inTree := func() bool { return len(l.pending) > 0 && (tree.to == "" || isInside(l.pending[0].to, tree.to)) }
	for in.next() {
		known := in.record
		switch d := l.byOffset[in.at]; {
		case d == tree:
			known = d.record
		case d != nil:
			skipTo = max(skipTo, d.end)
		}
		if in.at < skipTo {
			continue
		}
		p := tree.to + string(in.path[len(tree.from):])
		for inTree() && comparePaths(l.pending[0].to, p) <= 0 {
			arrive()
		}
		if arrived != "" && (p == arrived || isInside(p, arrived)) {
			continue
		}
		if l.left[string(in.path)] || l.entered[p] {
			known = record{kind: known.kind, src: stamp{ino: known.src.ino}}
		}
		l.out.add(p, known)
	}
	for inTree() {
		arrive()
	}
}
