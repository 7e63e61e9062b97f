package transfer

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	"github.com/helm-remediator/helm-remediator/e2e/netfs"
	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// keepChanging makes random changes to the source until stop is called.
func (f *fixture) keepChanging(seed uint64) (stop func()) {
	random := rand.New(rand.NewPCG(seed, 1))
	ctx, cancel := context.WithCancel(f.t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for ctx.Err() == nil {
			f.mutate(random, f.src)
		}
	})
	stop = func() { cancel(); writer.Wait() }
	f.t.Cleanup(stop)
	return stop
}

// A sealed or a remote target is not walked again, so there a wrong proof would show in the trees.
func TestWarmPassesBesideABusyWriter(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	for name, migrate := range map[string]func(f *fixture, stopWriter func()){
		"walked": func(f *fixture, stopWriter func()) {
			for range 3 {
				f.run(protocol.Warm)
			}
			stopWriter()
			f.run(protocol.Final)
		},
		"sealed": func(f *fixture, stopWriter func()) {
			f.needStamps()
			f.run(protocol.Warm)
			s := f.standBy(time.Minute)
			s.awaitWaiting()
			stopWriter()
			f.Expect(s.ask(protocol.Request{Stop: "ours", Wait: time.Minute}).Report).To(HaveField("Error", ""))
		},
		"remote": func(f *fixture, stopWriter func()) {
			f.serve(f.dst, netfs.Traits{})
			f.run(protocol.Warm)
			stopWriter()
			f.remount()
			f.run(protocol.Final)
		},
	} {
		for seed := range seeds(1) {
			t.Run(fmt.Sprint(name, " seed ", seed), func(t *testing.T) {
				t.Parallel()
				f := newFixture(t)
				f.plantAll()
				migrate(f, f.keepChanging(seed+1))
				f.expectEqualTrees()
			})
		}
	}
}

func TestWarmPassOutlivesAnRsyncThatAChangeUpsets(t *testing.T) {
	f := newFixture(t)
	f.write(f.src+"/stays", nil)
	f.write(f.src+"/goes", nil)
	f.wrapRsync(`rm "$target/../source/goes" && exit 2; exec "$real" "$@"`)
	f.run(protocol.Warm)
	f.Expect(f.dst + "/stays").To(BeARegularFile())
}

func TestWarmPassOutlivesAFIFOThatTakesTheNameOfAListedFile(t *testing.T) {
	for name, swap := range map[string]string{
		"for good": `rm b/file; mkfifo b/file`,
		// Nothing shows on the file itself that rsync is waiting for the FIFO.
		"while its directory is away": `mv b c; mkdir b; mkfifo b/file
			for i in $(seq 1000); do grep -qE 'wait_for_partner|fifo_open|pipe_wait' /proc/$$/wchan && break; sleep 0.01; done
			rm -r b; mv c b`,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.write(f.src+"/a", noise(1, 1<<20))
			f.write(f.src+"/b/file", noise(2, 10))
			f.write(f.src+"/z/file", noise(3, 10))
			// The first rsync is slowed down, so that the swap falls between its listing of the file and its opening it.
			// The swapper is no child of rsync, because the signal at its end would interrupt the wait.
			f.wrapRsync(`mkdir "$target/../slowed" 2>/dev/null || exec "$real" "$@"
				( (until [ -e "$target/a" ]; do sleep 0.01; done; cd "$target/../source"; ` + swap + `) >/dev/null 2>&1 & )
				exec "$real" --bwlimit=1024 "$@"`)
			opts := f.options(protocol.Warm)
			opts.patience = 2 * time.Second
			f.Expect(f.try(opts).Error).To(BeEmpty())
			f.Expect(os.ReadFile(f.dst + "/z/file")).To(Equal(noise(3, 10)))
			f.run(protocol.Final)
			f.expectEqualTrees()
		})
	}
}

func TestQuietRsyncGoesOnIfTheSourceIsUnchanged(t *testing.T) {
	f := newFixture(t)
	f.write(f.src+"/file", noise(1, 10))
	f.wrapRsync(`mkdir "$target/../slowed" 2>/dev/null && sleep 3 && touch "$target/../waited"; exec "$real" "$@"`)
	f.awaitMinAge()
	opts := f.options(protocol.Warm)
	opts.patience = time.Second
	f.Expect(f.try(opts).Error).To(BeEmpty())
	f.Expect(f.dst + "/../waited").To(BeARegularFile())
}

// rsync prints nothing while it makes symlinks, so a slow batch of them looks just like a blocked one.
func TestQuietRsyncGoesOnWithSymlinksInABusyDirectory(t *testing.T) {
	f := newFixture(t)
	f.must(os.Mkdir(f.src+"/dir", 0o755), os.Symlink("nowhere", f.src+"/dir/symlink"))
	f.wrapRsync(`mkdir "$target/../slowed" 2>/dev/null && touch "$target/../source/dir" && sleep 1 && touch "$target/../waited"; exec "$real" "$@"`)
	opts := f.options(protocol.Warm)
	opts.patience = 300 * time.Millisecond
	f.Expect(f.try(opts).Error).To(BeEmpty())
	f.Expect(f.dst + "/../waited").To(BeARegularFile())
}

// A write sets the ctime first, and then lets the file grow. A stat that races with a change can also mix old and new values.
func TestWarmPassOutlivesAScanThatSawHalfAChange(t *testing.T) {
	t.Parallel()
	for name, tear := range map[string]func(*meta){
		"size":  func(m *meta) { m.Size-- },
		"mtime": func(m *meta) { m.Mtime.Sec-- },
		"mode":  func(m *meta) { m.Mode ^= unix.S_IROTH },
		"owner": func(m *meta) { m.UID++ },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.write(f.src+"/file", noise(1, 10))
			f.awaitMinAge()
			m, seen := f.mover(), f.scan("file")[0].Src
			tear(&seen)
			r := &round{mover: m, flusher: flusher{dst: m.dst, meter: m.meter}}
			_, cancel := r.flusher.guard(t.Context())
			defer cancel(nil)
			defer r.close()
			f.Expect(r.process(t.Context(), []job{{{Path: "file", Src: seen}}})).To(Succeed())

			m.final = true
			f.must(os.Remove(f.dst + "/file"))
			f.Expect(r.process(t.Context(), []job{{{Path: "file", Src: seen}}})).To(MatchError(HavePrefix(`cannot copy "file"`)))
		})
	}
}

func TestWarmPassOutlivesANeighbourThatBecomesAHardLinkOfAFile(t *testing.T) {
	f := newFixture(t)
	// Each file has a second name that the scan does not find.
	for i, dir := range []string{"/a", "/b"} {
		f.write(f.src+dir+"/file", noise(uint64(i), 10))
		f.must(os.Mkdir(f.src+"/.."+dir, 0o755), os.Link(f.src+dir+"/file", f.src+"/.."+dir+"/file"))
	}
	f.wrapRsync(`cd "$target/.."; [ -e gone ] || { mv source/b gone && mv a source/b; }; exec "$real" "$@"`)
	f.run(protocol.Warm)
	f.run(protocol.Final)
	f.expectEqualTrees()
}
