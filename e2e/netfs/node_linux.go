package netfs

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// node is the library's, except that a change of owner does not follow a symlink, and case may be ignored.
type node struct {
	*fs.LoopbackNode
	foldsCase bool
}

func (n *node) WrapChild(_ context.Context, child fs.InodeEmbedder) fs.InodeEmbedder {
	return &node{child.(*fs.LoopbackNode), n.foldsCase}
}

// Lookup gives a file the spelling that is asked for, so that the library finds it under that.
func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if n.foldsCase {
		dir := filepath.Join(n.RootData.Path, n.Path(n.Root()))
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.Name() != name && strings.EqualFold(entry.Name(), name) {
				if err := os.Rename(filepath.Join(dir, entry.Name()), filepath.Join(dir, name)); err != nil {
					return nil, fs.ToErrno(err)
				}
			}
		}
	}
	return n.LoopbackNode.Lookup(ctx, name, out)
}

func (n *node) Setattr(ctx context.Context, file fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	if n.Mode() == syscall.S_IFLNK {
		// What is not to change comes back as -1.
		uid, _ := in.GetUID()
		gid, _ := in.GetGID()
		if err := syscall.Lchown(filepath.Join(n.RootData.Path, n.Path(n.Root())), int(int32(uid)), int(int32(gid))); err != nil {
			return fs.ToErrno(err)
		}
		in.Valid &^= fuse.FATTR_UID | fuse.FATTR_GID
	}
	return n.LoopbackNode.Setattr(ctx, file, in, out)
}
