package cli

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/mask"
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
		// A fleet costs no request for a release that is healthy, unless an earlier version has written a plan for it.
		unmasked := slices.ContainsFunc(of.Remediations, isUnmasked)
		if of.Release == nil && unmasked {
			// With the release, the way to its Secrets is gone.
			maskPlans(of, &mask.Mask{Blind: true}, isUnmasked)
		}
		if of.Release == nil || !of.IsFailing() && !unmasked && (len(subjects) > 1 || len(of.Remediations) == 0) {
			continue
		}
		turns <- struct{}{}
		all.Go(func() {
			defer func() { <-turns }()
			m := c.secretsOf(ctx, of)
			of.Release = flux.Masked(of.Release, m)
			for _, rem := range of.Remediations {
				if !isUnmasked(rem) {
					m.Published(&rem.Status)
				}
			}
			maskPlans(of, m, func(*v1alpha1.Remediation) bool { return true })
		})
	}
	all.Wait()
}

// isUnmasked reports whether an earlier version has written a plan. Those recorded no installation.
func isUnmasked(rem *v1alpha1.Remediation) bool { return rem.Status.Installation == nil }

func maskPlans(of *subject, m *mask.Mask, wanted func(*v1alpha1.Remediation) bool) {
	for _, rem := range append(slices.Clip(of.Remediations), of.named) {
		if rem != nil && wanted(rem) {
			m.Status(&rem.Status)
		}
	}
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
