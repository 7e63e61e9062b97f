package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// defaultMinAge is how long a source entry must have been unchanged before it can get a proof. That outlasts coarse
// timestamps, and a direct write or a page fault that has set the ctime but not yet delivered its data. No call can wait for those.
const defaultMinAge = 2 * time.Second

// mover holds what all rounds of a pass share.
type mover struct {
	src, dst *volume
	meter    *meter
	rsync    string
	root     bool
	final    bool
	minAge   time.Duration
	// patience is how long rsync may be silent over a source that changes.
	patience time.Duration
	// checkpointPause is zero if the final pass makes no checkpoints.
	checkpointPause time.Duration
	// origin is the file system that the source's stamps stand for. flushed is set for a clone, and is its witness's time.
	origin  origin
	flushed int64
	// seal is set in a Standby mover. sealed says that it was intact when the final pass began.
	seal   *seal
	sealed bool
	// keepsDigests is set if a later round can tell that a copy is untouched.
	keepsDigests bool
	// unreliable says why stamps prove nothing on these volumes. It is empty if they are reliable.
	unreliable string
	// remoteManifest is set if the target gets a remote manifest, which spares the final pass a walk of the target.
	remoteManifest bool
	// limits says what the target cannot keep, and accepted says what the user will do without.
	limits   limits
	accepted []protocol.Loss
	report   protocol.Report
}

func move(ctx context.Context, opts Options, meter *meter) (protocol.Report, error) {
	if opts.Pass == protocol.Inspect {
		return protocol.Report{}, inspect(ctx, opts.Source)
	}
	if opts.Pass == protocol.Flush {
		return flushSource(opts)
	}
	if opts.Block {
		return moveDevice(ctx, opts, meter)
	}
	m := &mover{
		meter: meter, root: os.Geteuid() == 0, final: opts.Pass == protocol.Final, accepted: opts.Accept, seal: opts.seal,
		minAge: cmp.Or(opts.minAge, defaultMinAge), checkpointPause: cmp.Or(opts.checkpointPause, defaultCheckpointPause),
		patience: cmp.Or(opts.patience, opts.StallTimeout/10),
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
	m.sealed = m.seal.open(m.dst)
	if opts.Pass == protocol.Prepare {
		if err := claimTarget(m.dst, opts.ID, opts.Reclaim); err != nil {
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
	m.judgeStamps(opts)
	if err := claimTarget(m.dst, opts.ID, opts.Reclaim); m.final && errors.Is(err, errNotEmpty) {
		return m.resumeFinal(ctx, err)
	} else if err != nil {
		return err
	}
	if err := m.probe(); err != nil {
		return err
	}
	// A warm pass reports this too, so that the longer stop can be announced.
	m.report.FullCompare = m.unreliable
	// The application is down during a final pass, so that pass walks the source first only if a loss or a lack of room is
	// likely.
	if !wasCopiedTo(m.dst) && (!m.final || len(m.limits.Lacks) > 0 || m.src.used() > m.dst.capacity()) {
		if err := m.measureSource(ctx); err != nil {
			return err
		}
	}
	if m.final {
		return m.finish(ctx)
	}
	if err := m.warm(ctx); err != nil {
		return err
	}
	m.seal.set(ctx, m)
	return nil
}

// judgeStamps finds out what the volumes' stamps can prove.
func (m *mover) judgeStamps(opts Options) {
	m.remoteManifest = m.dst.isRemote()
	m.keepsDigests = m.remoteManifest || m.dst.whyUnreliable() == ""
	m.unreliable = m.src.whyUnreliable()
	if !m.keepsDigests {
		m.unreliable = cmp.Or(m.unreliable, m.dst.whyUnreliable())
	}
	// The final pass's mount is made after the application's last write.
	if !m.final && !opts.Clone {
		m.unreliable = cmp.Or(m.unreliable, whyStale(m.src), whyUnreplayed(m.src))
	}
	switch {
	case m.unreliable != "":
	case !opts.Clone:
		m.origin = m.src.origin(opts.Epoch).during(readNodeClock())
	default:
		var w witness
		if w, m.unreliable = checkWitness(opts.Witness, m.src); m.unreliable == "" {
			// The last pass runs on this node, which need not be that of the flush.
			m.origin, m.flushed = w.origin.during(readNodeClock()), w.flushed
		}
	}
}

// isSettled reports whether a source entry is old enough for a proof. A clone's entries have not aged since the flush.
func (m *mover) isSettled(src meta, now int64) bool {
	// An entry on another device is in a mount or subvolume inside the source, whose stamps may be unreliable.
	return src.Dev == m.src.top.Dev && src.changedBefore(cmp.Or(m.flushed, now)-int64(m.minAge))
}

func (m *mover) probe() (err error) {
	m.limits, err = limitsOf(m.dst)
	m.report.Lacks = slices.DeleteFunc(protocol.Losses(), func(loss protocol.Loss) bool { return !m.mayLose(loss) })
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
		if r.manifest.exists() {
			m.report.RoundTime = time.Since(r.began)
		}
		cost := r.copiedBytes.Load() + r.copiedFiles.Load()*fileCost
		// A round that has had to read everything says nothing about the next one's time.
		reproved := last < 0 && r.manifest.exists() && r.manifest.doubted && m.unreliable == ""
		if cost == 0 && !reproved || last >= 0 && cost > last/4*3 {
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
	return m.complete(ctx)
}

// complete takes the mark off a finished copy. It ignores cancellation, because the next pass would have to read everything.
func (m *mover) complete(ctx context.Context) error {
	if err := unmark(m.dst); err != nil {
		return err
	}
	r := &round{mover: m, flusher: flusher{dst: m.dst, meter: m.meter}}
	defer r.close()
	if err := r.syncTop(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	return m.dst.fsync(top)
}

// syncMakingRoom makes a round. If the target fills up, it removes what is outdated and tries once more, because a renamed
// file may be copied before its old copy is removed.
func (m *mover) syncMakingRoom(ctx context.Context) (*round, error) {
	r, err := m.sync(ctx)
	// If a local disk runs full under its file system, removing files makes no room.
	if !isFull(err) || r.flusher.failed.Load() && !m.remoteManifest {
		return r, err
	}
	// The room that a checkpoint takes may be just what is missing.
	m.checkpointPause = 0
	dropped := r.checkpointed && m.dst.remove(manifestFile) == nil
	if freed, pruneErr := m.prune(ctx); pruneErr != nil || !freed && !dropped {
		return r, err
	}
	return m.sync(ctx)
}
