package harness

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/sets"
)

const loadLimit = 15 * time.Minute

// LoadPause is the time between a Load's records, and so how exact its measure of downtime is.
var LoadPause = 50 * time.Millisecond

// Each request has its own connection, since an open one outlives its Service. The short dial
// time-out keeps TCP's one-second retransmission out of the measured gaps.
var loadClient = &http.Client{
	Timeout: 10 * time.Second,
	Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       (&net.Dialer{Timeout: 250 * time.Millisecond}).DialContext,
	},
}

// A Load posts numbered records to a writer, one at a time, until it is stopped, the test ends or
// 15 minutes have passed.
type Load struct {
	t      testing.TB
	cancel context.CancelFunc
	done   chan struct{}

	mu          sync.Mutex
	report      Report
	lastSuccess time.Time
}

// A Report is what a client saw from its first acknowledged record on.
type Report struct {
	Acknowledged []string
	Failed       int
	LastError    error
	// LongestGap is the downtime: the longest time between two acknowledged records.
	LongestGap time.Duration
	// Outages are the gaps of more than a second, in order.
	Outages []time.Duration
}

// Hammer starts a load on a host and port, and returns once a record is acknowledged.
func Hammer(t testing.TB, address string) *Load {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), loadLimit)
	l := &Load{t: t, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(l.done)
		for id, n := rand.String(8), 1; ctx.Err() == nil; n++ {
			record := fmt.Sprintf("%s-%08d", id, n)
			l.note(record, post(address, record))
			time.Sleep(LoadPause)
		}
	}()
	l.WaitMore(1)
	return l
}

func post(address, record string) error {
	response, err := loadClient.Post("http://"+address, "text/plain", strings.NewReader(record))
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the writer answered %s", response.Status)
	}
	return nil
}

func (l *Load) note(record string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	started := !l.lastSuccess.IsZero()
	if err != nil {
		l.report.LastError = err
		if started {
			l.report.Failed++
		}
		return
	}
	if started {
		gap := time.Since(l.lastSuccess)
		if l.report.LongestGap = max(l.report.LongestGap, gap); gap > time.Second {
			l.report.Outages = append(l.report.Outages, gap)
		}
	} else {
		l.report.LastError = nil
	}
	l.lastSuccess = time.Now()
	l.report.Acknowledged = append(l.report.Acknowledged, record)
}

// Report returns what the load has seen so far.
func (l *Load) Report() Report {
	l.mu.Lock()
	defer l.mu.Unlock()
	report := l.report
	report.Acknowledged = slices.Clip(report.Acknowledged)
	return report
}

// WaitMore waits until n more records are acknowledged.
func (l *Load) WaitMore(n int) {
	l.t.Helper()
	goal := len(l.Report().Acknowledged) + n
	Eventually(l.t, "the writer to acknowledge records", func(g gomega.Gomega) {
		report := l.Report()
		g.Expect(len(report.Acknowledged)).To(gomega.BeNumerically(">=", goal), "last error: %v", report.LastError)
	})
}

// Stop waits for one more acknowledged record, so that no outage is left unmeasured, and ends the load.
func (l *Load) Stop() Report {
	l.t.Helper()
	l.WaitMore(1)
	l.cancel()
	<-l.done
	return l.Report()
}

// Verify returns an error unless each acknowledged record is in one of these directories. Give
// several only for replicas that share the load.
func (r Report) Verify(dirs ...string) error {
	missing := sets.New(r.Acknowledged...)
	for _, dir := range dirs {
		records, err := os.ReadFile(filepath.Join(dir, "records.log"))
		if err != nil {
			return err
		}
		missing.Delete(strings.Split(string(records), "\n")...)
	}
	if missing.Len() > 0 {
		return fmt.Errorf("%d of %d acknowledged records are not in %v; the first is %s",
			missing.Len(), len(r.Acknowledged), dirs, sets.List(missing)[0])
	}
	return nil
}
