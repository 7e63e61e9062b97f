package claim

import (
	"slices"

	"github.com/helm-remediator/helm-remediator/internal/step"
)

// watch has some steps, in which the application runs, first look whether it has been interrupted. That matters to all of the claims.
func (s *stop) watch(steps []step.Step) {
	looks := inTurn(s.checks(func(c layout) step.Func { return c.watch })...)
	for i := range steps {
		steps[i].Do = inOrder(looks, steps[i].Do)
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
