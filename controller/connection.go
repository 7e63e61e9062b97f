package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// errConnecting ends a pass that has to wait for another cluster. The release is woken when there is news.
var errConnecting = errors.New("connecting to the release's cluster")

const (
	// trustFor is how long after an answer a cluster is taken to be there.
	trustFor     = 5 * time.Second
	probeTimeout = 10 * time.Second
	maxProbeWait = time.Minute
)

// connection reaches another cluster off the workers, so that one which does not answer delays no other release.
type connection struct {
	address
	clock clock.PassiveClock
	// answered is when the cluster last answered, in Unix nanoseconds. A failed request clears it.
	answered atomic.Int64

	mu      sync.Mutex
	clients *clients
	probing bool
	err     error
	backOff time.Duration
	// downSince is when the probes began to fail.
	downSince time.Time
	retryAt   time.Time
	// outage counts the times that the cluster has come back, so that each loss of it is told.
	outage int
}

// connect returns the release's clients, or errConnecting.
func (p *pass) connect(ctx context.Context) (*clients, error) {
	if err := p.followFlags(ctx); err != nil {
		return nil, err
	}
	if err := p.followed.orLookAsSelf(ctx, p.Release, p.Settings); err != nil {
		return nil, err
	}
	to, err := p.followed.addressOf(ctx, p.Release)
	if err != nil {
		return nil, err
	}
	if p.memo.connection == nil || p.memo.connection.address != to {
		p.memo.stopWatching()
		p.memo.connection = &connection{address: to, clock: p.Clock}
	}
	c := p.memo.connection
	c.mu.Lock()
	defer c.mu.Unlock()
	p.concern(v1alpha1.ReasonClusterUnreachable, c.err != nil && !errors.As(c.err, &unusableKubeConfig{}))
	if !to.isRemote() && c.clients == nil {
		if c.clients, err = p.identity.dial(ctx, to, nil); err != nil {
			return nil, err
		}
	}
	if !to.isRemote() || c.clients != nil && c.err == nil && c.clock.Since(time.Unix(0, c.answered.Load())) < trustFor {
		return c.clients, nil
	}
	if errors.As(c.err, &unusableKubeConfig{}) {
		return nil, c.err
	}
	if wait := p.until(c.retryAt); wait > 0 {
		p.lookAgain(wait)
	} else if !c.probing {
		c.probing = true
		go p.probe(p.key, c, c.clients)
	}
	if c.err != nil {
		// The key leaves out the error, whose ports and timings differ each time.
		if err := p.event(ctx, fmt.Sprint("unreachable/", c.outage), v1alpha1.ReasonClusterUnreachable,
			"The release's cluster does not answer. We keep trying: "+kube.Shorten(c.err.Error(), 300)); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "An event could not be written", "reason", v1alpha1.ReasonClusterUnreachable)
		}
	}
	return nil, errConnecting
}

func (r *reconciler) probe(key client.ObjectKey, c *connection, known *clients) {
	ctx, cancel := context.WithTimeout(r.life, probeTimeout)
	defer cancel()
	var err error
	if known == nil {
		known, err = r.identity.dial(ctx, c.address, func(next http.RoundTripper) http.RoundTripper { return observer{next, c} })
	}
	if err == nil {
		err = known.raw.Get().AbsPath("/api").Do(ctx).Error()
	}
	c.mu.Lock()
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
	c.mu.Unlock()
	r.wake(key)
}

// downFor returns for how long the cluster has not answered.
func (c *connection) downFor() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		return 0
	}
	return c.clock.Since(c.downSince)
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
