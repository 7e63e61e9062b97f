package transfer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// attempts is how often an entry is copied that looks unchanged and yet keeps failing verification.
const attempts = 5

// process makes the target equal to the source for each job, by the cheapest means that passes verification.
func (r *round) process(ctx context.Context, batch []job) error {
	if err := r.prepareBatch(batch); err != nil {
		return err
	}
	r.updateAttributes(ctx, batch)
	var pending []job
	for _, j := range batch {
		if err := ctx.Err(); err != nil {
			return err
		}
		if r.reuse(ctx, j) {
			r.meter.done.Add(j.src().bytes())
			continue
		}
		pending = append(pending, j)
		if !j.src().isDir() {
			r.copiedFiles.Add(int64(len(j)))
			r.copiedBytes.Add(j.src().stored())
		}
	}
	retries, err := r.copyAndVerify(ctx, pending, 1)
	// The retries run one at a time, so that a real fault is reported before the whole batch has been copied again.
	for i := 0; i < len(retries) && err == nil; i++ {
		left := retries[i : i+1]
		for n := 2; len(left) > 0 && err == nil; n++ {
			left, err = r.copyAndVerify(ctx, left, n)
		}
	}
	return err
}

// prepareBatch withdraws the proofs of the entries that may now be changed, and reads the metadata that the scan has left
// out.
func (r *round) prepareBatch(batch []job) (err error) {
	for _, j := range batch {
		for i, e := range j {
			if e.Proven && e.Slot != 0 {
				if err := r.draft.fill(e.Slot, recordOf(e.Src)); err != nil {
					return err
				}
			}
			if !e.NeedsStat {
				continue
			}
			if j[i].Dst, err = r.dst.lstat(e.Path); err != nil && (e.Src.isDir() || !isGone(err)) {
				return r.dst.failed("read", e.Path, err)
			}
			r.meter.add(scanning, 1)
		}
	}
	return nil
}

// copyAndVerify returns the jobs that came out wrong for a reason that may pass.
func (r *round) copyAndVerify(ctx context.Context, jobs []job, attempt int) (retries []job, err error) {
	began := fileClock()
	jobs, copyErrs, err := r.replace(ctx, jobs)
	if err != nil {
		return nil, err
	}
	for _, j := range jobs {
		fault := r.accept(ctx, j, checks{written: true})
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		switch {
		case fault == nil:
		case attempt == 1 && j.src().isDir() && j.src().Mode&unix.S_ISVTX != 0:
			// rsync empties the group's entry in an ACL while it turns the sticky bit on. Its next run gets it right.
			retries = append(retries, j)
		case r.final || isFull(fault):
			return nil, r.explain(j, fault, copyErrs)
		case r.isDueToWriter(j, fault):
			// The entry gets no proof, so a later round copies it again.
			r.flusher.noteAll()
		case attempt == attempts || len(jobs) == 1 && r.unchangedSince(j, began):
			// In a batch, another job's change can spoil this copy: rsync links two names that have come to share an inode.
			return nil, r.explain(j, fault, copyErrs)
		default:
			retries = append(retries, j)
		}
	}
	r.flusher.flushEarly()
	return retries, nil
}

// replace copies the jobs afresh, and returns those that it has not left to a later round. rsync gives up on a whole
// list if entries change type under it, so a warm pass tries again without those that have changed.
func (r *round) replace(ctx context.Context, jobs []job) ([]job, *copyErrors, error) {
	for failures, ownFiles := 0, false; len(jobs) > 0; {
		// A copy whose check was cut short may be nearly right, and the next mover can go on with it.
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		if err := r.clear(jobs); err != nil {
			return nil, nil, err
		}
		copyErrs, err := r.copy(ctx, jobs, ownFiles)
		if errors.Is(err, errBlocked) && !ownFiles {
			// The disk may only be slow, so no job is left out. The mover's own copy does not wait for a FIFO.
			ownFiles = true
			continue
		}
		if err == nil || r.final || isFull(err) || ctx.Err() != nil {
			return jobs, copyErrs, err
		}
		r.flusher.noteAll()
		before := len(jobs)
		jobs = slices.DeleteFunc(jobs, r.changed)
		if len(jobs) == before {
			failures++
		}
		if failures == attempts {
			return nil, nil, err
		}
	}
	return nil, nil, nil
}

