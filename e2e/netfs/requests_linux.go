package netfs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// keepCache also sends reads and writes to the server, which the kernel would otherwise pass by.
func keepCache(out *fuse.OpenOut) {
	out.OpenFlags, out.BackingID = fuse.FOPEN_KEEP_CACHE, 0
}

type interrupt = <-chan struct{}

// handler answers the kernel's requests for a Server.
type handler struct{ *Server }

func (s handler) Open(c interrupt, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	s.travel("open")
	defer keepCache(out)
	return s.RawFileSystem.Open(c, in, out)
}

func (s handler) Create(c interrupt, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	s.travel("create")
	s.squash(&in.Caller)
	defer keepCache(&out.OpenOut)
	return s.RawFileSystem.Create(c, in, name, out)
}

func (s handler) Write(c interrupt, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	s.travel("write")
	if s.Corrupt.Load() && len(data)%4096 == 0 {
		data[0]++
	}
	return s.RawFileSystem.Write(c, in, data)
}

func (s handler) Lookup(c interrupt, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	s.travel("lookup")
	return s.RawFileSystem.Lookup(c, in, name, out)
}

func (s handler) GetAttr(c interrupt, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	s.travel("getattr")
	return s.RawFileSystem.GetAttr(c, in, out)
}

func (s handler) Statx(c interrupt, in *fuse.StatxIn, out *fuse.StatxOut) fuse.Status {
	s.travel("statx")
	return s.RawFileSystem.Statx(c, in, out)
}

func (s handler) SetAttr(c interrupt, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	s.travel("setattr")
	if refusal := s.limit(in); refusal != fuse.OK {
		return refusal
	}
	return s.RawFileSystem.SetAttr(c, in, out)
}

func (s handler) Mknod(c interrupt, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	s.travel("mknod")
	if s.NoLinks && in.Mode&unix.S_IFMT != unix.S_IFREG {
		return fuse.EPERM
	}
	s.squash(&in.Caller)
	return s.RawFileSystem.Mknod(c, in, name, out)
}

func (s handler) Mkdir(c interrupt, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	s.travel("mkdir")
	s.squash(&in.Caller)
	return s.RawFileSystem.Mkdir(c, in, name, out)
}

func (s handler) Unlink(c interrupt, in *fuse.InHeader, name string) fuse.Status {
	s.travel("unlink")
	return s.RawFileSystem.Unlink(c, in, name)
}

func (s handler) Rmdir(c interrupt, in *fuse.InHeader, name string) fuse.Status {
	s.travel("rmdir")
	return s.RawFileSystem.Rmdir(c, in, name)
}

func (s handler) Rename(c interrupt, in *fuse.RenameIn, from, to string) fuse.Status {
	s.travel("rename")
	return s.RawFileSystem.Rename(c, in, from, to)
}

func (s handler) Link(c interrupt, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	s.travel("link")
	if s.NoLinks {
		return fuse.EPERM
	}
	return s.RawFileSystem.Link(c, in, name, out)
}

func (s handler) Symlink(c interrupt, in *fuse.InHeader, to, name string, out *fuse.EntryOut) fuse.Status {
	s.travel("symlink")
	if s.NoLinks {
		return fuse.ENOTSUP
	}
	s.squash(&in.Caller)
	return s.RawFileSystem.Symlink(c, in, to, name, out)
}

func (s handler) Readlink(c interrupt, in *fuse.InHeader) ([]byte, fuse.Status) {
	s.travel("readlink")
	return s.RawFileSystem.Readlink(c, in)
}

func (s handler) GetXAttr(c interrupt, in *fuse.InHeader, name string, out []byte) (uint32, fuse.Status) {
	s.travel("getxattr")
	if s.NoXattrs {
		return 0, fuse.ENOTSUP
	}
	return s.RawFileSystem.GetXAttr(c, in, name, out)
}

func (s handler) ListXAttr(c interrupt, in *fuse.InHeader, out []byte) (uint32, fuse.Status) {
	s.travel("listxattr")
	if s.NoXattrs {
		return 0, fuse.ENOTSUP
	}
	return s.RawFileSystem.ListXAttr(c, in, out)
}

func (s handler) SetXAttr(c interrupt, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	s.travel("setxattr")
	if s.NoXattrs {
		return fuse.ENOTSUP
	}
	return s.RawFileSystem.SetXAttr(c, in, name, value)
}

func (s handler) RemoveXAttr(c interrupt, in *fuse.InHeader, name string) fuse.Status {
	s.travel("removexattr")
	if s.NoXattrs {
		return fuse.ENOTSUP
	}
	return s.RawFileSystem.RemoveXAttr(c, in, name)
}

func (s handler) Read(c interrupt, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	s.travel("read")
	return s.RawFileSystem.Read(c, in, buf)
}

func (s handler) Lseek(c interrupt, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	s.travel("lseek")
	return s.RawFileSystem.Lseek(c, in, out)
}

func (s handler) Flush(c interrupt, in *fuse.FlushIn) fuse.Status {
	s.travel("flush")
	return s.RawFileSystem.Flush(c, in)
}

func (s handler) Fsync(c interrupt, in *fuse.FsyncIn) fuse.Status {
	s.travel("fsync")
	return s.RawFileSystem.Fsync(c, in)
}

func (s handler) Fallocate(c interrupt, in *fuse.FallocateIn) fuse.Status {
	s.travel("fallocate")
	return s.RawFileSystem.Fallocate(c, in)
}

func (s handler) OpenDir(c interrupt, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	s.travel("opendir")
	return s.RawFileSystem.OpenDir(c, in, out)
}

func (s handler) ReadDir(c interrupt, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	s.travel("readdir")
	return s.RawFileSystem.ReadDir(c, in, out)
}

func (s handler) ReadDirPlus(c interrupt, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	s.travel("readdirplus")
	return s.RawFileSystem.ReadDirPlus(c, in, out)
}

func (s handler) FsyncDir(c interrupt, in *fuse.FsyncIn) fuse.Status {
	s.travel("fsyncdir")
	return s.RawFileSystem.FsyncDir(c, in)
}
