package transfer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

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

func isInside(path, dir string) bool {
	return len(path) > len(dir) && path[len(dir)] == '/' && strings.HasPrefix(path, dir)
}

type listed struct {
	path string
	meta meta
}

// listing streams a volume's entries in walk order, from a goroutine that runs a little ahead.
type listing struct {
	chunks chan []listed
	ready  []listed
	stop   context.CancelFunc
	// failure is set before chunks is closed.
	failure error
}

func emptyListing() *listing {
	l := &listing{chunks: make(chan []listed), stop: func() {}}
	close(l.chunks)
	return l
}

func (m *mover) list(ctx context.Context, v *volume) *listing { return m.listUnder(ctx, v, top) }

func (m *mover) listUnder(ctx context.Context, v *volume, dir string) *listing {
	ctx, stop := context.WithCancel(ctx)
	l := &listing{chunks: make(chan []listed, 8), stop: stop}
	w := &walker{mover: m, volume: v, out: l.chunks, buf: make([]byte, 32<<10)}
	go func() {
		defer close(l.chunks)
		if l.failure = w.walk(ctx, v.fd, dir, dir); l.failure == nil {
			l.failure = w.send(ctx)
		}
	}()
	return l
}

// peek returns the next entry, or nil at the end.
func (l *listing) peek() (*listed, error) {
	for len(l.ready) == 0 {
		var open bool
		if l.ready, open = <-l.chunks; !open {
			return nil, l.failure
		}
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
	for open := true; open; {
		_, open = <-l.chunks
	}
}

const (
	chunkEntries = 256
	// maxPath leaves room for the mount point within the kernel's 4,095 bytes, since rsync puts it in front.
	maxPath = 4000
)

type walker struct {
	mover  *mover
	volume *volume
	out    chan<- []listed
	chunk  []listed
	buf    []byte
}

func (w *walker) walk(ctx context.Context, parent int, name, dir string) error {
	fd, err := openAt(parent, name, unix.O_DIRECTORY)
	if err != nil {
		return w.failed(dir, err)
	}
	defer closeFD(fd)
	names, err := sortedNames(fd, w.buf, func() { w.mover.meter.add(scanning, 1) })
	if err != nil {
		return w.failed(dir, err)
	}
	for _, name := range names {
		path := name
		if dir != top {
			path = dir + "/" + name
		}
		if err := w.visit(ctx, fd, name, path); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) visit(ctx context.Context, parent int, name, path string) error {
	switch {
	case path == stateDir && w.volume == w.mover.src:
		return fmt.Errorf("the source holds %s, a name that the mover needs for itself: rename or remove it", quote(path))
	case w.volume.ignores(path):
		return nil
	}
	m, err := lstatAt(parent, name)
	if err != nil {
		return w.failed(path, err)
	}
	if err := w.checkLength(path); err != nil {
		return err
	}
	w.mover.meter.work.Add(1)
	if w.volume == w.mover.src {
		if w.mover.mayLose(lossOfKind(m)) {
			return nil
		}
		if w.mover.mayLose(protocol.LoseHardLinks) && !m.isDir() {
			m.Nlink = 1
		}
	}
	w.chunk = append(w.chunk, listed{path, m})
	if len(w.chunk) == chunkEntries {
		if err := w.send(ctx); err != nil {
			return err
		}
	}
	if m.isDir() {
		return w.walk(ctx, parent, name, path)
	}
	return nil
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

func (w *walker) send(ctx context.Context) error {
	select {
	case w.out <- w.chunk:
		w.chunk = make([]listed, 0, chunkEntries)
		return ctx.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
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

func readNames(parent int, dir string) ([]string, error) {
	fd, err := openAt(parent, dir, unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer closeFD(fd)
	return sortedNames(fd, make([]byte, 8<<10), func() {})
}

func sortedNames(fd int, buf []byte, progress func()) (names []string, err error) {
	for {
		n, err := unix.ReadDirent(fd, buf)
		switch {
		case err == unix.EINTR:
		case err != nil:
			return nil, err
		case n == 0:
			slices.Sort(names)
			// A name that is replaced during the reading can come twice.
			return slices.Compact(names), nil
		default:
			_, _, names = unix.ParseDirent(buf[:n], -1, names)
			progress()
		}
	}
}
