package transfer

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"
)

var oddNames = []string{
	"new\nline", "\xff\xfe", "-rf", "--delete", "#comment", ";comment", "*", "[a-z]?", `back\slash`, " space ", "host:path",
	"$(x)", "..x", "tab\t\r", "é", "e\u0301", "a.b", "a-", strings.Repeat("n", 255),
}

func noise(seed uint64, size int) []byte {
	data := make([]byte, size)
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	_, _ = rand.NewChaCha8(key).Read(data)
	return data
}

func (f *fixture) write(path string, data []byte) {
	f.t.Helper()
	f.must(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644))
}

// acl encodes a POSIX ACL that gives one more user access.
func acl(user uint32) []byte {
	b := binary.LittleEndian.AppendUint32(nil, 2)
	for _, e := range [][3]uint32{{0x01, 7, ^uint32(0)}, {0x02, 5, user}, {0x04, 5, ^uint32(0)}, {0x10, 5, ^uint32(0)}, {0x20, 0, ^uint32(0)}} {
		b = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(b, e[0]|e[1]<<16), e[2])
	}
	return b
}

func capability(c uint) []byte {
	return append(binary.LittleEndian.AppendUint32([]byte{1, 0, 0, 2}, 1<<c), make([]byte, 12)...)
}

func setMtime(path string, sec, nsec int64) error {
	t := unix.NsecToTimespec(sec*1e9 + nsec)
	return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW)
}

// plantCommon makes every kind of entry that needs no root.
func (f *fixture) plantCommon() {
	at := func(path string) string { return filepath.Join(f.src, path) }
	for i, name := range oddNames {
		f.write(at(name), noise(uint64(i), 10+i))
		f.write(at("a/"+name+"/"+name), noise(uint64(i), 5000))
	}
	for i, name := range []string{"plain", "linked", "xattrs", "acl", "old", "setuid", "sealed/inner/file", "inherit/bare", "inherit/dir/bare", "a/lost+found/x"} {
		f.write(at(name), noise(uint64(i), 100))
	}
	f.write(at("empty"), nil)
	f.write(at("zeros"), make([]byte, 64<<10))
	f.write(at("large"), noise(1, minPatchSize+5))
	f.write(at("sparse"), noise(2, 9000))
	f.must(os.Truncate(at("sparse"), 4<<20))
	f.overwrite(at("sparse"), 2<<20, "island")
	f.must(
		os.Mkdir(at("void"), 0o700), os.Mkdir(at("sticky"), 0o700), unix.Chmod(at("sticky"), 0o3777), unix.Chmod(at("setuid"), 0o6755),
		os.Link(at("linked"), at("a/linked")), os.Link(at("linked"), at("sealed/linked")),
		os.Symlink("plain", at("symlink")), os.Symlink("/nowhere/\xff\n", at("dangling")), os.Symlink("a", at("to-dir")),
		os.Link(at("symlink"), at("a/symlink")),
		unix.Mkfifo(at("fifo"), 0o640), unix.Mknod(at("socket"), unix.S_IFSOCK|0o755, 0),
		unix.Setxattr(at("xattrs"), "user.small", []byte{0, 1, 2}, 0), unix.Setxattr(at("xattrs"), "user.large", noise(3, 1000), 0),
		unix.Setxattr(at("xattrs"), "user.empty", nil, 0), unix.Setxattr(at("xattrs"), "user.rsync.%stat", []byte("x"), 0),
		unix.Setxattr(at("sealed"), "user.dir", []byte("x"), 0), unix.Setxattr(at("sticky"), "system.posix_acl_access", acl(76), 0),
		unix.Setxattr(at("acl"), "system.posix_acl_access", acl(77), 0), unix.Setxattr(at("inherit"), "system.posix_acl_default", acl(78), 0),
		setMtime(at("old"), -1000, 123456789), setMtime(at("dangling"), 1e9, 1), setMtime(at("void"), 4e9, 999999999),
		os.Chmod(at("xattrs"), 0o444), os.Chmod(at("sealed/inner/file"), 0o400), os.Chmod(at("sealed/inner"), 0o500), os.Chmod(at("sealed"), 0o555),
	)
}

