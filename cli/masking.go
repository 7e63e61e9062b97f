package cli

import (
	"context"
	"sync"
	"time"

	"github.com/helm-remediator/helm-remediator/controller/flux"
	"github.com/helm-remediator/helm-remediator/remediate/mask"
)

const (
	// maskingTime is how long a release's cluster may take, before all is hidden that may be a value.
	maskingTime = 5 * time.Second
	// maskedAtOnce bounds the requests for a fleet.
	maskedAtOnce = 16
)

// hideSecrets masks what others have written of releases: Flux's conditions, and the plans of earlier versions.
// Plans that are made here, and those that the controller saves, are masked already. It comes last before the output.
func (c *cluster) hideSecrets(ctx context.Context, subjects ...*subject) {
	var all sync.WaitGroup
	turns := make(chan struct{}, maskedAtOnce)
	for _, of := range subjects {
		// A fleet costs no request for a release that is healthy.
		if !of.IsFailing() && (len(subjects) > 1 || of.Release == nil || len(of.Remediations) == 0) {
			continue
		}
		turns <- struct{}{}
		all.Go(func() {
			defer func() { <-turns }()
			m := c.secretsOf(ctx, of)
			of.Release = flux.Masked(of.Release, m)
			for _, rem := range of.Remediations {
				m.Published(&rem.Status)
				m.Status(&rem.Status)
			}
			if of.named != nil {
				m.Published(&of.named.Status)
				m.Status(&of.named.Status)
			}
		})
	}
	all.Wait()
}

// secretsOf does not rely on the context, which the discovery of another cluster ignores.
func (c *cluster) secretsOf(ctx context.Context, of *subject) *mask.Mask {
	ctx, cancel := context.WithTimeout(ctx, maskingTime)
	defer cancel()
	learnt, hr := make(chan *mask.Mask, 1), of.Release
	go func() { learnt <- c.Secrets(ctx, hr) }()
	select {
	case m := <-learnt:
		return m
	case <-ctx.Done():
		return &mask.Mask{Blind: true}
	}
}
