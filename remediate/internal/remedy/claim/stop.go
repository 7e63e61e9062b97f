package claim

import (
	"context"
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// stop lays out a group's steps. The steps that stop and start the consumers surround the steps of the claims.
type stop struct {
	*consumer.Stop
	layouts []layout
	moves   []volume.Move
	steps   []step.Step
	// stage and suffix apply to the steps that are added next.
	stage  step.Stage
	suffix string
	unit   string
	tries  *tries
	// first is the stop for snapshots, if the group has one.
	first *stop
}

// prepare lays out the first copies of all claims, so that up to width of them run at once. Zero sets no limit.
func prepare(stops []*stop, width int) (steps []step.Step) {
	var launches, ends [][]step.Step
	for _, s := range stops {
		s.stage = step.Prepare
		for _, claim := range s.layouts {
			launches, ends = append(launches, s.placed(claim.steps[launch])), append(ends, s.placed(claim.steps[prepared]))
		}
	}
	ended := 0
	for i, launched := range launches {
		if width > 0 && i >= width {
			steps, ended = append(steps, ends[ended]...), ended+1
		}
		steps = append(steps, launched...)
	}
	return append(steps, slices.Concat(ends[ended:]...)...)
}

// cutOver returns the group's steps that follow the first copies.
func (s *stop) cutOver() []step.Step {
	s.stage = step.Replace
	s.claims(link)
	// Whatever may take long comes first, so that the last check is made right before the stop.
	s.stage = step.CutOver
	start := len(s.steps)
	if checks := s.checks(func(c layout) step.Func { return c.beforeSnapshot }); len(checks) == 0 {
		s.consumers(consumer.Consumer.Suspends, s.stopStep)
		s.beginTry(s.awaitJobs(inTurn(s.awaitRested, s.AwaitJobs)))
	} else {
		s.beginTry(step.Step{
			ID: "await-rested/" + s.ID, Title: "Let the consumers of " + s.String() + " run between two tries",
			Report: step.Report{Visibility: step.Hidden}, Limit: step.JobLimit, Do: s.awaitRested,
		})
		s.watch(s.steps[start:])
		s.snapshots(checks)
		// CronJobs have kept their schedule through the copy, which may take hours.
		copied := len(s.steps)
		s.consumers(consumer.Consumer.Suspends, s.stopStep)
		beginStop(s.steps[copied:])
		s.add(s.awaitJobs(s.AwaitJobs))
	}
	s.claims(launchStandby, beforeStop)
	stop := len(s.steps)
	s.consumers(byHand, s.userStopStep)
	s.check("check-users", "Check who uses ", append(s.checks(func(c layout) step.Func { return c.beforeStop }), s.checkLimit, s.checkForecast, s.AwaitSafeToStop)...)
	down := len(s.steps)
	s.watch(s.steps[down-1:])
	s.consumers(byUs, s.stopStep)
	s.check("await-stopped", "Wait until no pod mounts ", append(s.checks(func(c layout) step.Func { return c.whileStopping }), s.watchStop(s.AwaitStopped))...)
	bound(s.steps[down:], s.usersDeadline, s.goBack)
	quiet := len(s.steps)
	s.claims(fence)
	// A pod may have slipped in just before the fence.
	s.check("check-fence", "See that no pod got past the fence of ", s.AwaitStopped, s.AwaitKilled)
	s.claims(launchLast, transfer)
	first := s.layouts[0].first()
	clearPods := func(ctx context.Context, env *step.Env) (step.Result, error) { return s.Clear(ctx, env, first) }
	s.check("check-way", "Check the way is clear for ", append([]step.Func{clearPods}, s.checks(func(c layout) step.Func { return c.beforeCutOver })...)...)
	s.claims(dismiss, cutOver)
	bound(s.steps[quiet:], s.usersDeadlineOr(s.ownDeadline), s.goBack)
	s.claims(bind)
	s.consumers(byUs, startStep)
	s.consumers(byHand, userStartStep)
	s.consumers(consumer.Consumer.Suspends, startStep)
	s.claims(tidy, releaseOld)
	// This follows the removal of the movers, which may have the new volume attached, and precedes the next group's stop.
	s.check("await-mounted", "Wait until the consumers have mounted ", s.awaitMounted)

	s.stage = step.Settle
	results := s.checks(func(c layout) step.Func { return c.atEnd })
	for _, user := range s.Consumers {
		results = append(results, s.Of(user).Verify)
	}
	s.check("check-result", "Check the result for ", results...)

	s.steps[start].Window.Role = step.PreparesStop
	beginStop(s.steps[stop:])
	return s.steps
}

// beginTry adds the step to which the plan goes back for another try.
func (s *stop) beginTry(first step.Step) {
	// This undo runs after the consumers have been started. A repaired workload may use a new name until its repair is undone too.
	if len(s.Renames) == 0 {
		first.Undo = s.awaitMounted
	}
	s.RetreatTo = first.ID
	s.add(first)
}

func (s *stop) awaitJobs(do step.Func) step.Step {
	return step.Step{ID: "await-jobs/" + s.ID, Title: "Wait for Jobs that use " + s.String(), Report: step.Report{Visibility: step.Routine}, Limit: step.JobLimit, Do: do}
}

// beginStop makes the first disruptive one of some steps wait for the maintenance window.
func beginStop(steps []step.Step) {
	if i := slices.IndexFunc(steps, func(one step.Step) bool { return one.Effect == step.Disruptive }); i >= 0 {
		steps[i].Window.Role = step.BeginsStop
	}
}

// stops returns the consumers' parts in each of the group's stops.
func (s *stop) stops() []*consumer.Stop {
	if s.first == nil {
		return []*consumer.Stop{s.Stop}
	}
	return []*consumer.Stop{s.first.Stop, s.Stop}
}

// stop returns the group's stop, with no steps yet. If qualify is set, the steps' titles will name the namespace.
func (g *group) stop(setup remedy.Setup, qualify bool) *stop {
	id := g.Claims[0].ID()
	s := &stop{Stop: &consumer.Stop{ID: id, Namespace: g.namespace(), Consumers: g.Consumers, Notes: setup.Notes}, unit: id}
	s.tries = step.Note[tries](setup.Notes, s.triesNote())
	if qualify {
		s.suffix = " in " + s.Namespace
	}
	for _, c := range g.Claims {
		s.Claims, s.layouts, s.moves = append(s.Claims, c.Name), append(s.layouts, c.layout(setup)), append(s.moves, c.Move(setup.Notes))
		s.Restores, s.Vacant, s.KeepsVolume = c.Source != nil, c.Vacant, s.KeepsVolume || c.InPlace
		if c.Heir != nil {
			// Moves pass their point of no return with the rest of the plan. The upgrade would otherwise start empty on those that go back.
			s.Claims, s.unit = append(s.Claims, c.Heir.Name), ""
			s.Renames = append(s.Renames, consumer.Rename{From: c.Name, To: c.Heir.Name, Leaving: c.Heir.Leaving})
		}
	}
	s.CheckOwnership = func(ctx context.Context, env *step.Env) error {
		for _, move := range s.moves {
			if err := move.CheckOwnership(ctx, env); err != nil {
				return err
			}
		}
		return nil
	}
	return s
}

func (s *stop) triesNote() string { return "tries/" + s.ID }

func (s *stop) add(added ...step.Step) { s.steps = append(s.steps, s.placed(added)...) }

// placed returns copies of steps with the group's stage, unit, watches and title suffix.
func (s *stop) placed(steps []step.Step) (placed []step.Step) {
	watch := []kube.Ref{kube.Pods.In(s.Namespace), kube.Claims.In(s.Namespace), kube.Jobs.In(s.Namespace)}
	for _, user := range s.Consumers {
		if user.Orphan {
			watch = append(watch, user.Ref)
		}
	}
	for _, one := range steps {
		one.Title, one.Stage, one.Unit, one.Watch = one.Title+s.suffix, s.stage, s.unit, watch
		// The tries go on counting in the next window, along with whatever work is kept for it.
		one.Keep.Notes = append(slices.Clone(one.Keep.Notes), s.triesNote())
		placed = append(placed, one)
	}
	return placed
}

func (s *stop) claims(phases ...phase) {
	for _, p := range phases {
		for _, claim := range s.layouts {
			s.add(claim.steps[p]...)
		}
	}
}

func byHand(c consumer.Consumer) bool { return c.ByHand }
func byUs(c consumer.Consumer) bool   { return !c.ByHand && !c.Suspends() }

// consumers adds a step for each consumer that sort picks.
func (s *stop) consumers(sort func(consumer.Consumer) bool, build func(consumer.Stopping) (string, step.Step)) {
	for _, user := range s.Consumers {
		if sort(user) {
			action, added := build(s.Of(user))
			added.ID = action + "/" + user.ID() + "/" + s.ID
			s.add(added)
		}
	}
}

func stopVerb(c consumer.Stopping) string {
	if c.Suspends() {
		return "Suspend "
	}
	return "Stop "
}

func (s *stop) stopStep(c consumer.Stopping) (string, step.Step) {
	return "stop", step.Step{
		Title: stopVerb(c) + c.Key(), Report: step.Report{Reason: v1alpha1.ReasonConsumerStopped}, Effect: step.Disruptive, Do: c.Stop, Undo: c.Restart, After: s.awaitReady(c),
		Window: step.Window{NothingStopped: c.NothingStopped},
	}
}

func (s *stop) userStopStep(c consumer.Stopping) (string, step.Step) {
	return "await-user", step.Step{
		Title: "Wait until you have stopped " + c.Key(), Report: step.Report{Reason: v1alpha1.ReasonConsumerStopped}, Effect: step.Disruptive, Limit: step.JobLimit,
		Do: inOrder(s.checkLimit, c.AwaitUser), Undo: c.TellUser, After: c.AwaitUserStart,
	}
}

func userStartStep(c consumer.Stopping) (string, step.Step) {
	return "tell-user", step.Step{Title: "Tell you to start " + c.Key(), Do: c.TellUser}
}

func startStep(c consumer.Stopping) (string, step.Step) {
	return "start", step.Step{Title: "Start " + c.Key(), Report: step.Report{Reason: v1alpha1.ReasonConsumerStarted}, Do: c.Start}
}

func (s *stop) checks(pick func(layout) step.Func) (checks []step.Func) {
	for _, claim := range s.layouts {
		if check := pick(claim); check != nil {
			checks = append(checks, check)
		}
	}
	return checks
}

func (s *stop) check(action, title string, checks ...step.Func) {
	s.add(step.Step{ID: action + "/" + s.ID, Title: title + s.String(), Report: step.Report{Visibility: step.Routine}, Do: inTurn(checks...)})
}

// inTurn returns a step function that ends once all of its checks pass in the same run.
func inTurn(checks ...step.Func) step.Func {
	return func(ctx context.Context, env *step.Env) (step.Result, error) {
		var left []string
		for _, check := range checks {
			result, err := check(ctx, env)
			if !result.Done {
				return result, err
			}
			if result.Left {
				left = append(left, result.Message)
			}
		}
		return step.Result{Done: true, Left: left != nil, Message: strings.Join(left, ". ")}, nil
	}
}
