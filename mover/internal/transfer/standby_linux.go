package transfer

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"sync"
	"time"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// standby is a mover that starts before the application stops, and makes the last pass when the controller asks for it.
type standby struct {
	opts Options
	// asked is closed when the last pass is requested, and ended is closed when its report is ready.
	asked, ended chan struct{}

	mu    sync.Mutex
	out   io.Writer
	state protocol.State
	meter *meter
	stop  string
	// roundTime is that of the warm pass.
	roundTime time.Duration
	report    *protocol.Report
}

// linger is how long a mover keeps answering after its last pass. If no request gets through, the controller reads the
// termination message instead.
const linger = 5 * time.Second

// standBy makes a warm pass, waits for the request, and makes the last pass. A waiting mover keeps the old volume attached
// to its node, so it waits no longer than the stall timeout.
func standBy(ctx context.Context, opts Options, out io.Writer) error {
	s := &standby{opts: opts, out: out, asked: make(chan struct{}), ended: make(chan struct{}), state: protocol.CatchingUp, meter: &meter{}}
	go s.listen()
	opts.Pass, opts.seal = protocol.Warm, &seal{}
	defer opts.seal.release()
	report, err := runPass(ctx, opts, s.meter, s)
	s.with(func() { s.roundTime = report.RoundTime })
	// A mount that was made while others wrote may show stale data, unless its stamps are reliable.
	if err != nil || report.FullCompare != "" || !s.awaitRequest(ctx) {
		return cmp.Or(err, publish(report, opts.ReportFile, s))
	}
	opts.Pass = protocol.Final
	report, err = runPass(ctx, opts, s.meter, s)
	report.Stop = s.stop
	err = cmp.Or(err, publish(report, opts.ReportFile, s))
	s.with(func() { s.state, s.report = protocol.Finished, &report })
	close(s.ended)
	wait(ctx, nil, linger)
	return err
}

func (s *standby) with(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// Write keeps progress lines and replies from being interleaved.
func (s *standby) Write(line []byte) (n int, err error) {
	s.with(func() { n, err = s.out.Write(line) })
	return n, err
}

func wait(ctx context.Context, until <-chan struct{}, limit time.Duration) {
	select {
	case <-until:
	case <-ctx.Done():
	case <-time.After(limit):
	}
}

func (s *standby) awaitRequest(ctx context.Context) (asked bool) {
	s.with(func() { s.state, s.meter = protocol.Waiting, &meter{} })
	wait(ctx, s.asked, s.opts.StallTimeout)
	s.with(func() {
		asked = s.state == protocol.Finishing
		if !asked {
			s.state = protocol.Finished
		}
	})
	return asked
}

func (s *standby) listen() {
	for lines := bufio.NewScanner(s.opts.Requests); lines.Scan(); {
		var request protocol.Request
		if json.Unmarshal(lines.Bytes(), &request) == nil && request.ID == s.opts.ID {
			go s.answer(request)
		}
	}
}

func (s *standby) answer(request protocol.Request) {
	s.with(func() {
		if request.Stop != "" && s.state == protocol.Waiting {
			s.state, s.stop = protocol.Finishing, request.Stop
			close(s.asked)
		}
	})
	wait(context.Background(), s.ended, request.Wait)
	reply := protocol.Reply{To: request.Number}
	s.with(func() {
		reply.State, reply.Progress, reply.Report, reply.RoundTime = s.state, s.meter.read(), s.report, s.roundTime
	})
	// The controller asks again if it misses a reply.
	_ = json.NewEncoder(s).Encode(reply)
}
