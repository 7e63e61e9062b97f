package claim

import (
	"context"
	"slices"

	"github.com/helm-remediator/helm-remediator/internal/step"
)

// watch has some steps, in which the application runs, first look whether it has been interrupted. That matters to all of the claims.
func (s *stop) watch(steps []step.Step) {
	for i, one := range steps {
		steps[i].Do = func(ctx context.Context, env *step.Env) (step.Result, error) {
			for _, claim := range s.layouts {
				if claim.watch == nil {
					continue
				}
				if err := claim.watch(ctx, env); err != nil {
					return step.Result{}, err
				}
			}
			return one.Do(ctx, env)
		}
	}
}

// watchStop surrounds the wait for the application's pods. The second look sees a pod that has gone just after the first.
func (s *stop) watchStop(awaitStopped step.Func) step.Func {
	looks := s.checks(func(c layout) step.Func { return c.watchStop })
	if len(looks) == 0 {
		return awaitStopped
	}
	return inTurn(slices.Concat(looks, []step.Func{awaitStopped}, looks)...)
}
