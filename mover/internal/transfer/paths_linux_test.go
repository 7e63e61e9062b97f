package transfer

import (
	"fmt"
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// deepDir makes a directory in which a name of one byte has a path of this length, and returns a short way to it.
func (f *fixture) deepDir(root string, length int) string {
	way := root
	for left := length - 1; left > 0; {
		name := strings.Repeat("d", min(left-1, 200))
		left -= len(name) + 1
		f.must(os.MkdirAll(way+"/"+name, 0o755))
		dir, err := os.Open(way + "/" + name)
		f.must(err)
		f.t.Cleanup(func() { _ = dir.Close() })
		way = fmt.Sprintf("/proc/self/fd/%d", dir.Fd())
	}
	return way + "/"
}

func TestLongestPath(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	dir := f.deepDir(f.src, 4000)
	f.must(os.WriteFile(dir+"f", []byte("file"), 0o644), os.Link(dir+"f", dir+"h"), os.Symlink("f", dir+"l"),
		os.Mkdir(dir+"m", 0o755), unix.Mkfifo(dir+"p", 0o600), os.WriteFile(dir+"s", []byte("sparse"), 0o644), os.Truncate(dir+"s", 1<<20))
	f.run(protocol.Warm)
	f.must(unix.Setxattr(dir+"f", "user.a", []byte("b"), 0), unix.Setxattr(dir+"p", "system.posix_acl_access", acl(5), 0))
	f.Expect(f.run(protocol.Final)).To(And(HaveField("Files", BeEquivalentTo(5)), HaveField("CopiedFiles", BeZero())))
	want, got := f.snapshot(dir), f.snapshot(f.deepDir(f.dst, 4000))
	got[top] = want[top]
	f.Expect(got).To(And(HaveLen(7), Equal(want)))
}

func TestALongerPathIsRefusedBeforeAnythingIsCopied(t *testing.T) {
	t.Parallel()
	for _, length := range []int{4001, 5000} {
		f := newFixture(t)
		f.write(f.src+"/a", nil)
		f.must(os.WriteFile(f.deepDir(f.src, length)+"f", nil, 0o644))
		const says = `^the path "ddd.*" has 4\d\d\d bytes, and the mover's limit is 4000`
		f.Expect(f.failure(protocol.Warm)).To(MatchRegexp(says))
		f.Expect(f.paths(f.dst)).To(ConsistOf(top, stateDir, idFile, limitsFile))
		f.Expect(f.failure(protocol.Final)).To(MatchRegexp(says))
	}
}

// The first release had no limit, and a migration that it began has to end.
func TestLongerPathThatWasCopied(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.run(protocol.Prepare)
	f.must(os.WriteFile(f.deepDir(f.src, 4001)+"f", []byte("new"), 0o644), os.WriteFile(f.deepDir(f.dst, 4001)+"f", nil, 0o644))
	f.run(protocol.Final)
	f.Expect(os.ReadFile(f.deepDir(f.dst, 4001) + "f")).To(BeEquivalentTo("new"))
}
