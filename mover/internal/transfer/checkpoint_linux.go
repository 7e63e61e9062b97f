package transfer

import (
	"context"
	"time"

	"golang.org/x/sys/unix"
)

// defaultCheckpointPause is the least time between two checkpoints. A final pass that ends sooner pays nothing for them.
const defaultCheckpointPause = time.Second

// startCheckpoints has a long final round store what it has verified, again and again, because the controller may end the
// mover at any moment. The function that it returns ends that, and waits.
//
// Checkpoints only save time, so a failure just ends them, unless it is the disk's.
func (r *round) startCheckpoints(ctx context.Context) (stop func()) {
	if !r.final || r.draft == nil {
		return func() {}
	}
	// The kernel reports a failed write once to each descriptor, and both this and the flusher must hear of it.
	fd, err := openAt(r.dst.fd, top, unix.O_DIRECTORY)
	if err != nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer closeFD(fd)
		var err error
		for stored, took := int64(0), time.Duration(0); err == nil; err = ctx.Err() {
			// A large manifest is rewritten less often.
			wait(ctx, nil, max(r.checkpointPause, 10*took))
			if filled := r.draft.filled.Load(); filled > stored {
				// Even one that fails takes room for a moment.
				stored, r.checkpointed = filled, true
				if took, err = r.checkpoint(ctx, fd); err != nil {
					return
				}
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// checkpoint stores the manifest with the draft's records merged in. It returns how long the merge took.
func (r *round) checkpoint(ctx context.Context, fd int) (took time.Duration, err error) {
	began := time.Now()
	merged, err := draftManifest(r.origin)
	if err != nil {
		return 0, err
	}
	defer merged.close()
	old, fresh := r.manifest.read(), manifest{file: r.draft.file}.readPart(int64(headerSize), r.draft.flushed.Load(), "")
	for hasOld, hasFresh := old.next(), fresh.next(); (hasOld || hasFresh) && ctx.Err() == nil; {
		order := comparePaths(old.path, string(fresh.path))
		takeOld, takeFresh := hasOld && (!hasFresh || order <= 0), hasFresh && (!hasOld || order >= 0)
		if takeOld && (!takeFresh || fresh.dst == stamp{}) {
			merged.add(string(old.path), r.lasting(old.record))
		} else {
			merged.add(string(fresh.path), fresh.record)
		}
		if takeOld {
			hasOld = old.next()
		}
		if takeFresh {
			hasFresh = fresh.next()
		}
	}
	took = time.Since(began)
	if err := ctx.Err(); err != nil {
		return took, err
	}
	// Each merged record's copy was written before this.
	if err := r.flusher.check(r.dst.failed("flush", top, unix.Syncfs(fd))); err != nil {
		return took, err
	}
	return took, merged.commit(r.dst)
}

// lasting drops the digest of a copy that this round has renamed. The round may have patched it within the same clock tick,
// and its stamp would not show that.
func (r *round) lasting(known record) record {
	if !(meta{Ctime: known.dst.ctime}).changedBefore(r.began.Add(-maxTick).UnixNano()) {
		known.digest = digest{}
	}
	return known
}
