package claim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/copier"
)

const (
	// timeToGoBack is the part of a limit that is kept for lifting the fence and starting the consumers.
	timeToGoBack = 2 * time.Second
	// maxTries is how many stops a group gets.
	maxTries = 3
	// breather is how long the application runs after a stop that was cut short. It grows with each try.
	breather = 10 * time.Second
	// Without a limit, a stop may take farPast times its forecast, and at least minAllowance. That doubles with each try.
	farPast      = 4
	minAllowance = 20 * time.Second
)

// tries counts a group's stops that were cut short.
type tries struct {
	Missed int `json:"missed,omitempty"`
	// Resting is set from such a stop until the application has had its breather.
	Resting bool `json:"resting,omitempty"`
}

// due returns a deadline. Missed ends the sentence "The stop ...".
func (s *stop) due(left time.Duration, missed string, args ...any) *step.Due {
	return &step.Due{Left: left, Missed: fmt.Sprintf("the stop for %s ", s) + fmt.Sprintf(missed, args...)}
}

// usersDeadline returns the deadline that follows from the release's annotation. The limit is read anew each time, so that it can be changed in a stop.
func (s *stop) usersDeadline(env *step.Env) *step.Due {
	limit, err := env.MaxDowntime().Limit()
	if err != nil {
		// Whoever has spoilt the limit in the middle of a stop has not asked for a longer one.
		limit = terms.MinDowntime
	}
	since := s.StoppedAt()
	if limit == 0 || since.IsZero() {
		return nil
	}
	return s.due(limit-timeToGoBack-env.Since(since), "would have exceeded the max-downtime of %s", limit)
}

// ownDeadline returns the deadline of a stop that should be short, where the user has set none. It does not count the application's
// shutdown, nor the time for which no controller ran. The last try has none, because the user has not asked us to fail instead.
func (s *stop) ownDeadline(env *step.Env) *step.Due {
	if s.tries.Missed >= maxTries-1 || !env.MayRetreat() || s.StoppedAt().IsZero() || len(s.Renames) > 0 || slices.ContainsFunc(s.Consumers, byHand) {
		return nil
	}
	var forecast time.Duration
	for _, claim := range s.layouts {
		expected := claim.lastPass().Expected
		if expected == 0 {
			return nil
		}
		forecast = max(forecast, expected)
	}
	allowed := max(farPast*forecast, minAllowance) << s.tries.Missed
	return s.due(allowed-s.quietFor(env), "has taken %s, against an estimate of %s", allowed.Round(time.Second), forecast.Round(time.Second))
}

// quietFor returns the time since this try first asked for it, which it does once the application's pods have gone.
func (s *stop) quietFor(env *step.Env) time.Duration {
	return env.Elapsed(fmt.Sprintf("stop/%s/%d/%d", s.ID, env.Status.Run.Round, env.Status.Run.Retreats))
}

// usersDeadlineOr puts the user's limit before one of ours.
func (s *stop) usersDeadlineOr(own step.Deadline) step.Deadline {
	return func(env *step.Env) *step.Due {
		if due := s.usersDeadline(env); due != nil {
			return due
		}
		return own(env)
	}
}

// bound gives steps a deadline.
func bound(steps []step.Step, by step.Deadline, overdue func(cause string) (step.Result, error)) {
	for i := range steps {
		steps[i].Deadline, steps[i].Overdue = by, overdue
	}
}

// goBack starts the application on its old volume. The stop is tried again, or the plan fails.
func (s *stop) goBack(cause string) (step.Result, error) {
	switch {
	case len(s.Renames) > 0:
		// A repaired workload may use the new name, so it runs again only once the whole plan has gone back.
		return step.Result{}, step.Failf("%s. Raise %s, and try again", cause, v1alpha1.MaxDowntimeAnnotation)
	case s.tries.Missed >= maxTries-1:
		return step.Result{}, step.Failf("%s, in each of %d tries. Raise %s, and try again", cause, maxTries, v1alpha1.MaxDowntimeAnnotation)
	}
	s.tries.Missed, s.tries.Resting = s.tries.Missed+1, true
	return step.Retreat(s.RetreatTo, "%s", cause)
}

// checkLimit keeps the application up if its limit, which may be newer than the plan, cannot be applied.
func (s *stop) checkLimit(_ context.Context, env *step.Env) (step.Result, error) {
	if env.MaxDowntime() == "" || !slices.ContainsFunc(s.Consumers, stopsRunning) {
		return step.Skip()
	}
	if err := checkRestartable(s.Consumers); err != nil {
		return step.Result{}, err
	}
	if _, err := env.MaxDowntime().Limit(); err != nil {
		return step.Wait("a valid limit: %v", err)
	}
	return step.Skip()
}

// checkForecast spares the application a stop that is all but sure to be cut short, unless somebody has approved the plan knowing that.
func (s *stop) checkForecast(_ context.Context, env *step.Env) (step.Result, error) {
	limit, _ := env.MaxDowntime().Limit()
	if limit == 0 || env.Status.MayOverrun || !slices.ContainsFunc(s.Consumers, stopsRunning) {
		return step.Skip()
	}
	for _, claim := range s.layouts {
		if measured := claim.lastPass().Measured; measured > farPast*limit {
			return step.Result{}, step.Failf("the first copy of %s has shown that the last pass would take about %s. Raise %s from %s, and try again",
				s, measured.Round(time.Second), v1alpha1.MaxDowntimeAnnotation, limit)
		}
	}
	return step.Skip()
}

// awaitRested lets the application serve for a while between two tries.
func (s *stop) awaitRested(ctx context.Context, env *step.Env) (step.Result, error) {
	if !s.tries.Resting {
		return step.Skip()
	}
	for _, stopped := range s.stops() {
		if result, err := stopped.AwaitRecovered(ctx, env); !result.Done {
			return result, err
		}
	}
	pause := breather * time.Duration(s.tries.Missed)
	if left := pause - env.Elapsed(fmt.Sprintf("rest/%s/%d", s.ID, env.Status.Run.Retreats)); left > 0 {
		result := step.Waiting("the application to run for %s before try %d of %d", pause, s.tries.Missed+1, maxTries)
		result.Again, result.Progressed = left, env.Late
		return result, nil
	}
	s.tries.Resting = false
	return step.Skip()
}

// lastPass returns what is known of how long a claim keeps a stop going.
func (l layout) lastPass() copier.Forecast {
	if l.forecast == nil {
		return copier.Forecast{}
	}
	return l.forecast()
}
