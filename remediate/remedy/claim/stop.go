package claim

import (
	"context"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/claim/volume"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// stop lays out a group's steps: its consumers' around its claims'.
type stop struct {
	*consumer.Stop
	shares []share
	steps  []step.Step
	// stage and suffix go to the steps that are added next.
	stage  step.Stage
	suffix string
}

// steps returns the group's steps. With qualify, their titles include the namespace.
func (g *group) steps(setup remedy.Setup, qualify bool) []step.Step {
	s := g.stop(setup)
	if qualify {
		s.suffix = " in " + s.Namespace
	}
	s.stage = step.Prepare
	s.claims(launch, prepared)

	// Whatever may take long comes before the last look, and that right before the stop.
	s.stage = step.CutOver
	s.consumers(true, stopStep)
	s.add(step.Step{ID: s.Later, Title: "Wait for Jobs that use " + s.String(), Routine: true, Limit: step.JobLimit, Do: s.AwaitJobs})
	s.claims(beforeStop)
	s.check("check-users", "Check who uses ", append(s.checks(func(c share) step.Func { return c.beforeStop }), s.AwaitCalm)...)
	s.consumers(false, stopStep)
	s.check("await-stopped", "Wait until no pod mounts ", s.AwaitStopped)
	s.claims(fence)
	// A pod may have slipped in just before the fence.
	s.check("check-fence", "See that no pod got past the fence of ", s.AwaitStopped)
	s.claims(launchLast, transfer)
	first := s.steps[0].ID
	clearPods := func(ctx context.Context, env *step.Env) (step.Result, error) { return s.Clear(ctx, env, first) }
	s.check("check-way", "Check the way is clear for ", append([]step.Func{clearPods}, s.checks(func(c share) step.Func { return c.beforeCutOver })...)...)
	s.claims(cutOver, bind)
	s.consumers(false, startStep)
	s.consumers(true, startStep)
	s.claims(tidy, release)

	s.stage = step.Settle
	results := s.checks(func(c share) step.Func { return c.atEnd })
	for _, user := range s.Consumers {
		results = append(results, s.Of(user).Verify)
	}
	s.check("check-result", "Check the result for ", results...)
	return s.steps
}

func (g *group) stop(setup remedy.Setup) *stop {
	id := g.Claims[0].ID()
	s := &stop{Stop: &consumer.Stop{ID: id, Namespace: g.namespace(), Consumers: g.Consumers, Notes: setup.Notes, Later: "await-jobs/" + id}}
	var moves []volume.Move
	for _, c := range g.Claims {
		s.Claims, s.shares, moves = append(s.Claims, c.Name), append(s.shares, c.share(setup)), append(moves, c.Move(setup.Notes))
	}
	s.Vouch = func(ctx context.Context, env *step.Env) error {
		for _, move := range moves {
			if err := move.Vouch(ctx, env); err != nil {
				return err
			}
		}
		return nil
	}
	return s
}

func (s *stop) add(added step.Step) {
	added.Title, added.Stage, added.Unit = added.Title+s.suffix, s.stage, s.ID
	added.Watch = []kube.Ref{kube.Pods.In(s.Namespace), kube.Claims.In(s.Namespace), kube.Jobs.In(s.Namespace)}
	for _, user := range s.Consumers {
		if user.Orphan {
			added.Watch = append(added.Watch, user.Ref)
		}
	}
	s.steps = append(s.steps, added)
}

func (s *stop) claims(phases ...phase) {
	for _, p := range phases {
		for _, claim := range s.shares {
			for _, added := range claim.steps[p] {
				s.add(added)
			}
		}
	}
}

// consumers adds a step for each consumer that is suspended, or for each other one.
func (s *stop) consumers(suspended bool, build func(consumer.Stopping) (string, step.Step)) {
	for _, user := range s.Consumers {
		if user.Suspends() == suspended {
			action, added := build(s.Of(user))
			added.ID = action + "/" + user.ID() + "/" + s.ID
			s.add(added)
		}
	}
}

func stopStep(c consumer.Stopping) (string, step.Step) {
	verb := "Stop "
	if c.Suspends() {
		verb = "Suspend "
	}
	return "stop", step.Step{
		Title: verb + c.Key(), Reason: v1alpha1.ReasonConsumerStopped, Disrupts: true, Do: c.Stop, Undo: c.Restart, After: c.AwaitReady,
	}
}

func startStep(c consumer.Stopping) (string, step.Step) {
	return "start", step.Step{Title: "Start " + c.Key(), Reason: v1alpha1.ReasonConsumerStarted, Do: c.Start}
}

func (s *stop) checks(pick func(share) step.Func) (checks []step.Func) {
	for _, claim := range s.shares {
		if check := pick(claim); check != nil {
			checks = append(checks, check)
		}
	}
	return checks
}

// check adds a step that ends once all of its checks pass in one run.
func (s *stop) check(action, title string, checks ...step.Func) {
	s.add(step.Step{ID: action + "/" + s.ID, Title: title + s.String(), Routine: true, Do: func(ctx context.Context, env *step.Env) (step.Result, error) {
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
	}})
}
