package transfer

import (
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/helm-remediator/helm-remediator/e2e/netfs"
)

// standIn is the stand-in for a network file system.
type standIn struct {
	*netfs.Server
	// mounted is where the mover sees the directory.
	mounted string
}

// serve puts a stand-in between the mover and the fixture's source or target. The test goes on using the directory itself.
func (f *fixture) serve(dir string, traits netfs.Traits) *standIn {
	f.needRoot()
	if _, err := os.Stat("/dev/fuse"); err != nil {
		f.t.Skip("needs FUSE: ", err)
	}
	s := &standIn{mounted: dir + "-mounted"}
	f.must(os.MkdirAll(s.mounted, 0o755))
	var err error
	s.Server, err = netfs.Mount(dir, s.mounted, traits)
	f.must(err)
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
	return f.serve(f.dst, f.served[f.dst].Traits)
}

// seen is where the mover finds the source or the target.
func (f *fixture) seen(dir string) string {
	if s := f.served[dir]; s != nil {
		return s.mounted
	}
	return dir
}
