package transfer

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// comparePaths gives the walk order: names by their bytes, and a directory's contents straight after it.
func comparePaths[P string | []byte](a P, b string) int {
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return cmp.Compare(a[i], b[i])
		}
	}
	return cmp.Compare(len(a), len(b))
}

func isInside[P string | []byte](path P, dir string) bool {
	return len(path) > len(dir) && path[len(dir)] == '/' && string(path[:len(dir)]) == dir
}

// join is path.Join for paths that are clean.
func join(dir, name string) string {
	if dir == top {
		return name
	}
	return dir + "/" + name
}

type listed struct {
	path string
	meta meta
}

// listing streams a volume's entries in walk order. One goroutine reads the directories a little ahead, and others stat
// their entries, a chunk each.
type listing struct {
	chunks chan *chunk
	ready  []listed
	stop   context.CancelFunc
	// failure is set before chunks is closed.
	failure error
}

// chunk is a run of entries. Only its own goroutine may touch it until done is closed.
type chunk struct {
	// An entry's path is only its name until its metadata has been read.
	entries []listed
	runs    []dirRun
	err     error
	done    chan struct{}
}

// dirRun says that a chunk's entries up to end are in one directory.
type dirRun struct {
	dir *walkedDir
	end int
}

// walkedDir is a directory that stays open for as long as the walk or a chunk needs it.
type walkedDir struct {
	path  string
	fd    int
	users atomic.Int32
}

func (d *walkedDir) release() {
	if d.users.Add(-1) == 0 {
		closeFD(d.fd)
	}
}

func emptyListing() *listing {
	l := &listing{chunks: make(chan *chunk), stop: func() {}}
	close(l.chunks)
	return l
}

func (m *mover) list(ctx context.Context, v *volume) *listing { return m.listUnder(ctx, v, top) }

func (m *mover) listUnder(ctx context.Context, v *volume, dir string) *listing {
	ctx, stop := context.WithCancel(ctx)
	l := &listing{chunks: make(chan *chunk, 8), stop: stop}
	w := &walker{mover: m, volume: v, out: l.chunks, buf: make([]byte, direntBuffer), knowsKinds: v.whyUnreliable() == ""}
	go func() {
		defer close(l.chunks)
		l.failure = w.walk(ctx, v.fd, dir, dir)
		w.send()
	}()
	return l
}

// peek returns the next entry, or nil at the end.
func (l *listing) peek() (*listed, error) {
	for len(l.ready) == 0 {
		c, open := <-l.chunks
		if !open {
			return nil, l.failure
		}
		if <-c.done; c.err != nil {
			return nil, c.err
		}
		l.ready = c.entries
	}
	return &l.ready[0], nil
}

// take returns all entries that are ready, and none only at the end.
func (l *listing) take() ([]listed, error) {
	_, err := l.peek()
	ready := l.ready
	l.ready = nil
	return ready, err
}

func (l *listing) skip() { l.ready = l.ready[1:] }

func (l *listing) close() {
	l.stop()
	for c := range l.chunks {
		<-c.done
	}
}

const (
	chunkEntries = 512
	// chunkRuns bounds the number of open directories.
	chunkRuns = 24
	// maxPath leaves room for the mount point within the kernel's 4,095 bytes, since rsync puts it in front.
	maxPath = 4000
)

type walker struct {
	mover  *mover
	volume *volume
	// knowsKinds is set if a directory can be trusted to say which of its entries are no directories.
	knowsKinds bool
	out        chan<- *chunk
	chunk      *chunk
	buf        []byte
	// spare is the room of a directory that the walk has left.
	spare []dirent
}

func (w *walker) walk(ctx context.Context, parent int, name, path string) error {
	fd, err := openAt(parent, name, unix.O_DIRECTORY)
	if err != nil {
		return w.failed(path, err)
	}
	dir := &walkedDir{path: path, fd: fd}
	dir.users.Add(1)
	defer dir.release()
	all, err := sortedDirents(w.spare[:0], fd, w.buf, w.mover.meter)
	if w.spare = nil; err != nil {
		return w.failed(path, err)
	}
	for _, e := range all {
		if err := w.visit(ctx, dir, e); err != nil {
			return err
		}
	}
	w.spare = all
	return ctx.Err()
}

