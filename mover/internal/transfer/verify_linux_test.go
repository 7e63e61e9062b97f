package transfer

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"
)

// twin makes the same entries on either side, with no help from the mover.
func (f *fixture) twin(root string, seed uint64, size int) {
	f.write(root+"/file", noise(seed, size))
	f.write(root+"/zeros", make([]byte, 4*pageSize))
	f.write(root+"/linked", noise(seed, 10))
	f.write(root+"/sparse", noise(seed, 10))
	f.must(os.Truncate(root+"/sparse", 1<<20), os.Link(root+"/linked", root+"/link"), os.Symlink("one", root+"/symlink"),
		os.Mkdir(root+"/dir", 0o755), unix.Mkfifo(root+"/fifo", 0o600), unix.Setxattr(root+"/file", "user.a", noise(seed, 300), 0))
	if os.Geteuid() == 0 {
		f.must(unix.Mknod(root+"/device", unix.S_IFCHR|0o600, int(unix.Mkdev(240, 1))))
	}
	f.levelTimes(root)
}

func (f *fixture) levelTimes(root string) {
	for _, path := range f.paths(root) {
		f.must(setMtime(root+"/"+path, 1e9, 500))
	}
}

// mover returns a mover between the fixture's volumes, for tests of a part of a pass.
func (f *fixture) mover() *mover {
	src, err := openVolume("source", f.src)
	f.must(err)
	f.t.Cleanup(src.close)
	dst, err := openVolume("target", f.dst)
	f.must(err)
	f.t.Cleanup(dst.close)
	return &mover{src: src, dst: dst, meter: &meter{}, rsync: realRsync, root: os.Geteuid() == 0}
}

// scan returns the job for one inode's names.
func (f *fixture) scan(paths ...string) (j job) {
	for _, path := range paths {
		src, err := lstatAt(unix.AT_FDCWD, f.src+"/"+path)
		f.must(err)
		j = append(j, entry{Path: path, Src: src})
	}
	return j
}

func (f *fixture) verify(paths ...string) error {
	_, err := f.mover().verify(f.t.Context(), f.scan(paths...), checks{})
	return err
}

func TestVerifierNoticesEachKindOfDifference(t *testing.T) {
	t.Parallel()
	type spoiler func(path string, r *rand.Rand) error
	flip := func(path string, r *rand.Rand) error {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		at := []int{0, len(data) - 1, r.IntN(len(data))}[r.IntN(3)]
		data[at] ^= 1 << r.IntN(8)
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = file.WriteAt(data[at:at+1], int64(at))
		return errors.Join(err, file.Close())
	}
	rewrite := func(path string, _ *rand.Rand) error {
		data, err := os.ReadFile(path)
		return errors.Join(err, os.Remove(path), os.WriteFile(path, data, 0o644))
	}
	set := func(name string, value []byte) spoiler {
		return func(p string, _ *rand.Rand) error { return unix.Setxattr(p, name, value, 0) }
	}
	cases := []struct {
		name, path, says string
		root             bool
		spoil            spoiler
	}{
		{"one bit", "file", "contents differ", false, flip},
		{"one bit in a hole", "sparse", "contents differ", false, flip},
		{"size", "file", "size", false, func(p string, r *rand.Rand) error { return os.Truncate(p, r.Int64N(9)) }},
		{"filled holes", "sparse", "not sparse", false, rewrite},
		{"a hole for zeros", "zeros", "has a hole", false, func(p string, r *rand.Rand) error {
			return errors.Join(os.Truncate(p, r.Int64N(4)*pageSize), os.Truncate(p, 4*pageSize))
		}},
		{"mode", "dir", "mode", false, func(p string, r *rand.Rand) error {
			return unix.Chmod(p, 0o755^[]uint32{1, 0o20, 0o1000, 0o4000}[r.IntN(4)])
		}},
		{"user", "symlink", "user", true, func(p string, r *rand.Rand) error { return os.Lchown(p, 1+r.IntN(999), -1) }},
		{"group", "fifo", "group", true, func(p string, r *rand.Rand) error { return os.Lchown(p, -1, 1+r.IntN(999)) }},
		{"mtime", "file", "modification time", false, func(p string, r *rand.Rand) error { return setMtime(p, 1e9, 499+2*r.Int64N(2)) }},
		{"missing", "fifo", "missing", false, func(p string, _ *rand.Rand) error { return os.Remove(p) }},
		{"type", "fifo", "type", false, func(p string, _ *rand.Rand) error {
			return errors.Join(os.Remove(p), unix.Mknod(p, unix.S_IFSOCK|0o600, 0))
		}},
		{"symlink", "symlink", "points to", false, func(p string, _ *rand.Rand) error { return errors.Join(os.Remove(p), os.Symlink("two", p)) }},
		{"device", "device", "device number", true, func(p string, r *rand.Rand) error {
			return errors.Join(os.Remove(p), unix.Mknod(p, unix.S_IFCHR|0o600, int(unix.Mkdev(240, 2+r.Uint32N(99)))))
		}},
		{"broken hard link", "linked", "no hard link", false, rewrite},
		{"extra hard link", "file", "hard links", false, func(p string, _ *rand.Rand) error { return os.Link(p, p+"2") }},
		{"changed xattr", "file", "user.a", false, set("user.a", noise(99, 300))},
		{"extra xattr", "dir", "user.b", false, set("user.b", nil)},
		{"missing xattr", "file", "user.a", false, func(p string, _ *rand.Rand) error { return unix.Removexattr(p, "user.a") }},
		{"ACL", "dir", "posix_acl_access", false, func(p string, r *rand.Rand) error {
			return errors.Join(set("system.posix_acl_access", acl(r.Uint32N(99)))(p, r), os.Chmod(p, 0o755))
		}},
		{"default ACL", "dir", "posix_acl_default", false, set("system.posix_acl_default", acl(5))},
		{"capability", "file", "security.capability", true, set("security.capability", capability(3))},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			for seed := range uint64(6) {
				f := newFixture(t)
				if c.root {
					f.needRoot()
				}
				random := rand.New(rand.NewPCG(seed, 0))
				size, paths := 10+random.IntN(3*blockSize), []string{c.path}
				if c.name == "one bit" && seed < 3 {
					size += spanSize
				}
				if c.path == "linked" {
					paths = append(paths, "link")
				}
				f.twin(f.src, seed, size)
				f.twin(f.dst, seed, size)
				f.Expect(f.verify(paths...)).To(Succeed())
				f.must(c.spoil(f.dst+"/"+c.path, random))
				if c.name != "mtime" {
					f.levelTimes(f.dst)
				}
				f.Expect(f.verify(paths...)).To(MatchError(ContainSubstring(c.says)), "seed %d", seed)
			}
		})
	}
}

func TestOnlyAnNFSACLThatNamesNobodyIsIgnored(t *testing.T) {
	t.Parallel()
	encode := func(names ...string) []byte {
		b := binary.BigEndian.AppendUint32(nil, uint32(len(names)))
		for _, name := range names {
			b = binary.BigEndian.AppendUint32(append(b, make([]byte, 12)...), uint32(len(name)))
			b = append(append(b, name...), make([]byte, -len(name)&3)...)
		}
		return b
	}
	g := NewWithT(t)
	g.Expect(restatesMode(encode("OWNER@", "GROUP@", "EVERYONE@"))).To(BeTrue())
	g.Expect(restatesMode(encode("OWNER@", "1000", "EVERYONE@"))).To(BeFalse())
	g.Expect(restatesMode(encode("OWNER@")[:22])).To(BeFalse())
}
