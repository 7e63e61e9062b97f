package transfer

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	"github.com/helm-remediator/helm-remediator/e2e/netfs"
	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// mv makes renames in the source, from each odd argument to the next.
func (f *fixture) mv(paths ...string) {
	f.t.Helper()
	for i := 0; i < len(paths); i += 2 {
		to := f.src + "/" + paths[i+1]
		f.must(os.MkdirAll(filepath.Dir(to), 0o755), unix.Rename(f.src+"/"+paths[i], to))
	}
}

// plantMovable makes three directories and two large files that only their contents tell apart.
func (f *fixture) plantMovable() {
	for i, path := range []string{"a/file", "a/in/file", "m/file", "m/in/file", "z/file", "z/in/file"} {
		f.write(f.src+"/"+path, noise(uint64(i), 10))
		f.must(setMtime(f.src+"/"+path, 1e9, 0))
	}
	for i, path := range []string{"large", "m/large"} {
		f.write(f.src+"/"+path, noise(uint64(i), minPatchSize))
		f.must(setMtime(f.src+"/"+path, 1e9, 0))
	}
}

// warmForFinal makes a warm pass, and returns the function that makes the final one.
type warmForFinal func(f *fixture) (final func() (report protocol.Report, unproven int64))

// eachKindOfTarget runs a test for each way in which a final pass knows the target.
func eachKindOfTarget(t *testing.T, test func(t *testing.T, warm warmForFinal)) {
	for name, warm := range map[string]warmForFinal{
		"walked": func(f *fixture) func() (protocol.Report, int64) {
			f.warmUntilProven()
			return f.meteredFinal
		},
		"sealed": func(f *fixture) func() (protocol.Report, int64) {
			f.warmUntilProven()
			s := f.standBy(f.options(protocol.Standby).StallTimeout)
			s.awaitWaiting()
			return s.meteredFinal
		},
		"remote": func(f *fixture) func() (protocol.Report, int64) {
			f.serve(f.dst, netfs.Traits{})
			f.run(protocol.Warm)
			f.remount()
			return func() (protocol.Report, int64) {
				report := f.run(protocol.Final)
				f.expectEqualTrees()
				return report, -1
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, warm)
		})
	}
}

func TestARenameCostsARename(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	const large = minPatchSize
	cases := map[string]struct {
		change           func(f *fixture)
		unproven, copied int64
	}{
		"forward and back":   {func(f *fixture) { f.mv("a", "y", "z", "b") }, 0, 0},
		"swap":               {func(f *fixture) { f.mv("a", "t", "m", "a", "t", "m") }, 0, 0},
		"chain":              {func(f *fixture) { f.must(os.RemoveAll(f.src + "/z")); f.mv("m", "z", "a", "m") }, 0, 0},
		"into new parents":   {func(f *fixture) { f.mv("m", "t", "t", "m/new/m", "a/in", "z/in/in") }, 0, 0},
		"parent under child": {func(f *fixture) { f.mv("m/in", "t", "m", "t/m", "t", "m") }, 0, 0},
		"out of a lost tree": {func(f *fixture) { f.mv("a/in", "in"); f.must(os.RemoveAll(f.src + "/a")) }, 0, 0},
		"under a former file": {func(f *fixture) {
			f.must(os.Remove(f.src + "/z/file"))
			f.mv("a", "z/file/a")
		}, 0, 0},
		"swapped files": {func(f *fixture) { f.mv("large", "t", "m/large", "large", "t", "m/large", "m", "b") }, 2 * large, 0},
		"writes behind renames": {func(f *fixture) {
			f.overwrite(f.src+"/large", 3, "other")
			f.overwrite(f.src+"/a/in/file", 3, "other")
			f.mv("large", "z/large", "a", "b")
		}, large + 10, pageSize + 10},
		"a new name behind a rename": {func(f *fixture) { f.mv("a/file", "a/other", "a", "b") }, 10, 10},
	}
	eachKindOfTarget(t, func(t *testing.T, warm warmForFinal) {
		for name, c := range cases {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				f := newFixture(t)
				f.needStamps()
				f.plantMovable()
				final := warm(f)
				c.change(f)
				report, unproven := final()
				f.Expect(report).To(And(HaveField("FullCompare", ""), HaveField("CopiedBytes", c.copied)))
				f.Expect(unproven).To(BeElementOf(c.unproven, int64(-1)))
			})
		}
	})
}

