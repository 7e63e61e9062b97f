package transfer

import (
	"fmt"
	"iter"

	"golang.org/x/sys/unix"
)

// nextData returns the offset of the next data. If the file system cannot tell, everything counts as data.
func (in inode) nextData(at int64) int64 {
	next, err := unix.Seek(in.fd, at, unix.SEEK_DATA)
	switch {
	case err == unix.ENXIO:
		return max(at, in.Size)
	case err != nil:
		return at
	}
	return next
}

// nextHole returns the offset of the next hole. A file's end counts as a hole.
func (in inode) nextHole(at int64) int64 {
	next, err := unix.Seek(in.fd, at, unix.SEEK_HOLE)
	if err != nil {
		return in.Size
	}
	return next
}

// hidesHoles reports whether the file has holes that its file system does not locate.
func (in inode) hidesHoles() bool { return in.isSparse() && in.nextHole(0) >= in.Size }

// cursor tells holes from data, at offsets that only grow. It asks the file system once for each hole and each run of data.
type cursor struct {
	inode
	// dense makes the whole file count as data.
	dense bool
	hole  bool
	end   int64
}

func (c *cursor) seek(at, size int64) {
	switch {
	case at < c.end:
	case at >= c.Size:
		c.hole, c.end = true, size
	case c.dense:
		c.hole, c.end = false, c.Size
	default:
		c.end = c.nextData(at)
		if c.hole = c.end > at; !c.hole {
			// A file in use may have lost that data since.
			c.end = max(c.nextHole(at), at+1)
		}
	}
}

// segment is a part of two files within which neither turns from hole to data, or back.
type segment struct {
	at, end          int64
	srcHole, dstHole bool
}

// segments divides src's length into segments. Unless all is set, it leaves out the holes that both files have. Whatever
// lies past dst's end counts as a hole.
func segments(src, dst inode, all bool) iter.Seq[segment] {
	return func(yield func(segment) bool) {
		// A file that has all its space is all data, so that the copy gets that space too.
		s, d := cursor{inode: src, dense: !src.isSparse()}, cursor{inode: dst}
		for at, end := int64(0), int64(0); at < src.Size; at = end {
			s.seek(at, src.Size)
			d.seek(at, src.Size)
			if end = min(s.end, d.end, src.Size); s.hole && d.hole && !all {
				continue
			}
			end = at + min(end-at, spanSize)
			if !yield(segment{at, end, s.hole, d.hole}) {
				return
			}
		}
	}
}

// extents returns the size and the number of the file's runs of data.
func (in inode) extents() (size, count int64) {
	for at := in.nextData(0); at < in.Size; count++ {
		end := max(in.nextHole(at), at+1)
		size += end - at
		at = in.nextData(end)
	}
	return size, count
}

// compareHoles fails if the copy of a sparse file stores much more than its source, allowing for another block size. It
// looks at both extents and blocks, because some file systems hide extents, and some compress or reserve blocks.
func compareHoles(src, dst inode) error {
	if !src.isSparse() || dst.Allocated <= src.Allocated {
		return nil
	}
	want, count := src.extents()
	got, _ := dst.extents()
	if got = min(got, dst.Allocated); got > want+2*(count+1)*max(dst.BlockSize, pageSize) {
		return fmt.Errorf("the copy is not sparse: it stores %d bytes, not %d", got, want)
	}
	return nil
}

// lacksData reports whether the copy has a hole where the source stores data, even if that data is all zeros.
func lacksData(src, dst inode) bool {
	if !src.isFile() || src.Size == 0 || dst.nextHole(0) >= dst.Size || src.hidesHoles() {
		return false
	}
	for s := range segments(src, dst, false) {
		if s.dstHole {
			return true
		}
	}
	return false
}
