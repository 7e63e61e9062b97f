package remediate

import (
	"context"
	"slices"

	"github.com/helm-remediator/helm-remediator/remediate/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// Listed is this package with one more entry in its list of remedies.
type Listed struct{ remedy.Remedy }

func (l Listed) all() []remedy.Remedy { return append(slices.Clone(remedies), l.Remedy) }

func (l Listed) Suspicious(failure string) bool { return suspicious(failure, l.all()) }

func (l Listed) Diagnose(ctx context.Context, request Request, failure string) (*Plan, error) {
	return diagnoseWith(ctx, request, failure, l.all())
}

func (l Listed) StepsOf(plan *Plan, setup remedy.Setup) ([]step.Step, error) {
	return plan.steps(l.all(), setup)
}