// clear removes the old copies, so that rsync cannot mistake them for current ones and needs no room for two.
func (r *round) clear(jobs []job) error {
	writable := top
	for _, j := range jobs {
		if j.src().isDir() {
			continue
		}
		for i, e := range j {
			if dir := path.Dir(e.Path); dir != writable {
				if err := r.dst.makeWritable(dir); err != nil {
					return err
				}
				writable = dir
			}
			if e.Dst.exists() {
				if err := r.dst.remove(e.Path); err != nil {
					return err
				}
				r.meter.add(copying, 1)
			}
			// The next attempt has to remove the copy that this attempt makes.
			j[i].Dst = e.Src
		}
	}
	return nil
}

// isDueToWriter reports whether a running application can account for the fault.
func (r *round) isDueToWriter(j job, fault error) bool {
	if errors.Is(fault, errChanged) || errors.Is(fault, errContents) {
		return true
	}
	// A lack of rights is a real fault even if the file keeps changing, and is better found before the stop.
	if errors.Is(fault, fs.ErrPermission) || errors.Is(fault, errOwner) && !r.root {
		now, err := r.src.lstat(j.path())
		return err != nil || compareAccess(now, j.src()) != nil
	}
	return r.changed(j)
}

// unchangedSince reports whether the job's entries and their parents have not changed since t. That rules out a change
// within one clock tick, and a directory that was renamed away and back.
func (r *round) unchangedSince(j job, t int64) bool {
	for _, e := range j {
		for p := e.Path; ; p = path.Dir(p) {
			if now, err := r.src.lstat(p); err != nil || !now.changedBefore(t) {
				return false
			}
			if path.Dir(p) == top {
				break
			}
		}
	}
	return true
}

func (r *round) explain(j job, fault error, copyErrs *copyErrors) error {
	var refused lossError
	r.collectLosses(j.path(), j.src(), &refused)
	if refused.counts != nil && !isFull(fault) {
		return &refused
	}
	if r.collidesByCase(j.path()) {
		return nameCollision(j.path())
	}
	note := ""
	if line := copyErrs.about(j.path()); line != "" && !errors.Is(fault, fs.ErrPermission) {
		note = " (" + line + ")"
	} else if !r.root && (errors.Is(fault, errOwner) || errors.Is(fault, errMissing) && j.src().isDevice()) {
		note = " (the mover is not root)"
	}
	return fmt.Errorf("cannot copy %s: %w%s", quote(j.path()), fault, note)
}

// accept verifies a job, and enters its record in the draft. That is a proof if the stamps will show any later change.
func (r *round) accept(ctx context.Context, j job, c checks) error {
	src, now := j.src(), fileClock()
	// A proof may have to wait for the source's disk, which a short final pass is spared.
	recorded := j[0].Slot != 0 && (!r.final || time.Since(r.began) >= r.checkpointPause)
	c.forProof = recorded && r.isSettled(src, now)
	c.forDigest = recorded && !r.final && r.keepsDigests
	if c.forProof && (r.remoteManifest || r.seal != nil) && src.isDir() {
		// A copy that failed may have left a name out, or one too many.
		extra, absent, err := r.compareNames(j.path())
		c.forProof = err == nil && len(extra)+len(absent) == 0
	}
	if src.isDir() {
		if err := r.checkNames(j.path()); err != nil {
			return err
		}
	}
	c.reload = r.dst.isRemote()
	dst, err := r.verify(ctx, j, c)
	if err != nil {
		return err
	}
	r.flusher.note(j.path(), dst.meta)
	// A remote manifest does not rely on the copy's ctime, which comes from the server's clock.
	if !recorded || !r.remoteManifest && !dst.changedBefore(now) {
		return nil
	}
	for _, e := range j {
		next := recordOf(e.Src)
		next.dst, next.digest = dst.stamp(), dst.digest
		if c.forProof {
			next.src = src.stamp()
		}
		if e.Slot == 0 {
			continue
		}
		if err := r.draft.fill(e.Slot, next); err != nil {
			return err
		}
	}
	return nil
}
