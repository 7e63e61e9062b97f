package inspect

import (
	"context"

	"github.com/helm-remediator/helm-remediator/remediate"
)

// ForeseeRemoval returns a plan with the data that a removal would lose.
func (s *Site) ForeseeRemoval(ctx context.Context, removal remediate.Removal) (*remediate.Plan, error) {
	plan, err := remediate.ForeseeRemoval(ctx, s.requestForController(), removal)
	return s.publish(ctx, plan, err)
}
