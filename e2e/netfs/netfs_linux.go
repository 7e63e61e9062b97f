// Package netfs stands in for a network file system. It serves a local directory through FUSE, and delays and counts
// each request. As with NFS, the kernel caches contents, and attributes for a second. It checks no permissions.
package netfs

import (
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// Nobody owns what root makes under SquashRoot.
const Nobody = 65534

// Traits are what sets a server apart from a local file system.
type Traits struct {
	// Latency is added to each request.
	Latency time.Duration `json:",omitempty"`
	// NoXattrs refuses extended attributes and ACLs, as NFS 4.1 does.
	NoXattrs bool `json:",omitempty"`
	// SquashRoot takes root for Nobody, and so refuses every change of owner.
	SquashRoot bool `json:",omitempty"`
	// CoarseTimes sets times in whole seconds.
	CoarseTimes bool `json:",omitempty"`
	// NoLinks refuses hard links, symlinks and special files, and FixedModes ignores chmod, as SMB may.
	NoLinks    bool `json:",omitempty"`
	FixedModes bool `json:",omitempty"`
	// FoldsCase finds a file under its name in any case, as SMB does.
	FoldsCase bool `json:",omitempty"`
}

// Server serves one mount.
type Server struct {
	fuse.RawFileSystem
	Traits
	// Corrupt makes the server store a wrong byte in each write of whole pages.
	Corrupt atomic.Bool

	mu            sync.Mutex
	counts        map[string]int
	busy, busiest int
}

// Mount serves dir at a mount point until that is unmounted. A command, such as nsenter's, can be put before mount's.
func Mount(dir, point string, traits Traits, enter ...string) (*Server, error) {
	root, err := fs.NewLoopbackRoot(dir)
	if err != nil {
		return nil, err
	}
	s := &Server{Traits: traits, counts: map[string]int{}}
	names := time.Second
	if traits.FoldsCase {
		// The kernel would remember a file under one spelling after it has been removed under another.
		names = 0
	}
	s.RawFileSystem = fs.NewNodeFS(&node{root.(*fs.LoopbackNode), traits.FoldsCase}, &fs.Options{EntryTimeout: &names, AttrTimeout: new(time.Second), NullPermissions: true})

	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = device.Close() }()
	words := slices.Concat(enter, []string{"mount", "--internal-only", "--no-canonicalize", "--types", "fuse",
		"--options", "fd=3,rootmode=40000,user_id=0,group_id=0,allow_other", "netfs", point})
	mount := exec.Command(words[0], words[1:]...)
	mount.ExtraFiles = []*os.File{device}
	if said, err := mount.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("mounting %s: %w: %s", point, err, said)
	}
	// The server closes its descriptor itself.
	fd, err := unix.FcntlInt(device.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	server, err := fuse.NewServer(handler{s}, fmt.Sprintf("/dev/fd/%d", fd), &fuse.MountOptions{
		// A lookup that changes a spelling must not overtake another request.
		SingleThreaded:           traits.FoldsCase,
		ExplicitDataCacheControl: true, DisableSplice: true, MaxBackground: 64, Logger: log.New(io.Discard, "", 0),
	})
	if err != nil {
		return nil, err
	}
	go server.Serve()
	return s, nil
}

// Requests returns the counts since its last call, and how many requests were in flight at most.
func (s *Server) Requests() (counts map[string]int, busiest int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts, busiest = s.counts, s.busiest
	s.counts, s.busiest = map[string]int{}, 0
	return counts, busiest
}

func (s *Server) travel(request string) {
	s.mu.Lock()
	s.counts[request]++
	s.counts["all"]++
	s.busy++
	s.busiest = max(s.busiest, s.busy)
	s.mu.Unlock()
	time.Sleep(s.Latency)
	s.mu.Lock()
	s.busy--
	s.mu.Unlock()
}

func (s *Server) squash(caller *fuse.Caller) {
	if s.SquashRoot && caller.Uid == 0 {
		caller.Owner = fuse.Owner{Uid: Nobody, Gid: Nobody}
	}
}

// limit takes out of a change what the server would not keep, or refuses it.
func (s *Server) limit(in *fuse.SetAttrIn) fuse.Status {
	if s.SquashRoot && in.Valid&(fuse.FATTR_UID|fuse.FATTR_GID) != 0 {
		return fuse.EPERM
	}
	if s.CoarseTimes {
		in.Atimensec, in.Mtimensec = 0, 0
	}
	if s.FixedModes {
		in.Valid &^= fuse.FATTR_MODE
	}
	return fuse.OK
}
