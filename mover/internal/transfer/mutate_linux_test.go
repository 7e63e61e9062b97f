package transfer

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// seeds is how many seeds a test draws. MOVER_TEST_SEEDS asks for more.
func seeds(usual uint64) uint64 {
	more, _ := strconv.ParseUint(os.Getenv("MOVER_TEST_SEEDS"), 10, 64)
	return max(usual, more)
}

// mutate makes one random change under root. One that the file system refuses, such as a link to a directory, is no change.
func (f *fixture) mutate(random *rand.Rand, root string) {
	paths := slices.DeleteFunc(f.paths(root)[1:], func(p string) bool { return strings.HasPrefix(p, stateDir) })
	pick := func() string {
		if len(paths) == 0 {
			return root + "/first"
		}
		return filepath.Join(root, paths[random.IntN(len(paths))])
	}
	path, other := pick(), pick()
	fresh := filepath.Join(filepath.Dir(other), fmt.Sprint("new", random.Uint32()))
	var st unix.Stat_t
	_ = unix.Lstat(path, &st)
	data := noise(random.Uint64(), []int{1, 300, 9000, minPatchSize + 9}[random.IntN(4)])

	changes := []func() error{
		func() error { return os.WriteFile(fresh, data, 0o640) },
		func() error { return os.MkdirAll(fresh+"/inner", 0o750) },
		func() error { return os.RemoveAll(path) },
		func() error { return os.Rename(path, fresh) },
		func() error { return unix.Rename(path, other) },
		func() error { return unix.Renameat2(unix.AT_FDCWD, path, unix.AT_FDCWD, other, unix.RENAME_EXCHANGE) },
		func() error {
			if root == f.src {
				f.shuffle(random)
			}
			return nil
		},
		func() error { return os.Link(path, fresh) },
		func() error { return os.Symlink(filepath.Base(path), fresh) },
		func() error { return os.Lchown(path, random.IntN(9), random.IntN(9)) },
		func() error { return setMtime(path, random.Int64N(2e9), random.Int64N(1e9)) },
		func() error { return unix.Lsetxattr(path, "user.small", data[:1], 0) },
		func() error { return unix.Lsetxattr(path, "system.posix_acl_access", acl(random.Uint32N(9)), 0) },
		func() error {
			return unix.Lsetxattr(filepath.Dir(path), "system.posix_acl_default", acl(random.Uint32N(9)), 0)
		},
	}
	if st.Mode&unix.S_IFMT == unix.S_IFREG {
		changes = append(changes,
			func() error { return os.WriteFile(path, data, 0) },
			func() error { return os.Truncate(path, random.Int64N(2*minPatchSize)) },
			func() error { return unix.Chmod(path, random.Uint32N(0o10000)) },
			func() error { f.overwrite(path, random.Int64N(st.Size+1), string(data[:1])); return nil },
			func() error { f.overwrite(path, 0, string(data[:1])); return nil },
		)
	}
	_ = changes[random.IntN(len(changes))]()
}
