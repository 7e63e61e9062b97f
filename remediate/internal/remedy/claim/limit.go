package claim

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
)

// weighStop compares a claim's stop with the release's limit on downtime.
func (c *candidate) weighStop(use consumer.Usage, stop estimate) error {
	err := c.checkLimit(use)
	if err == nil {
		c.warnOfOverrun(use, stop)
	}
	return err
}

// checkLimit fails if nothing could hold the claim's stop to the limit.
func (c *candidate) checkLimit(use consumer.Usage) error {
	limit, err := c.draft.Offered.MaxDowntime.Limit()
	switch {
	case !slices.ContainsFunc(use.Consumers, stopsRunning):
		return nil
	case err != nil:
		return step.Failf("%w", err)
	case limit == 0:
		return nil
	}
	return checkRestartable(use.Consumers)
}

// warnOfOverrun has the plan say so if the stop is likely to be cut short.
func (c *candidate) warnOfOverrun(use consumer.Usage, stop estimate) {
	limit, _ := c.draft.Offered.MaxDowntime.Limit()
	if limit == 0 || !slices.ContainsFunc(use.Consumers, stopsRunning) {
		return
	}
	if c.Heir != nil && slices.ContainsFunc(c.work.Groups, func(g *group) bool { return c.followsMoveOf(g, use.Consumers) }) {
		c.draft.Overruns = append(c.draft.Overruns, fmt.Sprintf(
			"The plan has several stops that move claims. Only the first can be cut short, so the others may exceed the max-downtime of %s.", limit))
	}
	if c.inspectsInStop() && c.heirHasVolume {
		stop.time += moverStop.time
		stop.because = cmp.Or(stop.because, moverStop.because)
	}
	if consumer.IsAbrupt(use.Pod) {
		stop.time += consumer.KillTime
		stop.because = cmp.Or(stop.because, "its pods have no grace period, and must be given time to be killed")
	}
	if stop.time+timeToGoBack > limit {
		c.draft.Overruns = append(c.draft.Overruns, fmt.Sprintf(
			"The stop for claim %s may need %s, because %s. The max-downtime of %s leaves it %s. A stop that needs longer is cut short, and the plan may then fail.",
			c.Name, stop.time, stop.because, limit, limit-timeToGoBack))
	}
}

// followsMoveOf reports whether a group moves claims in another stop than the candidate's.
func (c *candidate) followsMoveOf(g *group, consumers []consumer.Consumer) bool {
	return g.hasMove() && !slices.ContainsFunc(consumers, func(user consumer.Consumer) bool { return g.sharesStop(c.planned, user) })
}

func stopsRunning(c consumer.Consumer) bool { return !c.Suspends() }

// checkRestartable fails for a consumer whose downtime is in somebody else's hands.
func checkRestartable(consumers []consumer.Consumer) error {
	if i := slices.IndexFunc(consumers, byHand); i >= 0 {
		return step.Failf("only you can stop and start %s, so the controller cannot keep to %s: remove that annotation", consumers[i], v1alpha1.MaxDowntimeAnnotation)
	}
	return nil
}

// limitText says what the limit on downtime does to the plan.
func (c *candidate) limitText(use consumer.Usage) string {
	limit, _ := c.draft.Offered.MaxDowntime.Limit()
	if limit == 0 || !slices.ContainsFunc(use.Consumers, byUs) {
		return ""
	}
	return fmt.Sprintf(" If a stop would exceed %s, the application is started on its old volume. Its own start-up comes on top.", limit)
}
