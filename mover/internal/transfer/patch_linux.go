package transfer

import (
	"bytes"
	"context"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// minPatchSize is the size from which patching a copy is faster than writing and flushing the whole file again.
const minPatchSize = 1 << 20

var zeroBlock [blockSize]byte

// copyFile copies a regular file without rsync.
func (m *mover) copyFile(ctx context.Context, j job) error {
	var fd int
	err := uninterrupted(func() (err error) {
		fd, err = unix.Openat(m.dst.fd, j.path(), unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		return err
	})
	if err != nil {
		return err
	}
	closeFD(fd)
	for _, e := range j[1:] {
		if err := uninterrupted(func() error { return unix.Linkat(m.dst.fd, j.path(), m.dst.fd, e.Path, 0) }); err != nil {
			return err
		}
	}
	_, err = m.patchFile(ctx, j)
	return err
}

// patchFile rewrites the pages of a file that differ from the source, and its attributes. The result still has to pass the verifier.
func (m *mover) patchFile(ctx context.Context, j job) (int64, error) {
	src, err := openInode(m.src, j.path(), j.src(), unix.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer src.close()
	if !src.isFile() {
		return 0, errChanged
	}
	dst, err := m.openToPatch(j)
	if err != nil {
		return 0, err
	}
	defer dst.close()
	p := &patcher{src: src, dst: dst, meter: m.meter, guessHoles: src.hidesHoles(), doubtHoles: m.doubtsHoles()}
	p.writeZeros = dst.hidesHoles() && dst.Allocated < src.Allocated
	if err := uninterrupted(func() error { return unix.Ftruncate(dst.fd, src.Size) }); err != nil {
		return 0, err
	}
	if err := eachSegment(ctx, src.stored(), segments(src, dst, p.doubtHoles), p.patchSegment); err != nil {
		return p.written.Load(), err
	}
	if m.dst.whyUnreliable() != "" {
		// On a network file system, delayed writes would move the mtime again.
		if err := uninterrupted(func() error { return unix.Fdatasync(dst.fd) }); err != nil {
			return p.written.Load(), err
		}
	}
	return p.written.Load(), m.copyAttributes(j)
}

func (m *mover) openToPatch(j job) (inode, error) {
	if !m.root {
		now, err := m.dst.lstat(j.path())
		if err == nil {
			err = inode{meta: now, volume: m.dst, path: j.path()}.makeWritable()
		}
		if err != nil {
			return inode{}, err
		}
	}
	return openInode(m.dst, j.path(), j.src(), unix.O_RDWR)
}

// patcher changes one copy, from several goroutines.
type patcher struct {
	src, dst inode
	meter    *meter
	// guessHoles turns every page of zeros into a hole. It is for a source whose file system does not locate its holes.
	guessHoles bool
	// doubtHoles reads a hole of the source before it makes one, since the file system may be wrong about it.
	doubtHoles bool
	// writeZeros writes every page of zeros that the source stores. It is for a copy in which any such page may be a hole.
	writeZeros bool
	written    atomic.Int64
}

func (p *patcher) patchSegment(ctx context.Context, s segment) error {
	// A file system that cannot punch holes may well have this one already.
	if s.srcHole && !p.doubtHoles && p.punch(s.at, s.end-s.at) == nil {
		p.meter.add(copying, 1)
		return nil
	}
	return eachBlock(ctx, s, func(at int64, want, got []byte) error {
		if err := p.src.readFull(want, at); err != nil {
			return err
		}
		if s.dstHole {
			got = zeroBlock[:len(want)]
		} else if err := p.dst.readFull(got, at); err != nil {
			return err
		}
		p.meter.add(copying, int64(len(want)))
		return p.patchPages(s, at, want, got)
	})
}

// patchPages writes or punches each run of pages that needs it.
func (p *patcher) patchPages(s segment, at int64, want, got []byte) (err error) {
	const keep, write, punch = 0, 1, 2
	need := func(i int) int {
		end := min(i+pageSize, len(want))
		zeros, equal := bytes.Equal(want[i:end], zeroBlock[:end-i]), bytes.Equal(want[i:end], got[i:end])
		switch hole := zeros && (s.srcHole || p.guessHoles); {
		case hole && !equal:
			return punch
		case !equal, !hole && zeros && (s.dstHole || p.writeZeros):
			return write
		}
		return keep
	}
	for start, end := 0, 0; start < len(want) && err == nil; start = end {
		action := need(start)
		for end < len(want) && need(end) == action {
			end = min(end+pageSize, len(want))
		}
		switch action {
		case write:
			err = p.write(want[start:end], at+int64(start))
		case punch:
			err = p.punch(at+int64(start), int64(end-start))
		}
	}
	return err
}

// write goes on after a short write, so that its cause is reported.
func (p *patcher) write(data []byte, at int64) error {
	for len(data) > 0 {
		n, err := unix.Pwrite(p.dst.fd, data, at)
		switch {
		case err == unix.EINTR:
		case err != nil:
			return err
		case n == 0:
			return unix.EIO
		default:
			p.written.Add(int64(n))
			data, at = data[n:], at+int64(n)
		}
	}
	return nil
}

func (p *patcher) punch(at, size int64) error {
	return uninterrupted(func() error {
		return unix.Fallocate(p.dst.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, at, size)
	})
}
