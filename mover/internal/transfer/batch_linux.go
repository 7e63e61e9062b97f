package transfer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// attempts bounds the copies of an entry that looks unchanged and yet keeps coming out wrong.
const attempts = 5

// process makes the target equal to the source for each job, by the cheapest means that passes verification.
func (r *round) process(ctx context.Context, batch []job) error {
	if err := r.takeUp(batch); err != nil {
		return err
	}
	r.adjust(ctx, batch)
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
	doubtful, err := r.copyAndVerify(ctx, pending, 1)
	// One at a time, so that a real fault is reported before the whole batch has been copied again.
	for i := 0; i < len(doubtful) && err == nil; i++ {
		left := doubtful[i : i+1]
		for n := 2; len(left) > 0 && err == nil; n++ {
			left, err = r.copyAndVerify(ctx, left, n)
		}
	}
	return err
}

// takeUp withdraws the proofs of what may now be changed, and looks at the copies that the scan has not seen as they are.
func (r *round) takeUp(batch []job) (err error) {
	for _, j := range batch {
		for i, e := range j {
			if e.Proven && r.draft != nil {
				if err := r.draft.fill(e.Slot, proof{}); err != nil {
					return err
				}
			}
			if !e.Unseen {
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
func (r *round) copyAndVerify(ctx context.Context, jobs []job, attempt int) (doubtful []job, err error) {
	began := fileClock()
	jobs, said, err := r.replace(ctx, jobs)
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
			doubtful = append(doubtful, j)
		case r.final || isFull(fault):
			return nil, r.explain(j, fault, said)
		case r.excused(j, fault):
			// It has no proof, so a later round takes it up.
			r.flusher.noteAll()
		case attempt == attempts || r.quietSince(j, began):
			return nil, r.explain(j, fault, said)
		default:
			doubtful = append(doubtful, j)
		}
	}
	r.flusher.nudge()
	return doubtful, nil
}

// replace copies the jobs afresh, and returns those that it has not left to a later round. rsync gives up on a whole
// list if entries change type under it, so a warm pass tries again without those that have changed.
func (r *round) replace(ctx context.Context, jobs []job) ([]job, *complaints, error) {
	for failures := 0; len(jobs) > 0; {
		if err := r.clear(jobs); err != nil {
			return nil, nil, err
		}
		said, err := r.copy(ctx, jobs)
		if err == nil || r.final || isFull(err) || ctx.Err() != nil {
			return jobs, said, err
		}
		r.flusher.noteAll()
		before := len(jobs)
		if jobs = slices.DeleteFunc(jobs, r.changed); len(jobs) == before {
			if failures++; failures == attempts {
				return nil, nil, err
			}
		}
	}
	return nil, nil, nil
}

// clear removes old copies. rsync then cannot mistake them for current, and needs no room for a second one.
func (r *round) clear(jobs []job) error {
	unlocked := top
	for _, j := range jobs {
		if j.src().isDir() {
			continue
		}
		for i, e := range j {
			if dir := path.Dir(e.Path); dir != unlocked {
				if err := r.dst.unlock(dir); err != nil {
					return err
				}
				unlocked = dir
			}
			if e.Dst.exists() {
				if err := r.dst.remove(e.Path); err != nil {
					return err
				}
				r.meter.add(copying, 1)
			}
			// Another attempt will find this one's copy.
			j[i].Dst = e.Src
		}
	}
	return nil
}

// excused reports whether a running application can account for the fault.
func (r *round) excused(j job, fault error) bool {
	if errors.Is(fault, errChanged) || errors.Is(fault, errContents) {
		return true
	}
	// Even a file that never rests shows a lack of rights, which is better known before the downtime.
	if errors.Is(fault, fs.ErrPermission) || errors.Is(fault, errOwner) && !r.root {
		now, err := r.src.lstat(j.path())
		return err != nil || compareAccess(now, j.src()) != nil
	}
	return r.changed(j)
}

func (r *round) changed(j job) bool {
	return slices.ContainsFunc(j, func(e entry) bool {
		now, err := r.src.lstat(e.Path)
		return err != nil || now.stamp() != e.Src.stamp()
	})
}

// quietSince rules out a change within one clock tick, and a directory that was renamed away and back.
func (r *round) quietSince(j job, t int64) bool {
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

func (r *round) explain(j job, fault error, said *complaints) error {
	var refused lossError
	if r.weigh(j.path(), j.src(), &refused); refused.counts != nil && !isFull(fault) {
		return &refused
	}
	if r.hasTwin(j.path()) {
		return sameName(j.path())
	}
	note := ""
	if line := said.about(j.path()); line != "" && !errors.Is(fault, fs.ErrPermission) {
		note = " (" + line + ")"
	} else if !r.root && (errors.Is(fault, errOwner) || errors.Is(fault, errMissing) && j.src().isDevice()) {
		note = " (the mover is not root)"
	}
	return fmt.Errorf("cannot copy %s: %w%s", quote(j.path()), fault, note)
}

// accept verifies a job, and enters its proof in the next manifest if the stamps will show any later change.
func (r *round) accept(ctx context.Context, j job, c checks) error {
	src, now := j.src(), fileClock()
	// Another device is a mount or subvolume inside the source, of which nothing is known.
	c.forProof = r.draft != nil && j.path() != top && src.Dev == r.src.top.Dev && src.changedBefore(now-int64(r.settle))
	if c.forProof && r.ledger && src.isDir() {
		// A copy that failed may have left a name out, or one too many.
		strays, absent, err := r.compareNames(j.path())
		c.forProof = err == nil && len(strays)+len(absent) == 0
	}
	if src.isDir() {
		if err := r.checkNames(j.path()); err != nil {
			return err
		}
	}
	c.reload = r.dst.isRemote() && (r.final || r.ledger)
	dst, err := r.verify(ctx, j, c)
	if err != nil {
		return err
	}
	r.flusher.note(j.path(), dst)
	// A ledger does not rest on the copy's ctime, which comes from the server's clock.
	if !c.forProof || !r.ledger && !dst.changedBefore(now) {
		return nil
	}
	for _, e := range j {
		if err := r.draft.fill(e.Slot, proofOf(src, dst)); err != nil {
			return err
		}
	}
	return nil
}
