package mover

import (
	"context"
	"sync/atomic"
)

// round is one walk over both volumes, which copies and verifies whatever the manifest does not prove.
// Entries with one name go first, as the scan finds them. Hard links wait until all their names are known, and
// directories until nothing more changes in them.
type round struct {
	*mover
	// draft is nil in a final pass.
	draft *manifestWriter
	// links are split by inode, so that only a part of them is in memory at a time.
	links   [32]spool
	dirs    spool
	flusher flusher

	files, bytes             int64
	copiedFiles, copiedBytes atomic.Int64
}

func (m *mover) sync(ctx context.Context) (r *round, err error) {
	r = &round{mover: m, flusher: flusher{dst: m.dst, meter: m.meter}}
	defer r.close()
	if !m.final {
		if r.draft, err = draftManifest(m.dst); err != nil {
			return r, err
		}
	}
	for _, stage := range []func(context.Context, *queue) error{r.scan, r.queueLinks, r.queueDirs} {
		if err := r.drive(ctx, stage, r.process); err != nil {
			return r, err
		}
	}
	m.report.Files, m.report.Bytes = r.files, r.bytes
	if err := r.syncTop(ctx); err != nil {
		return r, err
	}
	if err := r.flusher.finish(ctx); err != nil || m.final {
		return r, err
	}
	return r, r.draft.commit()
}

func (r *round) close() {
	r.report.CopiedFiles += r.copiedFiles.Load()
	r.report.CopiedBytes += r.copiedBytes.Load()
	_ = r.flusher.wait()
	r.dirs.close()
	for i := range r.links {
		r.links[i].close()
	}
	if r.draft != nil {
		r.draft.close()
	}
}

func (r *round) spoolLink(e entry) error {
	// Multiplying spreads inode numbers that are evenly spaced.
	return r.links[e.Src.Ino*0x9e3779b97f4a7c15>>32%uint64(len(r.links))].add(e)
}

func (r *round) queueLinks(_ context.Context, q *queue) error {
	type inode struct{ dev, ino uint64 }
	for i := range r.links {
		var jobs []job
		index := map[inode]int{}
		err := r.links[i].each(func(e entry) error {
			key := inode{e.Src.Dev, e.Src.Ino}
			if at, seen := index[key]; seen {
				jobs[at] = append(jobs[at], e)
			} else {
				index[key], jobs = len(jobs), append(jobs, job{e})
			}
			return nil
		})
		if err != nil {
			return err
		}
		for _, j := range jobs {
			r.bytes += j.src().bytes()
			if j.proven() {
				continue
			}
			if err := q.add(j); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *round) queueDirs(_ context.Context, q *queue) error {
	return r.dirs.each(func(e entry) error {
		now, err := r.dst.lstat(e.Path)
		if err != nil {
			return r.dst.failed("read", e.Path, err)
		}
		r.meter.add(scanning, 1)
		if e.Proven && now.stamp() == e.Dst.stamp() {
			return nil
		}
		if e.Path == lostAndFound && !r.root {
			// Like the top directory, it is root's.
			r.flusher.note(e.Path, now)
			return nil
		}
		e.Dst = now
		return q.add(job{e})
	})
}

// syncTop gives the target's top directory the source's metadata, which only root can.
func (r *round) syncTop(ctx context.Context) (err error) {
	if !r.root {
		return nil
	}
	e := entry{Path: top}
	if e.Src, err = r.src.lstat(top); err != nil {
		return r.src.failed("read", top, err)
	}
	if e.Dst, err = r.dst.lstat(top); err != nil {
		return r.dst.failed("read", top, err)
	}
	return r.process(ctx, []job{{e}})
}
