package cluster

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"

	"github.com/helm-remediator/helm-remediator/internal/access"
)

const (
	// trustFor is how long after an answer a cluster is taken to be there.
	trustFor     = 5 * time.Second
	probeTimeout = 10 * time.Second
	maxProbeWait = time.Minute
)

// connection holds the clients for one address. Another cluster is first probed in the background,
// so that one which does not answer delays no other release.
type connection struct {
	address access.Address
	clock   clock.PassiveClock
	// answered is when the cluster last answered, in Unix nanoseconds. A failed request clears it.
	answered atomic.Int64

	mu      sync.Mutex
	clients *access.Clients
	probing bool
	err     error
	backOff time.Duration
	// downSince is when the probes began to fail.
	downSince time.Time
	retryAt   time.Time
	// outage counts the times that the cluster has come back, so that each outage gets its own event.
	outage int
}

// isTrusted reports whether the cluster has answered a moment ago. The caller holds the lock.
func (c *connection) isTrusted() bool {
	return c.clients != nil && c.err == nil && c.clock.Since(time.Unix(0, c.answered.Load())) < trustFor
}

// probe finds out whether the cluster answers. It makes the clients if none are known.
func (c *connection) probe(ctx context.Context, id *access.Identity, known *access.Clients) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var err error
	if known == nil {
		known, err = id.Dial(ctx, c.address, func(next http.RoundTripper) http.RoundTripper { return observer{next, c} })
	}
	if err == nil {
		err = known.Ping(ctx)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.downSince = c.clock.Now()
	}
	if c.err != nil && err == nil {
		c.outage++
	}
	c.probing, c.err = false, err
	if err == nil {
		c.clients, c.backOff = known, 0
	} else {
		c.backOff = min(max(2*c.backOff, time.Second), maxProbeWait)
		c.retryAt = c.clock.Now().Add(c.backOff)
	}
}

// Outage returns for how long the release's cluster has not answered, and why. Both are zero if it answers.
func (m *Memory) Outage() (time.Duration, error) {
	c := m.connection
	if c == nil {
		return 0, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		return 0, nil
	}
	return c.clock.Since(c.downSince), fmt.Errorf("the release's cluster does not answer: %w", c.err)
}

// observer notes whether a cluster answers.
type observer struct {
	next       http.RoundTripper
	connection *connection
}

func (o observer) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := o.next.RoundTrip(request)
	if err == nil {
		o.connection.answered.Store(o.connection.clock.Now().UnixNano())
	} else {
		o.connection.answered.Store(0)
	}
	return response, err
}
