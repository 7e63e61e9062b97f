package transfer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// defaultSettle is how long a source entry must have been left alone before its stamp stands for its contents.
// It outlasts coarse timestamps, and a direct write that set the ctime but has not yet delivered its data.
const defaultSettle = 2 * time.Second

// mover holds what all rounds of a pass share.
type mover struct {
	src, dst *volume
	meter    *meter
	rsync    string
	root     bool
	final    bool
	settle   time.Duration
	// distrust says why stamps prove nothing on these volumes, if they do not.
	distrust string
	// ledger is set if the manifest is a ledger, which spares the final pass a walk of the target.
	ledger bool
	// limits are the target's, and accepted is what the user will do without.
	limits   limits
	accepted []protocol.Loss
	report   protocol.Report
}

func move(ctx context.Context, opts Options, meter *meter) (protocol.Report, error) {
	if opts.Block {
		return moveDevice(ctx, opts, meter)
	}
	m := &mover{meter: meter, root: os.Geteuid() == 0, final: opts.Pass == protocol.Final, settle: defaultSettle, accepted: opts.Accept}
	if opts.settle > 0 {
		m.settle = opts.settle
	}
	err := m.run(ctx, opts)
	if isFull(err) {
		err = fmt.Errorf("the target volume is full or too small: %w", err)
	}
	if refused, ok := errors.AsType[*lossError](err); ok {
		m.report.Unaccepted = refused.losses()
	}
	return m.report, err
}

func (m *mover) run(ctx context.Context, opts Options) (err error) {
	if m.rsync, err = exec.LookPath("rsync"); err != nil {
		return fmt.Errorf("the mover needs rsync: %w", err)
	}
	if m.dst, err = openVolume("target", opts.Target); err != nil {
		return err
	}
	defer m.dst.close()
	if opts.Pass == protocol.Prepare {
		if err := claim(m.dst, opts.ID); err != nil {
			return err
		}
		return m.probe()
	}
	if m.src, err = openVolume("source", opts.Source); err != nil {
		return err
	}
	defer m.src.close()
	if m.src.overlaps(m.dst) {
		return foreignTarget{errors.New("the source and the target are the same directory, or one holds the other")}
	}
	m.distrust = m.src.distrust()
	if m.ledger = m.distrust == "" && m.dst.isRemote(); m.distrust == "" && !m.ledger {
		m.distrust = m.dst.distrust()
	}
	if err := claim(m.dst, opts.ID); m.final && errors.Is(err, errNotEmpty) {
		return m.finishAgain(ctx, err)
	} else if err != nil {
		return err
	}
	if err := m.probe(); err != nil {
		return err
	}
	// A warm pass reports it too, so that the longer downtime can be announced.
	m.report.FullCompare = m.distrust
	// In the stop, only a likely loss or a likely lack of room is worth a walk before the copy.
	if !wasCopiedTo(m.dst) && (!m.final || len(m.limits.Lacks) > 0 || m.src.used() > m.dst.capacity()) {
		if err := m.survey(ctx); err != nil {
			return err
		}
	}
	if m.final {
		return m.finish(ctx)
	}
	return m.warm(ctx)
}

func (m *mover) probe() (err error) {
	m.limits, err = limitsOf(m.dst)
	m.report.Lacks = slices.DeleteFunc(protocol.Losses(), func(loss protocol.Loss) bool { return !m.waives(loss) })
	// A server that squashes root gives it none of root's rights.
	m.root = m.root && !m.limits.lacks(protocol.LoseOwners)
	m.dst.privileged = m.root
	return err
}

// warm repeats rounds for as long as each copies clearly less than the one before.
func (m *mover) warm(ctx context.Context) error {
	for last := int64(-1); ; {
		r, err := m.syncMakingRoom(ctx)
		if err != nil {
			return err
		}
		cost := r.copiedBytes.Load() + r.copiedFiles.Load()*fileCost
		if cost == 0 || last >= 0 && cost > last/4*3 {
			return nil
		}
		last = cost
	}
}

// finish makes the last round, and leaves the target as the application will see it.
func (m *mover) finish(ctx context.Context) error {
	if _, err := m.syncMakingRoom(ctx); err != nil {
		return err
	}
	return m.handOver(ctx)
}

// handOver takes the mark off a whole copy. It is not cancelled, since the next pass would have to read everything.
func (m *mover) handOver(ctx context.Context) error {
	if err := release(m.dst); err != nil {
		return err
	}
	r := &round{mover: m, flusher: flusher{dst: m.dst, meter: m.meter}}
	defer r.close()
	if err := r.syncTop(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	return m.dst.fsync(top)
}

// syncMakingRoom gives a full target a second chance: after a rename, the new name may be copied before the old is removed.
func (m *mover) syncMakingRoom(ctx context.Context) (*round, error) {
	r, err := m.sync(ctx)
	if !isFull(err) {
		return r, err
	}
	if freed, pruneErr := m.prune(ctx); pruneErr != nil || !freed {
		return r, err
	}
	return m.sync(ctx)
}
