package transfer

import (
	"context"
	"runtime"

	"golang.org/x/sync/errgroup"
)

const (
	// fileCost is the number of bytes that take about as long to copy as an empty file.
	fileCost = 32 << 10
	// batchCost is large enough to hide rsync's start, and small enough to be verified from the page cache.
	batchCost = 64 << 20
	// fewCost is that of a batch which is too small to hide it.
	fewCost = 4 << 20
	// remoteBatchCost spreads small files over the streams.
	remoteBatchCost = 8 << 20
)

// workers returns how many batches run at once. That is more than a small machine has cores, because each batch also waits
// for its disks.
func workers() int { return min(runtime.GOMAXPROCS(0)+2, 6) }

// job is the unit of copying: one source inode, with all its names.
type job []entry

func (j job) path() string { return j[0].Path }
func (j job) src() meta    { return j[0].Src }

func costOf(jobs ...job) (cost int64) {
	for _, j := range jobs {
		cost += j.src().stored() + int64(len(j))*fileCost
	}
	return cost
}

// intact reports whether the target has one inode under exactly these names.
func (j job) intact() bool {
	for _, e := range j {
		if !e.Dst.exists() || e.Dst.Ino != j[0].Dst.Ino || !e.Dst.isDir() && e.Dst.Nlink != uint64(len(j)) {
			return false
		}
	}
	return true
}

func (j job) proven() bool {
	for _, e := range j {
		if !e.Proven {
			return false
		}
	}
	return j.intact()
}

// queue gathers jobs into batches and runs several at once, so that one is verified while another is copied.
type queue struct {
	round *round
	start func([]job)
	batch []job
	// full is the cost at which a batch starts.
	cost, full int64
	// halted returns an error once a batch has failed.
	halted func() error
}

// runStage runs one stage, and waits for all that it queued.
func (r *round) runStage(ctx context.Context, stage func(context.Context, *queue) error, work func(context.Context, []job) error) error {
	group, ctx := errgroup.WithContext(ctx)
	width, full := workers(), int64(batchCost)
	if r.src.isRemote() || r.dst.isRemote() {
		width, full = streams, remoteBatchCost
	}
	group.SetLimit(width + 1)
	q := &queue{round: r, full: full, halted: ctx.Err, start: func(batch []job) {
		group.Go(func() error { return work(ctx, batch) })
	}}
	group.Go(func() error {
		if err := stage(ctx, q); err != nil {
			return err
		}
		return q.flush()
	})
	return group.Wait()
}

func (q *queue) add(j job) error {
	q.round.meter.queued.Add(j.src().bytes())
	q.batch = append(q.batch, j)
	q.cost += costOf(j)
	if q.cost < q.full {
		return nil
	}
	return q.flush()
}

func (q *queue) flush() error {
	if draft := q.round.draft; draft != nil {
		if err := draft.flush(); err != nil {
			return err
		}
	}
	if len(q.batch) > 0 {
		q.start(q.batch)
	}
	q.batch, q.cost = nil, 0
	return q.halted()
}
