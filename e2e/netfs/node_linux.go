package netfs

import (
	"context"
	"path/filepath"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// node is the library's, except that a change of owner does not follow a symlink.
type node struct{ *fs.LoopbackNode }

func (n *node) WrapChild(_ context.Context, child fs.InodeEmbedder) fs.InodeEmbedder {
	return &node{child.(*fs.LoopbackNode)}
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
