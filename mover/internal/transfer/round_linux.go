package transfer

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"sync/atomic"
	"time"
)

// round is one walk over both volumes, which copies and verifies whatever the manifest does not prove.
// Entries with one name go first, as the scan finds them. Hard links wait until all their names are known, and
// directories until nothing more changes in them.
type round struct {
	*mover
	began    time.Time
	manifest manifest
	// draft is the next manifest. That of a final pass has only what the manifest does not prove, or is nil.
	draft *manifestWriter
	// untouched is set if nothing has changed the target since the manifest was written.
	untouched bool
	// checkpointed is set once a final pass has stored a manifest.
	checkpointed bool
	// links are split by inode, so that only a part of them is in memory at a time.
	links [32]entryBuffer
	dirs  entryBuffer
	// relinked are the directories in which a proven name is linked anew.
	relinked map[string]bool
	flusher  flusher

	files, bytes             int64
	copiedFiles, copiedBytes atomic.Int64
}

func (m *mover) sync(ctx context.Context) (r *round, err error) {
	r = &round{mover: m, began: time.Now(), relinked: map[string]bool{}, flusher: flusher{dst: m.dst, meter: m.meter}}
	ctx, cancel := r.flusher.guard(ctx)
	defer func() {
		if err != nil {
			err = cmp.Or(context.Cause(ctx), err)
		}
		cancel(nil)
	}()
	defer r.close()
	if r.manifest, err = m.openProofs(); err != nil {
		return r, err
	}
	// A second try of a final round finds a target that the first has changed.
	r.untouched, m.sealed = m.sealed, false
	if err := r.flusher.begin(); err != nil {
		return r, err
	}
	if err := r.followRenames(ctx); err != nil {
		return r, err
	}
	if !m.final || m.checkpointPause > 0 && m.unreliable == "" && !m.remoteManifest {
		if r.draft, err = draftManifest(m.origin); err != nil {
			return r, err
		}
	}
	if err := cmp.Or(r.runStages(ctx), ctx.Err()); err != nil {
		return r, err
	}
	m.report.Files, m.report.Bytes = r.files, r.bytes
	if err := r.checkNames(top); err != nil {
		return r, err
	}
	if err := r.syncTop(ctx); err != nil {
		return r, err
	}
	if err := r.flusher.check(r.flusher.finish(ctx)); err != nil || m.final {
		return r, err
	}
	if m.remoteManifest {
		return r, r.draft.commitRemote(m.dst)
	}
	return r, r.draft.commit(m.dst)
}

func (r *round) runStages(ctx context.Context) error {
	stop := r.startCheckpoints(ctx)
	defer stop()
	for _, stage := range []func(context.Context, *queue) error{r.scan, r.queueLinks, r.queueDirs} {
		if err := r.runStage(ctx, stage, r.process); err != nil {
			return err
		}
	}
	return nil
}

// openProofs returns the manifest of earlier rounds, without the stamps that this round may not rely on.
func (m *mover) openProofs() (found manifest, err error) {
	if m.remoteManifest {
		found, err = takeRemoteManifest(m.dst)
	} else {
		found = openManifest(m.dst)
	}
	var doubt string
	switch {
	case !found.exists() && m.remoteManifest:
		doubt = fmt.Sprintf("the target is on %s, and no warm pass has left a record that still holds", m.dst.fsName())
	case !found.exists(), found.released, found.origin == m.origin:
	case found.origin == noOrigin:
		doubt = "the warm pass has read a snapshot or a mount whose timestamps prove nothing"
	default:
		doubt = "the source may have crashed since the earlier passes, or is on another node or another file system"
	}
	// Stamps that cannot be trusted are still good enough to guide a warm pass.
	if m.final {
		doubt = cmp.Or(m.unreliable, doubt)
		m.report.FullCompare = doubt
	}
	found.doubted = doubt != ""
	return found, err
}

func (r *round) close() {
	r.report.CopiedFiles += r.copiedFiles.Load()
	r.report.CopiedBytes += r.copiedBytes.Load()
	_ = r.flusher.wait()
	r.manifest.close()
	r.dirs.close()
	for i := range r.links {
		r.links[i].close()
	}
	if r.draft != nil {
		r.draft.close()
	}
}

func (r *round) bufferLink(e entry) error {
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
			for _, e := range j {
				if e.Proven {
					r.relinked[path.Dir(e.Path)] = true
				}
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
		switch {
		case e.Proven && !e.Touched && !r.relinked[e.Path]:
			return nil
		case e.Path == lostAndFound && !r.root:
			// The directory belongs to root, like the top directory, so this mover cannot change it.
			r.flusher.note(e.Path, e.Src)
			return nil
		}
		e.NeedsStat = true
		return q.add(job{e})
	})
}

// syncTop gives the target's top directory the source's metadata. Only root can do that.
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
