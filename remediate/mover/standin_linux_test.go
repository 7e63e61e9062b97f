package mover

import (
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// standIn stands in for a network file system. It serves a local directory through FUSE, and delays and counts each
// request. Like an NFS client, the kernel keeps contents, and for a second attributes.
type standIn struct {
	fuse.RawFileSystem
	// mounted is where the mover sees the directory.
	mounted string
	delay   atomic.Int64
	// corrupt makes the server store a wrong byte in each write of whole pages.
	corrupt atomic.Bool

	mu            sync.Mutex
	counts        map[string]int
	busy, busiest int
}

// serve puts a stand-in between the mover and the fixture's source or target. The test goes on using the directory itself.
func (f *fixture) serve(dir string) *standIn {
	f.needRoot()
	s := &standIn{mounted: dir + "-mounted", counts: map[string]int{}}
	root, err := fs.NewLoopbackRoot(dir)
	f.must(err, os.MkdirAll(s.mounted, 0o755))
	s.RawFileSystem = fs.NewNodeFS(root, &fs.Options{EntryTimeout: new(time.Second), AttrTimeout: new(time.Second), NullPermissions: true})
	server, err := fuse.NewServer(s, s.mounted, &fuse.MountOptions{
		DirectMountStrict: true, AllowOther: true, ExplicitDataCacheControl: true, DisableSplice: true, MaxBackground: 64,
	})
	if err != nil {
		f.t.Skip("needs FUSE: ", err)
	}
	go server.Serve()
	f.must(server.WaitMount())
	f.t.Cleanup(func() { _ = unix.Unmount(s.mounted, unix.MNT_DETACH) })
	if f.served == nil {
		f.served = map[string]*standIn{}
	}
	f.served[dir] = s
	if f.start == nil {
		// A process that waits for its own FUSE server can deadlock.
		f.start = (*exec.Cmd).Start
	}
	return s
}

// remount gives the target a new stand-in, with nothing cached, as the next mover's pod would find it.
func (f *fixture) remount() *standIn {
	f.must(unix.Unmount(f.seen(f.dst), unix.MNT_DETACH))
	return f.serve(f.dst)
}

// seen is where the mover finds the source or the target.
func (f *fixture) seen(dir string) string {
	if s := f.served[dir]; s != nil {
		return s.mounted
	}
	return dir
}

// requests returns the counts since its last call, and how many requests were in flight at most.
func (s *standIn) requests() (counts map[string]int, busiest int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts, busiest = s.counts, s.busiest
	s.counts, s.busiest = map[string]int{}, 0
	return counts, busiest
}

func (s *standIn) travel(request string) {
	s.mu.Lock()
	s.counts[request]++
	s.counts["all"]++
	s.busy++
	s.busiest = max(s.busiest, s.busy)
	s.mu.Unlock()
	time.Sleep(time.Duration(s.delay.Load()))
	s.mu.Lock()
	s.busy--
	s.mu.Unlock()
}

// keepCache also sends reads and writes to the server, which the kernel would otherwise pass by.
func keepCache(out *fuse.OpenOut) {
	out.OpenFlags, out.BackingID = fuse.FOPEN_KEEP_CACHE, 0
}

type interrupt = <-chan struct{}

func (s *standIn) Open(c interrupt, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	s.travel("open")
	defer keepCache(out)
	return s.RawFileSystem.Open(c, in, out)
}

func (s *standIn) Create(c interrupt, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	s.travel("create")
	defer keepCache(&out.OpenOut)
	return s.RawFileSystem.Create(c, in, name, out)
}

func (s *standIn) Write(c interrupt, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	s.travel("write")
	if s.corrupt.Load() && len(data)%pageSize == 0 {
		data[0]++
	}
	return s.RawFileSystem.Write(c, in, data)
}

func (s *standIn) Lookup(c interrupt, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	s.travel("lookup")
	return s.RawFileSystem.Lookup(c, in, name, out)
}

func (s *standIn) GetAttr(c interrupt, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	s.travel("getattr")
	return s.RawFileSystem.GetAttr(c, in, out)
}

func (s *standIn) Statx(c interrupt, in *fuse.StatxIn, out *fuse.StatxOut) fuse.Status {
	s.travel("statx")
	return s.RawFileSystem.Statx(c, in, out)
}

func (s *standIn) SetAttr(c interrupt, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	s.travel("setattr")
	return s.RawFileSystem.SetAttr(c, in, out)
}

func (s *standIn) Mknod(c interrupt, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	s.travel("mknod")
	return s.RawFileSystem.Mknod(c, in, name, out)
}

func (s *standIn) Mkdir(c interrupt, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	s.travel("mkdir")
	return s.RawFileSystem.Mkdir(c, in, name, out)
}

func (s *standIn) Unlink(c interrupt, in *fuse.InHeader, name string) fuse.Status {
	s.travel("unlink")
	return s.RawFileSystem.Unlink(c, in, name)
}

func (s *standIn) Rmdir(c interrupt, in *fuse.InHeader, name string) fuse.Status {
	s.travel("rmdir")
	return s.RawFileSystem.Rmdir(c, in, name)
}

func (s *standIn) Rename(c interrupt, in *fuse.RenameIn, from, to string) fuse.Status {
	s.travel("rename")
	return s.RawFileSystem.Rename(c, in, from, to)
}

func (s *standIn) Link(c interrupt, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	s.travel("link")
	return s.RawFileSystem.Link(c, in, name, out)
}

func (s *standIn) Symlink(c interrupt, in *fuse.InHeader, to, name string, out *fuse.EntryOut) fuse.Status {
	s.travel("symlink")
	return s.RawFileSystem.Symlink(c, in, to, name, out)
}

func (s *standIn) Readlink(c interrupt, in *fuse.InHeader) ([]byte, fuse.Status) {
	s.travel("readlink")
	return s.RawFileSystem.Readlink(c, in)
}

func (s *standIn) GetXAttr(c interrupt, in *fuse.InHeader, name string, out []byte) (uint32, fuse.Status) {
	s.travel("getxattr")
	return s.RawFileSystem.GetXAttr(c, in, name, out)
}

func (s *standIn) ListXAttr(c interrupt, in *fuse.InHeader, out []byte) (uint32, fuse.Status) {
	s.travel("listxattr")
	return s.RawFileSystem.ListXAttr(c, in, out)
}

func (s *standIn) SetXAttr(c interrupt, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	s.travel("setxattr")
	return s.RawFileSystem.SetXAttr(c, in, name, value)
}

func (s *standIn) RemoveXAttr(c interrupt, in *fuse.InHeader, name string) fuse.Status {
	s.travel("removexattr")
	return s.RawFileSystem.RemoveXAttr(c, in, name)
}

func (s *standIn) Read(c interrupt, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	s.travel("read")
	return s.RawFileSystem.Read(c, in, buf)
}

func (s *standIn) Lseek(c interrupt, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	s.travel("lseek")
	return s.RawFileSystem.Lseek(c, in, out)
}

func (s *standIn) Flush(c interrupt, in *fuse.FlushIn) fuse.Status {
	s.travel("flush")
	return s.RawFileSystem.Flush(c, in)
}

func (s *standIn) Fsync(c interrupt, in *fuse.FsyncIn) fuse.Status {
	s.travel("fsync")
	return s.RawFileSystem.Fsync(c, in)
}

func (s *standIn) Fallocate(c interrupt, in *fuse.FallocateIn) fuse.Status {
	s.travel("fallocate")
	return s.RawFileSystem.Fallocate(c, in)
}

func (s *standIn) OpenDir(c interrupt, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	s.travel("opendir")
	return s.RawFileSystem.OpenDir(c, in, out)
}

func (s *standIn) ReadDir(c interrupt, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	s.travel("readdir")
	return s.RawFileSystem.ReadDir(c, in, out)
}

func (s *standIn) ReadDirPlus(c interrupt, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	s.travel("readdirplus")
	return s.RawFileSystem.ReadDirPlus(c, in, out)
}

func (s *standIn) FsyncDir(c interrupt, in *fuse.FsyncIn) fuse.Status {
	s.travel("fsyncdir")
	return s.RawFileSystem.FsyncDir(c, in)
}
