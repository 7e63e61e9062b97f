package transfer

import (
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

func TestAFinalPassThatWasStoppedAtItsEndCanBeRunAgain(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(f *fixture){
		"only the mark is left":         func(f *fixture) { f.write(f.dst+"/"+idFile, []byte("one")) },
		"only its directory is left":    func(f *fixture) { f.must(os.Mkdir(f.dst+"/"+stateDir, 0o700)) },
		"the top's time is not yet set": func(f *fixture) { f.must(setMtime(f.dst, 5, 0)) },
		"only the report is lost":       func(*fixture) {},
	} {
		for _, root := range []bool{true, false} {
			t.Run(name+map[bool]string{true: " by root", false: " by the workload"}[root], func(t *testing.T) {
				t.Parallel()
				f := newFixture(t)
				var exempt []string
				if root {
					f.asPodRoot().plantAll()
				} else {
					f.asWorkload().plantCommon()
					f.giveToWorkload()
					exempt = []string{top, lostAndFound}
				}
				first := f.run(protocol.Final)
				leave(f)
				if !root {
					_, _ = os.Chown(f.dst+"/"+stateDir, appUser, appGroup), os.Chown(f.dst+"/"+idFile, appUser, appGroup)
				}
				f.Expect(f.run(protocol.Final)).To(And(HaveField("Files", first.Files), HaveField("Bytes", first.Bytes), HaveField("CopiedFiles", BeZero())))
				f.expectEqualTrees(exempt...)
			})
		}
	}
}

func TestAnUnmarkedTargetThatDiffersIsLeftAlone(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(f *fixture){
		"one byte":     func(f *fixture) { f.overwrite(f.dst+"/dir/file", 3, "x") },
		"a linked one": func(f *fixture) { f.overwrite(f.dst+"/link", 3, "x") },
		"a mode":       func(f *fixture) { f.must(os.Chmod(f.dst+"/dir", 0o700)) },
		"a file more":  func(f *fixture) { f.write(f.dst+"/more", nil) },
		"a file less":  func(f *fixture) { f.write(f.src+"/more", nil) },
		"other state":  func(f *fixture) { f.write(f.dst+"/"+stateDir+"/other", nil) },
		"another mark": func(f *fixture) { f.write(f.dst+"/"+idFile, []byte("two")) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.write(f.src+"/dir/file", []byte("contents"))
			f.write(f.src+"/linked", []byte("contents"))
			f.must(os.Link(f.src+"/linked", f.src+"/link"))
			f.awaitMinAge()
			f.run(protocol.Final)
			change(f)
			before := f.ctimes(f.dst)
			f.Expect(f.try(f.options(protocol.Final)).ForeignTarget).To(BeTrue())
			f.Expect(f.ctimes(f.dst)).To(Equal(before))
		})
	}
}

func TestTheSourceUnderAnotherMountIsNotItsCopy(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	f := newFixture(t)
	f.write(f.src+"/dir/file", noise(1, 10))
	f.mount("overlay", f.dst, "overlay", 0, "lowerdir="+f.src+":"+t.TempDir())
	f.Expect(f.try(f.options(protocol.Final)).ForeignTarget).To(BeTrue())
}

func TestNoProcessOfRsyncOutlivesAKilledMover(t *testing.T) {
	f := newFixture(t)
	f.write(f.src+"/file", nil)
	// Like rsync, it forks, and it starts work once it has its list.
	f.wrapRsync(`cat >/dev/null; sleep 600 & echo $$ $! >"$target/../pids"; wait`)
	cmd := f.command(f.options(protocol.Warm))
	f.must(cmd.Start())
	var pids []string
	f.Eventually(func() []string {
		text, _ := os.ReadFile(f.dst + "/../pids")
		pids = strings.Fields(string(text))
		return pids
	}, time.Minute).Should(HaveLen(2))
	f.must(cmd.Process.Signal(unix.SIGKILL))
	f.Expect(cmd.Wait()).NotTo(Succeed())
	for _, pid := range pids {
		f.Eventually(func() string {
			// That of a process which has ended is empty, even before it is reaped.
			line, _ := os.ReadFile("/proc/" + pid + "/cmdline")
			return string(line)
		}, 10*time.Second).Should(BeEmpty())
	}
}
