package transfer

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// fewEntries is how many entries are flushed one by one. A small round then need not wait for syncfs, which also flushes
// other users' data.
const fewEntries = 256

// flusher gets all that a round has verified onto the target's disk.
type flusher struct {
	dst   *volume
	meter *meter

	mu sync.Mutex
	// few lists the entries to flush one by one. Once whole is set, the whole file system is flushed instead.
	few   []string
	whole bool
	// large lists the files that are written back in parts, so that a slow disk still shows progress.
	large []listed
	// background runs at most one syncfs, while the next batches are copied.
	background errgroup.Group
	busy       bool
	// abort ends the round, once a flush has failed.
	abort  context.CancelCauseFunc
	failed atomic.Bool
	// doubtsCache is set if an earlier round has not flushed its writes. The disk may have lost some that the cache still shows.
	doubtsCache bool
}

// guard returns a context that a failed flush ends.
func (f *flusher) guard(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, f.abort = context.WithCancelCause(ctx)
	return ctx, f.abort
}

// begin marks the target until finish has succeeded. The kernel reports a lost write only to those who ask first, and they may
// be ended before they can tell anybody.
func (f *flusher) begin() error {
	// Every copy on the network is read from its server anyway.
	if f.dst.isRemote() {
		return nil
	}
	err := unix.Mknodat(f.dst.fd, unflushedFile, unix.S_IFREG|0o600, 0)
	if f.doubtsCache = err == unix.EEXIST; f.doubtsCache {
		return nil
	}
	return f.dst.failed("write to", top, err)
}

// evict has the next reads of a job's copy come from the disk, if the cache is in doubt. A copy with a digest was flushed before
// that was recorded.
func (f *flusher) evict(ctx context.Context, j job) error {
	if !f.doubtsCache || j[0].Dst.bytes() == 0 || j[0].Digest != (digest{}) {
		return nil
	}
	dst, err := openInode(f.dst, j.path(), j[0].Dst, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer dst.close()
	if err := dst.writeBack(ctx, func() { f.meter.add(copying, 1) }); err != nil {
		return err
	}
	return unix.Fadvise(dst.fd, 0, 0, unix.FADV_DONTNEED)
}

// check notes the result of a flush, and returns it.
func (f *flusher) check(err error) error {
	if err != nil {
		f.failed.Store(true)
		f.abort(err)
	}
	return err
}

func (f *flusher) note(path string, m meta) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m.stored() > 4*spanSize {
		f.large = append(f.large, listed{path, m})
	}
	// Other types cannot be opened for fsync.
	if len(f.few) == fewEntries || !m.isFile() && !m.isDir() {
		f.whole = true
	} else {
		f.few = append(f.few, path)
	}
}

// noteAll has the whole file system flushed, because an unverified copy may be of any type. That leaves less for the final
// pass.
func (f *flusher) noteAll() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.whole = true
}

// flushEarly starts writing early, if the whole file system will have to be flushed anyway.
func (f *flusher) flushEarly() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.whole || f.busy {
		return
	}
	f.busy = true
	f.background.Go(func() error {
		err := f.check(f.dst.syncfs())
		f.mu.Lock()
		defer f.mu.Unlock()
		f.busy = false
		return err
	})
}

// wait returns a background failure, which the kernel reports only once.
func (f *flusher) wait() error { return f.background.Wait() }

// finish flushes all that was noted, and takes back the mark that begin has made.
func (f *flusher) finish(ctx context.Context) error {
	if err := f.flushNoted(ctx); err != nil || f.dst.isRemote() {
		return err
	}
	return f.dst.remove(unflushedFile)
}

func (f *flusher) flushNoted(ctx context.Context) error {
	for _, file := range f.large {
		if err := f.writeBackLarge(ctx, file); err != nil {
			return f.dst.failed("flush", file.path, err)
		}
	}
	if err := f.wait(); err != nil {
		return err
	}
	if f.whole {
		return f.dst.syncfs()
	}
	// Concurrent calls share a journal commit.
	var group errgroup.Group
	group.SetLimit(16)
	for _, path := range f.few {
		group.Go(func() error {
			defer f.meter.add(copying, 1)
			return f.dst.fsync(path)
		})
	}
	return group.Wait()
}

func (f *flusher) writeBackLarge(ctx context.Context, file listed) error {
	fd, err := openAt(f.dst.fd, file.path, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	return inode{meta: file.meta, fd: fd}.writeBack(ctx, func() { f.meter.add(copying, 1) })
}
