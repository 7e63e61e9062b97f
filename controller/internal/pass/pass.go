// Package pass holds what all parts of one reconcile of one HelmRelease have in common.
package pass

import (
	"context"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// Pass is one reconcile of one HelmRelease. It never waits, but asks for another pass.
type Pass struct {
	// Subject is the release with its Remediations, as last read or written.
	policy.Subject
	Key client.ObjectKey
	// Client reads from the API server, and not from the cache.
	Client client.Client
	Clock  clock.PassiveClock
	// DiagnoseOnly forbids all writes but those of Remediations and events.
	DiagnoseOnly bool

	next time.Duration
}

// RequeueAfter asks for another pass after this long at the latest.
func (p *Pass) RequeueAfter(after time.Duration) {
	after = max(after, time.Millisecond)
	if p.next == 0 || after < p.next {
		p.next = after
	}
}

// Next returns the shortest time that RequeueAfter was given, or 0.
func (p *Pass) Next() time.Duration { return p.next }

// Until returns how long it is until a time.
func (p *Pass) Until(t time.Time) time.Duration { return -p.Clock.Since(t) }

// PatchRelease changes the HelmRelease, and fails if anybody has written it since it was read.
// It makes no request if the change leaves the release as it is, or under DiagnoseOnly.
func (p *Pass) PatchRelease(ctx context.Context, change func(*helmv2.HelmRelease)) error {
	if p.DiagnoseOnly {
		return nil
	}
	hr := p.Release.DeepCopy()
	if err := kube.Patch(ctx, p.Client, hr, func() { change(hr) }); err != nil {
		return err
	}
	p.Release = hr
	return nil
}
