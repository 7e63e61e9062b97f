package transfer

import (
	"cmp"
	"context"
	"errors"
)

var errNotTheCopy = errors.New("the target is not a copy of the source")

// resumeFinal handles a final pass that finds data with no mark. A final pass removes the mark before it reports success, so
// the data may be the work of one that was stopped just then. It is accepted only if it equals the source in every respect,
// and nothing is written before that is known.
func (m *mover) resumeFinal(ctx context.Context, refusal error) error {
	if _, err := m.dst.lstat(stateDir); !isGone(err) && !isHalfMarked(m.dst) {
		return refusal
	}
	r := &round{mover: m}
	defer r.close()
	for _, stage := range []func(context.Context, *queue) error{r.queueAll, r.queueLinks} {
		if r.runStage(ctx, stage, r.inspect) != nil {
			return cmp.Or(ctx.Err(), refusal)
		}
	}
	m.report.Files, m.report.Bytes = r.files, r.bytes
	m.report.FullCompare = "an earlier final pass had taken the mark off the target"
	if err := m.dst.syncfs(); err != nil {
		return err
	}
	return m.complete(ctx)
}

// queueAll queues every entry, for as long as both volumes have the same ones.
func (r *round) queueAll(ctx context.Context, q *queue) error {
	src, dst := r.list(ctx, r.src), r.list(ctx, r.dst)
	defer src.close()
	defer dst.close()
	// Another mount or a snapshot of the source would equal it too. Unlike those, a real copy has ctimes of its own.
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
			err = r.bufferLink(e)
		} else {
			r.bytes += e.Src.bytes()
			err = q.add(job{e})
		}
		if err != nil {
			return err
		}
	}
}

// inspect verifies a batch, and writes nothing.
func (r *round) inspect(ctx context.Context, batch []job) error {
	for _, j := range batch {
		if _, err := r.verify(ctx, j, checks{written: true}); err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		r.meter.done.Add(j.src().bytes())
	}
	return nil
}
