package transfer

import (
	"context"
	"errors"
	"time"
)

// updateAttributes sets the attributes of the copies that seem to differ in nothing else. A write may hide behind the same
// new ctime, so their contents are still verified.
func (r *round) updateAttributes(ctx context.Context, batch []job) {
	updated := false
	for _, j := range batch {
		src, dst := j.src(), j[0].Dst
		written := src.isFile() && (src.Size != dst.Size || src.Mtime != dst.Mtime)
		if ctx.Err() != nil || written || !j.intact() || r.compareMeta(src, dst) == nil || r.setAttributes(j) != nil {
			continue
		}
		r.meter.add(copying, 1)
		j[0].Dst.Mode, j[0].Dst.UID, j[0].Dst.GID, j[0].Dst.Mtime = src.Mode, src.UID, src.GID, src.Mtime
		updated = true
	}
	if updated && !r.final {
		// A copy gets no proof within the clock tick of its last change.
		awaitTick()
	}
}

// awaitTick waits until a file's next change must get a later ctime than all changes so far.
func awaitTick() {
	for now := time.Now(); fileClock() <= now.UnixNano() && time.Since(now) < maxTick; {
		time.Sleep(time.Millisecond)
	}
}

// setAttributes is copyAttributes for a copy whose digest may be known. The mover's own change does not void that.
func (r *round) setAttributes(j job) error {
	if j[0].Digest == (digest{}) {
		return r.copyAttributes(j)
	}
	before, err := freshStat(r.dst.fd, j.path())
	if err == nil {
		err = r.copyAttributes(j)
	}
	if err != nil || before.stamp() != j[0].Dst.stamp() {
		return err
	}
	after, err := freshStat(r.dst.fd, j.path())
	j[0].Dst.Ctime = after.Ctime
	return err
}

// maxTick outlasts a tick of fileClock.
const maxTick = 20 * time.Millisecond

// reuse reports whether the existing copy is good, as it is or after patching. If it is not, the job is copied afresh.
func (r *round) reuse(ctx context.Context, j job) bool {
	alike, large := r.compareMeta(j.src(), j[0].Dst) == nil, j.src().bytes() >= minPatchSize
	if !j.intact() || !alike && !large || r.flusher.evict(ctx, j) != nil {
		return false
	}
	if alike {
		err := r.accept(ctx, j, checks{known: j[0].Digest})
		if errors.Is(err, errXattr) && r.setAttributes(j) == nil {
			err = r.accept(ctx, j, checks{known: j[0].Digest})
		}
		if err == nil {
			return true
		}
	}
	if !large {
		return false
	}
	written, err := r.patchFile(ctx, j)
	if err == nil {
		err = r.accept(ctx, j, checks{written: true})
	}
	// A file in use would fare no better with a fresh copy.
	if err != nil && (r.final || !errors.Is(err, errChanged) && !errors.Is(err, errContents)) {
		return false
	}
	if err != nil {
		r.flusher.noteAll()
	}
	r.copiedFiles.Add(int64(len(j)))
	r.copiedBytes.Add(written)
	return true
}
