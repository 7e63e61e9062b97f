package transfer

import (
	"cmp"
	"context"
	"errors"
)

var errNotTheCopy = errors.New("the target is not a copy of the source")

// finishAgain is for a final pass that meets data with no mark. The mark has to go before a final pass can say that it
// has succeeded, so the data may be the work of one that was stopped just then. It is taken for that if it equals the
// source in every respect, and until then nothing is written.
func (m *mover) finishAgain(ctx context.Context, refusal error) error {
	if _, err := m.dst.lstat(stateDir); !isGone(err) && !isHalfMarked(m.dst) {
		return refusal
	}
	r := &round{mover: m}
	defer r.close()
	for _, stage := range []func(context.Context, *queue) error{r.queueAll, r.queueLinks} {
		if r.drive(ctx, stage, r.inspect) != nil {
			return cmp.Or(ctx.Err(), refusal)
		}
	}
	m.report.Files, m.report.Bytes = r.files, r.bytes
	m.report.FullCompare = "an earlier final pass had taken the mark off the target"
	if err := m.dst.syncfs(); err != nil {
		return err
	}
	return m.handOver(ctx)
}

// queueAll queues every entry, for as long as both volumes have the same ones.
func (r *round) queueAll(ctx context.Context, q *queue) error {
	src, dst := r.list(ctx, r.src), r.list(ctx, r.dst)
	defer src.close()
	defer dst.close()
	// Another mount of the source, or a snapshot of it, equals it too. But only those have its ctimes.
	copied := false
	for {
		e, more, err := nextPair(src, dst)
		switch {
		case err != nil:
			return err
		case !more && copied:
			return nil
		case !more, e.Src.kind() != e.Dst.kind():
			return errNotTheCopy
		case e.Path == lostAndFound && e.Src.isDir() && !r.root:
			continue
		}
		copied = copied || e.Src.Ctime != e.Dst.Ctime
		if !e.Src.isDir() {
			r.files++
		}
		if !e.Src.isDir() && e.Src.Nlink > 1 {
			err = r.spoolLink(e)
		} else {
			r.bytes += e.Src.bytes()
			err = q.add(job{e})
		}
		if err != nil {
			return err
		}
	}
}

// inspect only reads.
func (r *round) inspect(ctx context.Context, batch []job) error {
	for _, j := range batch {
		if _, err := r.verify(ctx, j, checks{written: true}); err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		r.meter.done.Add(j.src().bytes())
	}
	return nil
}