func (w *walker) visit(ctx context.Context, dir *walkedDir, e dirent) error {
	switch {
	case dir.path != top:
	case e.name == stateDir && w.volume == w.mover.src:
		return fmt.Errorf("the source holds %s, a name that the mover needs for itself: rename or remove it", quote(e.name))
	case w.volume.ignores(e.name):
		return nil
	}
	if w.knowsKinds && !mayBeDir(e.kind) {
		return w.add(ctx, dir, listed{path: e.name})
	}
	l, err := w.stat(dir, e.name)
	if !l.meta.exists() {
		return err
	}
	if err := w.add(ctx, dir, l); err != nil || !l.meta.isDir() {
		return err
	}
	return w.walk(ctx, dir.fd, e.name, l.path)
}

// stat returns no entry if it fails, or if the entry is left out.
func (w *walker) stat(dir *walkedDir, name string) (listed, error) {
	path := join(dir.path, name)
	m, err := lstatAt(dir.fd, name)
	if err != nil {
		return listed{}, w.failed(path, err)
	}
	if err := w.checkLength(path); err != nil {
		return listed{}, err
	}
	if w.volume == w.mover.src {
		if w.mover.mayLose(lossOfKind(m)) {
			return listed{}, nil
		}
		if w.mover.mayLose(protocol.LoseHardLinks) && !m.isDir() {
			m.Nlink = 1
		}
	}
	if !w.knowsKinds {
		// Each of these may be a slow round trip.
		w.mover.meter.work.Add(1)
	}
	return listed{path, m}, nil
}

func (w *walker) add(ctx context.Context, dir *walkedDir, l listed) error {
	if w.chunk == nil {
		w.chunk = &chunk{entries: make([]listed, 0, chunkEntries), done: make(chan struct{})}
	}
	c := w.chunk
	if len(c.runs) == 0 || c.runs[len(c.runs)-1].dir != dir {
		dir.users.Add(1)
		c.runs = append(c.runs, dirRun{dir: dir})
	}
	c.entries = append(c.entries, l)
	c.runs[len(c.runs)-1].end = len(c.entries)
	if len(c.entries) < chunkEntries && len(c.runs) < chunkRuns {
		return nil
	}
	w.send()
	return ctx.Err()
}

// send cannot wait for ever, because closing a listing drains it.
func (w *walker) send() {
	if c := w.chunk; c != nil {
		w.chunk = nil
		go w.complete(c)
		w.out <- c
	}
}

// complete reads the metadata that the walk has left out.
func (w *walker) complete(c *chunk) {
	defer close(c.done)
	kept, next := c.entries[:0], 0
	for _, run := range c.runs {
		for ; next < run.end && c.err == nil; next++ {
			l := c.entries[next]
			if !l.meta.exists() {
				if l, c.err = w.stat(run.dir, l.path); l.meta.isDir() {
					// It has become a directory, which the walk has not entered.
					l, c.err = listed{}, w.failed(l.path, unix.ENOTDIR)
				}
			}
			if l.meta.exists() {
				kept = append(kept, l)
			}
		}
		run.dir.release()
	}
	w.mover.meter.work.Add(int64(next))
	c.entries = kept
}

// checkLength refuses a path that is too long for rsync, unless a mover of an earlier release has already copied it.
func (w *walker) checkLength(path string) error {
	if len(path) <= maxPath || w.volume != w.mover.src {
		return nil
	}
	if _, err := w.mover.dst.lstat(path); err == nil {
		return nil
	}
	return fmt.Errorf("the path %s has %d bytes, and the mover's limit is %d: shorten or remove it", quote(path), len(path), maxPath)
}

// failed describes a failure to read. It ignores an entry that has vanished from a source which is still in use.
func (w *walker) failed(path string, err error) error {
	if isGone(err) && w.volume == w.mover.src && path != top {
		if !w.mover.final {
			return nil
		}
		err = errChanged
	}
	return w.volume.failed("read", path, err)
}