// plantAll adds what only root can make, if the test is root.
func (f *fixture) plantAll() {
	f.plantCommon()
	if os.Geteuid() != 0 {
		return
	}
	at := func(path string) string { return filepath.Join(f.src, path) }
	f.write(at("private/capable"), noise(4, 100))
	f.must(
		os.Chown(at("private/capable"), 70, 71), unix.Chmod(at("private/capable"), 0o6710),
		unix.Setxattr(at("private/capable"), "security.capability", capability(unix.CAP_NET_BIND_SERVICE), 0),
		os.Chown(at("private"), 72, 73), os.Chmod(at("private"), 0), os.Lchown(at("dangling"), 74, 1<<31+5),
		unix.Mknod(at("null"), unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))), unix.Mknod(at("block"), unix.S_IFBLK|0o600, int(unix.Mkdev(240, 9))),
		os.Chown(f.src, 75, 76), unix.Chmod(f.src, 0o2750),
		unix.Setxattr(f.src, "user.top", []byte("x"), 0), unix.Setxattr(f.src, "system.posix_acl_default", acl(79), 0),
	)
}

// giveToWorkload hands the source to the workload's user, some of it with each of its groups.
func (f *fixture) giveToWorkload() {
	for _, path := range f.paths(f.src) {
		st := f.stat(filepath.Join(f.src, path))
		if path == top || path == lostAndFound || st.Uid == appUser {
			continue
		}
		f.must(os.Lchown(filepath.Join(f.src, path), appUser, []int{appGroup, fsGroup}[len(path)%2]))
		if st.Mode&unix.S_IFMT != unix.S_IFLNK {
			f.must(unix.Chmod(filepath.Join(f.src, path), st.Mode&0o7777))
		}
	}
}

func (f *fixture) stat(path string) (st unix.Stat_t) {
	f.t.Helper()
	f.must(unix.Lstat(path, &st))
	return st
}

func (f *fixture) paths(root string) (paths []string) {
	f.must(filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		rel, _ := filepath.Rel(root, path)
		paths = append(paths, rel)
		return err
	}))
	return paths
}

// snapshot describes a tree, and shares no code with the verifier.
func (f *fixture) snapshot(root string) map[string]string {
	tree, firstName := map[string]string{}, map[uint64]string{}
	for _, rel := range f.paths(root) {
		path := filepath.Join(root, rel)
		st := f.stat(path)
		if firstName[st.Ino] == "" {
			firstName[st.Ino] = rel
		}
		text := fmt.Sprintf("mode=%o owner=%d:%d mtime=%v device=%d inode=%q", st.Mode, st.Uid, st.Gid, st.Mtim, st.Rdev, firstName[st.Ino])
		switch st.Mode & unix.S_IFMT {
		case unix.S_IFREG:
			data, err := os.ReadFile(path)
			f.must(err)
			text += fmt.Sprintf(" size=%d sum=%x sparse=%t", st.Size, sha256.Sum256(data), st.Size > 32<<10 && st.Blocks*512 < st.Size/4)
		case unix.S_IFLNK:
			link, err := os.Readlink(path)
			f.must(err)
			text += " link=" + link
		}
		buf := make([]byte, 4096)
		n, err := unix.Llistxattr(path, buf)
		f.must(err)
		for _, name := range slices.Sorted(strings.SplitSeq(string(buf[:n]), "\x00")) {
			if name != "" && name != "security.selinux" && !strings.HasPrefix(name, "trusted.SGI_ACL_") {
				n, err := unix.Lgetxattr(path, name, buf)
				f.must(err)
				text += fmt.Sprintf(" %s=%x", name, buf[:n])
			}
		}
		tree[rel] = text
	}
	return tree
}

func (f *fixture) expectEqualTrees(exempt ...string) {
	f.t.Helper()
	want, got := f.snapshot(f.src), f.snapshot(f.dst)
	if os.Geteuid() != 0 {
		exempt = append(exempt, top, lostAndFound)
	}
	for _, path := range exempt {
		delete(want, path)
		delete(got, path)
	}
	f.Expect(got).To(BeComparableTo(want))
}

func (f *fixture) ctimes(root string) map[string]int64 {
	times := map[string]int64{}
	for _, path := range f.paths(root) {
		st := f.stat(filepath.Join(root, path))
		times[path] = st.Ctim.Nano()
	}
	return times
}
