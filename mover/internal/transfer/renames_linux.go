package transfer

import (
	"context"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// maxFollowed bounds the memory for finding renames. An entry that is left out is copied again.
const maxFollowed = 1 << 16

// departure is a directory or a large file that the source no longer has at the manifest's path.
type departure struct {
	record
	// to is empty until the inode is found at another path.
	from, to string
	// Its record, and those of all that it holds, lie between the offsets at and end.
	at, end int64
	// parent is set if its directory has departed too.
	parent *departure
}

// renameFinder finds renames by inode numbers. It only guesses, since a number may have been given out again. A wrong guess
// costs time and no data, because every proof is checked at its new path.
type renameFinder struct {
	*round
	departures []*departure
	// missing holds the departures that have not been found yet, by inode.
	missing map[uint64]*departure
	// changed lists the directories that are in place but may have new names. stayed holds their known subdirectories.
	changed []string
	stayed  map[uint64]bool
	buf     []byte
}

// findRenames returns the departures that need a rename of their own, in the manifest's order. It looks at each directory of
// the source once, and reads only those that have changed.
func (r *round) findRenames(ctx context.Context) (renamed []*departure) {
	f := &renameFinder{round: r, missing: map[uint64]*departure{}, changed: []string{top}, stayed: map[uint64]bool{}, buf: make([]byte, direntBuffer)}
	f.findDepartures(ctx)
	for _, dir := range f.changed {
		f.search(ctx, dir)
	}
	// In a source that is in use, two inodes may be seen at one path.
	taken := map[string]bool{"": true}
	for _, d := range f.departures {
		carried := d.parent != nil && d.parent.to != "" && d.to == d.parent.to+"/"+path.Base(d.from)
		if !taken[d.to] && !carried {
			renamed, taken[d.to] = append(renamed, d), true
		}
	}
	return renamed
}

// knownDir is a directory of the manifest.
type knownDir struct {
	path              string
	changed, departed bool
	// departure is nil if there are too many.
	departure *departure
}

func (f *renameFinder) findDepartures(ctx context.Context) {
	// open are the directories around the current record, outermost first.
	open := []knownDir{{changed: true}}
	records := f.manifest.read()
	leave := func(next []byte, at int64) {
		for ; len(open) > 1 && !isInside(next, open[len(open)-1].path); open = open[:len(open)-1] {
			if d := open[len(open)-1].departure; d != nil {
				d.end = at
			}
		}
	}
	for records.next() {
		leave(records.path, records.at)
		parent := open[len(open)-1]
		if records.kind != dirRecord && (records.kind != largeFileRecord || !parent.changed && !parent.departed) {
			continue
		}
		if ctx.Err() != nil {
			break
		}
		if known := f.check(records, parent); records.kind == dirRecord {
			open = append(open, known)
		}
	}
	leave(nil, records.end)
}

// check looks for the current record's inode at its path.
func (f *renameFinder) check(r *manifestReader, parent knownDir) knownDir {
	known := knownDir{path: string(r.path)}
	f.meter.add(scanning, 1)
	// A damaged record must not lead out of the volume.
	if !filepath.IsLocal(known.path) || path.Clean(known.path) != known.path || known.path == top || isInside(known.path+"/.", stateDir) {
		return knownDir{path: known.path, departed: true}
	}
	if !parent.departed {
		if now, err := f.src.lstat(known.path); err == nil && now.Ino == r.src.ino && now.isDir() == (r.kind == dirRecord) {
			if known.changed = !r.provesSource(now); now.isDir() {
				f.noteStayed(known, now, parent)
			}
			return known
		}
	}
	known.departed = true
	// What a large tree holds must not crowd out the departures after it.
	if !parent.departed && len(f.departures) < maxFollowed || parent.departure != nil && len(f.departures) < maxFollowed/2 {
		known.departure = &departure{record: r.record, from: known.path, at: r.at, end: r.end, parent: parent.departure}
		f.departures, f.missing[r.src.ino] = append(f.departures, known.departure), known.departure
	}
	return known
}

func (f *renameFinder) noteStayed(dir knownDir, now meta, parent knownDir) {
	if f.stayed == nil {
		return
	}
	if dir.changed {
		f.changed = append(f.changed, dir.path)
	}
	if parent.changed {
		f.stayed[now.Ino] = true
	}
	if len(f.changed)+len(f.stayed) > maxFollowed {
		// The search will read every directory instead.
		f.changed, f.stayed = []string{top}, nil
	}
}

// search looks for the missing inodes in a directory, and in those below it that are new or have moved. It ignores errors,
// which the round's own walk will meet again.
func (f *renameFinder) search(ctx context.Context, dir string) {
	if len(f.missing) == 0 || ctx.Err() != nil {
		return
	}
	fd, err := openAt(f.src.fd, dir, unix.O_DIRECTORY)
	if err != nil {
		return
	}
	var below []string
	_ = eachDirent(fd, f.buf, f.meter, func(name []byte, ino uint64, kind uint8) {
		d := f.missing[ino]
		if d == nil && !mayBeDir(kind) || f.stayed[ino] {
			return
		}
		p := join(dir, string(name))
		now, err := lstatAt(fd, string(name))
		if err != nil || now.Dev != f.src.top.Dev || len(p) > maxPath || p == stateDir || p == lostAndFound {
			return
		}
		if d != nil && f.isLike(d, p, now) {
			d.to = p
			delete(f.missing, ino)
		}
		if now.isDir() {
			below = append(below, p)
		}
	})
	closeFD(fd)
	for _, p := range below {
		f.search(ctx, p)
	}
}

// isLike reports whether an entry with a departure's inode number is likely to be that inode, and not a new one.
func (f *renameFinder) isLike(d *departure, p string, now meta) bool {
	stable := f.src.whyUnreliable() == ""
	switch {
	case recordOf(now).kind != d.kind:
		return false
	case stable && now.isDir():
		return true
	}
	old, err := f.dst.lstat(d.from)
	if err != nil {
		return false
	}
	if f.sameMtime(now, old) {
		return true
	}
	// A file that was written to as well must be older than its last known write.
	st, err := birthStat(f.src.fd, p)
	return stable && err == nil && st.Btime.Sec*1e9+int64(st.Btime.Nsec) <= old.Mtime.Nano()
}
