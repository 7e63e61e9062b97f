package plans

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
)

const (
	// maskingTime is how long a release's cluster may take. After that, everything is hidden that could be a Secret's value.
	maskingTime = 5 * time.Second
	// maskedAtOnce bounds the requests for a fleet.
	maskedAtOnce = 16
)

// HideSecrets masks what others have written of releases: Flux's conditions, a diagnosis, and the plans of earlier versions.
// Plans that are made here, and those that the controller saves, are masked already. Call it just before printing.
func (c *Client) HideSecrets(ctx context.Context, subjects ...*Subject) {
	var all errgroup.Group
	all.SetLimit(maskedAtOnce)
	for _, of := range subjects {
		// A fleet costs no request for a release that is healthy, unless an earlier version has written a plan for it.
		unmasked := slices.ContainsFunc(of.Remediations, isUnmasked)
		if of.Release == nil && unmasked {
			// Without the release, nothing says which Secrets it has used.
			maskPlans(of, &mask.Mask{Blind: true}, isUnmasked)
		}
		if of.Release == nil || !of.IsFailing() && of.Diagnosis == nil && !unmasked && (len(subjects) > 1 || len(of.Remediations) == 0) {
			continue
		}
		all.Go(func() error {
			hr := of.Release
			m, err := kube.Within(ctx, maskingTime, func(ctx context.Context) (*mask.Mask, error) { return c.Inspector.Secrets(ctx, hr), nil })
			if err != nil {
				m = &mask.Mask{Blind: true}
			}
			of.Release = flux.Masked(of.Release, m)
			if of.Diagnosis != nil {
				of.Diagnosis.Hide(hr, m)
			}
			for _, rem := range of.Remediations {
				if !isUnmasked(rem) {
					m.Published(&rem.Status)
				}
			}
			maskPlans(of, m, func(*v1alpha1.Remediation) bool { return true })
			return nil
		})
	}
	_ = all.Wait()
}

// isUnmasked reports whether an earlier version has written a plan. Those recorded no installation.
func isUnmasked(rem *v1alpha1.Remediation) bool { return rem.Status.Installation == nil }

func maskPlans(of *Subject, m *mask.Mask, wanted func(*v1alpha1.Remediation) bool) {
	for _, rem := range append(slices.Clip(of.Remediations), of.Named) {
		if rem != nil && wanted(rem) {
			m.Status(&rem.Status)
		}
	}
}