// shuffle renames, moves or swaps one entry, most often a directory.
func (f *fixture) shuffle(random *rand.Rand) {
	var movable []string
	for _, path := range f.paths(f.src)[1:] {
		if st := f.stat(f.src + "/" + path); st.Mode&unix.S_IFMT == unix.S_IFDIR || st.Size >= minPatchSize {
			movable = append(movable, f.src+"/"+path)
		}
	}
	if len(movable) == 0 {
		return
	}
	path, other := movable[random.IntN(len(movable))], movable[random.IntN(len(movable))]
	// Few names make for many collisions. Their order differs between a walk and a plain sort.
	name := []string{"a", "a.b", "in", "m", "z"}[random.IntN(5)]
	switch random.IntN(5) {
	case 0:
		_ = unix.Renameat2(unix.AT_FDCWD, path, unix.AT_FDCWD, other, unix.RENAME_EXCHANGE)
	case 1:
		_ = unix.Rename(path, filepath.Dir(other)+"/"+name)
	case 2:
		_ = unix.Rename(path, other+"/"+name)
	case 3:
		_, _ = os.MkdirAll(other+"/"+name, 0o755), unix.Rename(path, other+"/"+name+"/"+name)
	default:
		if !isInside(path, other) && path != other {
			_, _ = os.RemoveAll(other), unix.Rename(path, other)
		}
	}
}

func TestRandomRenamesEndInEqualTrees(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	eachKindOfTarget(t, func(t *testing.T, warm warmForFinal) {
		for seed := range seeds(6) {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				t.Parallel()
				f, random := newFixture(t), rand.New(rand.NewPCG(seed, 2))
				f.needStamps()
				f.plantMovable()
				f.plantFew()
				final := warm(f)
				for range 2 + random.IntN(12) {
					f.shuffle(random)
					// Half of the seeds only rename.
					if seed%2 == 1 {
						f.mutate(random, f.src)
					}
				}
				if report, _ := final(); seed%2 == 0 {
					f.Expect(report.CopiedBytes).To(BeNumerically("<=", 10), "only the hard link may have lost a name")
				}
			})
		}
	})
}

// The records of a copy that was in the way must go with it, even if the source has those inodes at those paths again.
func TestNoRecordOutlivesACopyThatWasInTheWay(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	draft, err := draftManifest(1)
	g.Expect(err).NotTo(HaveOccurred())
	defer draft.close()
	paths := []string{"a", "a/x", "a/x/file", "a/y", "b", "b/c", "b/c/lost", "b/d", "e"}
	move := &departure{from: "a/x", to: "b/c"}
	for i, path := range paths {
		switch path {
		case "a/x":
			move.at = draft.size
		case "a/y":
			move.end = draft.size
		}
		draft.add(path, record{src: stamp{uint64(i), 1}})
	}
	g.Expect(draft.flush()).To(Succeed())
	move.src.ino = 1
	l := &relocation{
		manifest: manifestIn(draft.file), pending: []*departure{move}, byOffset: map[int64]*departure{move.at: move},
		left: map[string]bool{"a": true}, entered: map[string]bool{"b": true},
	}
	moved, err := l.rewrite(1)
	g.Expect(err).NotTo(HaveOccurred())
	defer moved.close()
	var got []string
	for records := moved.read(); records.next(); {
		got = append(got, fmt.Sprintf("%s was %s, proven %d", records.path, paths[records.src.ino], records.src.ctime))
	}
	g.Expect(got).To(HaveExactElements("a was a, proven 0", "a/y was a/y, proven 1", "b was b, proven 0",
		"b/c was a/x, proven 0", "b/c/file was a/x/file, proven 1", "b/d was b/d, proven 1", "e was e, proven 1"))
}

func TestAWorkloadFollowsRenamesOfReadOnlyDirectories(t *testing.T) {
	t.Parallel()
	f := newFixture(t).asWorkload()
	f.plantMovable()
	f.must(os.Chmod(f.src+"/a/in", 0o555), os.Chmod(f.src+"/a", 0o555), os.Chmod(f.src+"/z", 0o555))
	f.giveToWorkload()
	f.run(protocol.Warm)
	f.mv("a/in", "z/moved")
	f.Expect(f.run(protocol.Warm).CopiedFiles + f.run(protocol.Final).CopiedFiles).To(BeZero())
	f.expectEqualTrees(top, lostAndFound)
}

func TestNoRenameLeadsOutOfTheTarget(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.plantMovable()
	f.warmUntilProven()
	outside := t.TempDir()
	for _, dir := range []string{"/a", "/z"} {
		f.must(os.Rename(f.dst+dir, outside+dir), os.Symlink(outside+dir, f.dst+dir))
	}
	f.write(f.dst+"/"+parkingDir+"/16/left", nil)
	before := f.snapshot(outside)
	f.mv("a/in", "in", "m", "z/in/m")
	f.run(protocol.Final)
	f.expectEqualTrees()
	f.Expect(f.snapshot(outside)).To(Equal(before))
}

func TestADamagedPathLeadsNoRenameOutOfTheTarget(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.run(protocol.Prepare)
	f.write(f.src+"/dir/file", nil)
	f.write(f.dst+"/../outside/file", nil)
	draft, err := draftManifest(f.origin())
	f.must(err)
	defer draft.close()
	draft.add("../outside", record{kind: dirRecord, src: stamp{ino: f.stat(f.src + "/dir").Ino}})
	f.must(draft.commit(&volume{dir: f.dst}))
	f.run(protocol.Final)
	f.Expect(f.dst + "/../outside/file").To(BeARegularFile())
}
