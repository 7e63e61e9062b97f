package transfer

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/e2e/netfs"
	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// standing is a Standby mover that runs.
type standing struct {
	*fixture
	in     io.Writer
	out    chan []byte
	cancel func()
	done   chan error
	report string
	number uint64
}

func (f *fixture) standBy(patience time.Duration) *standing {
	ctx, cancel := context.WithCancel(f.t.Context())
	requests, in := io.Pipe()
	lines, out := io.Pipe()
	s := &standing{fixture: f, in: in, out: make(chan []byte, 1000), cancel: cancel, done: make(chan error, 1), report: f.t.TempDir() + "/report"}
	opts := f.options(protocol.Standby)
	opts.Requests, opts.ReportFile, opts.StallTimeout = requests, s.report, patience
	go func() { s.done <- Run(ctx, opts, out) }()
	go func() {
		for scanner := bufio.NewScanner(lines); scanner.Scan(); {
			s.out <- []byte(scanner.Text())
		}
	}()
	f.t.Cleanup(func() { _, _ = in.Close(), out.Close() })
	return s
}

func (s *standing) ask(request protocol.Request) protocol.Reply {
	s.number++
	request.ID, request.Number = s.options(protocol.Standby).ID, s.number
	s.must(json.NewEncoder(s.in).Encode(request))
	for {
		if reply, ok := request.ReadReply(<-s.out); ok {
			return reply
		}
	}
}

func (s *standing) awaitWaiting() {
	s.Eventually(func() protocol.State { return s.ask(protocol.Request{}).State }, time.Minute).Should(Equal(protocol.Waiting))
}

func (s *standing) end() (report protocol.Report, err error) {
	s.Eventually(s.done, time.Minute).Should(Receive(&err))
	stored, readErr := os.ReadFile(s.report)
	s.must(readErr, json.Unmarshal(stored, &report))
	return report, err
}

func TestStandbyMakesTheLastPassWhenAsked(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.needStamps()
	f.must(os.WriteFile(f.src+"/early", []byte("1"), 0o644))
	s := f.standBy(time.Hour)
	s.awaitWaiting()
	f.Expect(os.ReadFile(f.dst + "/early")).To(BeEquivalentTo("1"))

	_, err := io.WriteString(s.in, "\nnoise\n"+`{"id":"another","stop":"theirs"}`+"\n")
	f.must(err, os.WriteFile(f.src+"/late", []byte("2"), 0o644))
	f.Expect(s.ask(protocol.Request{})).To(And(HaveField("State", protocol.Waiting), HaveField("RoundTime", BeNumerically(">", 0))))

	reply := s.ask(protocol.Request{Stop: "ours", Wait: time.Minute})
	f.Expect(reply.Report).To(HaveValue(And(HaveField("Pass", protocol.Final), HaveField("Stop", "ours"), HaveField("Error", ""), HaveField("Files", int64(2)))))
	f.Expect(os.ReadFile(f.dst + "/late")).To(BeEquivalentTo("2"))
	f.Expect(f.dst + "/" + stateDir).NotTo(BeADirectory())

	// The application may have the new volume by now.
	f.must(os.WriteFile(f.dst+"/late", []byte("3"), 0o644))
	f.Expect(s.ask(protocol.Request{Stop: "again"}).Report).To(Equal(reply.Report))
	s.cancel()
	f.Expect(s.end()).To(Equal(*reply.Report))
	f.Expect(os.ReadFile(f.dst + "/late")).To(BeEquivalentTo("3"))
}

func TestStandbyReportsAFailedLastPass(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.needStamps()
	s := f.standBy(time.Hour)
	s.awaitWaiting()
	f.must(os.WriteFile(f.dst+"/"+idFile, []byte("another"), 0o600))
	f.Expect(s.ask(protocol.Request{Stop: "ours", Wait: time.Minute}).Report.Error).To(ContainSubstring("another migration"))
	s.cancel()
	_, err := s.end()
	f.Expect(err).To(HaveOccurred())
}

func TestStandbyThatIsNotAskedLeavesAWarmCopy(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.must(os.WriteFile(f.src+"/file", nil, 0o644))
	// The same limit holds for the warm pass, whose flushes may wait for a busy disk.
	f.Expect(f.standBy(15 * time.Second).end()).To(And(HaveField("Pass", protocol.Warm), HaveField("Stop", ""), HaveField("Files", int64(1))))
	f.Expect(f.dst + "/" + idFile).To(BeARegularFile())
}

func TestNoMoverStandsByOnANetworkSource(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.serve(f.src, netfs.Traits{})
	f.Expect(f.standBy(time.Hour).end()).To(And(HaveField("Pass", protocol.Warm), HaveField("FullCompare", ContainSubstring("FUSE"))))
}

func (s *standing) meteredFinal() (report protocol.Report, unproven int64) {
	s.t.Helper()
	reply := s.ask(protocol.Request{Stop: "ours", Wait: time.Minute})
	s.cancel()
	s.Expect(reply.Report).To(HaveValue(HaveField("Error", "")))
	s.expectEqualTrees()
	return *reply.Report, reply.Progress.BytesTotal
}

// This test runs alone, because another test's child could close the manifest late, between its fork and exec.
func TestAMoverThatStandsByKeepsTheTargetToItself(t *testing.T) {
	f := newFixture(t)
	f.needStamps()
	f.plantFew()
	f.warmUntilProven()
	s := f.standBy(time.Hour)
	s.awaitWaiting()
	f.Expect(f.failure(protocol.Warm)).To(ContainSubstring("another mover"))
	listed := f.watchReads("/a", "/e/inner")
	s.Expect(s.ask(protocol.Request{Stop: "ours", Wait: time.Minute}).Report.Error).To(BeEmpty())
	s.cancel()
	f.Expect(listed()).To(BeFalse())
	f.expectEqualTrees()
}

func TestWhatACopyLeavesBehindInASealedTargetGoes(t *testing.T) {
	f := newFixture(t)
	f.needStamps()
	f.write(f.src+"/dir/file", []byte("old"))
	f.awaitMinAge()
	// Each round copies as much as the one before, so none finds the litter of the second.
	f.wrapRsync(`"$real" "$@" && touch "$target/dir/litter" && echo -n new >"$target/../source/dir/file"; sleep 0.02`)
	s := f.standBy(time.Hour)
	s.awaitWaiting()
	f.Expect(f.dst + "/dir/litter").To(BeARegularFile())
	f.wrapRsync(`exec "$real" "$@"`)
	s.meteredFinal()
}
