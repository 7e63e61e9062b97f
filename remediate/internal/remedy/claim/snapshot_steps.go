package claim

import (
	"context"
	"slices"
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/copier"
)

// layout adds a copy from a snapshot to the steps of a cold copy, whose last pass then finds little to do.
func (snapshotting) layout(c *planned, setup remedy.Setup) layout {
	if c.Snapshot == nil {
		return layout{}
	}
	all, m := copying{}.layout(c, setup), c.Move(setup.Notes)
	movers := copier.New(m, c.Mover, setup)
	flusher, reader := movers.As("flush", mover.Flush), movers.As("clone", mover.Warm)
	all.beforeSnapshot = inTurn(movers.IfSnapshotting(inTurn(m.CheckSnapshot, flusher.PrepareFlush)), movers.OrCold(m.ProveSnapshot))
	all.watch, all.watchStop = movers.Watch, movers.WatchStop
	all.steps[takeSnapshot] = []step.Step{
		c.step(step.Prominent, "take-snapshot", "Take a snapshot of %s", v1alpha1.ReasonSnapshotTaken, movers.OrCold(m.TakeSnapshot), nil),
	}
	// Going back waits for the snapshot's removal only after the application has been started.
	all.steps[beforeSnapshot] = []step.Step{c.step(step.Hidden, "guard-snapshot", "See that no snapshot of %s is left behind", "",
		func(context.Context, *step.Env) (step.Result, error) { return step.Skip() }, inOrder(flusher.AwaitDiscarded, m.RemoveSnapshot))}
	if c.Snapshot.InStop {
		all.stopsForSnapshot = movers.Flushes
		again := movers.As("again", mover.Prepare)
		all.steps[recheck] = []step.Step{
			c.step(step.Hidden, "recheck", "Check the new volume for %s again after a long wait", v1alpha1.ReasonCopied, again.CheckBeforeFlush, again.UndoCatchUp),
		}
		gone := c.step(step.Hidden, "remove-flush", "Remove the mover that has flushed %s", "", flusher.AwaitDiscarded, nil)
		// A flush that was cut short cannot be ended before its disk has caught up.
		gone.Limit = step.JobLimit
		all.steps[launchClone] = []step.Step{gone}
		all.steps[launchFlush] = []step.Step{c.step(step.Hidden, "start-flush", "Start a mover to flush %s", v1alpha1.ReasonCopyStarted, movers.IfFlushing(flusher.Start), flusher.Discard)}
		all.steps[flush] = []step.Step{c.step(step.Routine, "flush", "Flush %s to its disk", v1alpha1.ReasonPostponed, movers.IfFlushing(flusher.Finish), nil)}
		all.steps[takeSnapshot] = append(all.steps[takeSnapshot], c.step(step.Hidden, "discard-flush", "Delete the mover that has flushed %s", "", flusher.Discard, nil))
		all.steps[awaitCut] = []step.Step{
			c.step(step.Routine, "await-cut", "Wait until the snapshot of %s is cut", v1alpha1.ReasonPostponed, movers.OrCold(m.AwaitCut), nil),
		}
	}
	usable := c.step(step.Hidden, "await-snapshot", "Wait until the snapshot of %s is ready", "", movers.OrCold(m.AwaitUsable), nil)
	// Some drivers upload a snapshot, and show no progress meanwhile.
	usable.Limit = step.JobLimit
	all.steps[launchClone] = append(all.steps[launchClone],
		usable,
		c.step(step.Hidden, "create-clone", "Make a volume of the snapshot of %s", v1alpha1.ReasonClaimCreated, movers.OrCold(reader.CreateClone), m.RemoveClone),
		c.step(step.Routine, "start-clone", "Start copying the snapshot of %s", v1alpha1.ReasonCopyStarted, movers.IfSnapshotting(reader.Start), reader.Remove))
	all.steps[copyClone] = []step.Step{c.step(step.Prominent, "copy-clone", "Copy and verify the snapshot of %s", v1alpha1.ReasonCopied, reader.FinishClone, nil)}
	all.steps[removeClone] = []step.Step{
		c.step(step.Hidden, "remove-reader", "Remove the mover of the snapshot of %s", v1alpha1.ReasonCleanedUp, reader.Remove, nil),
		c.step(step.Hidden, "remove-clone", "Remove the volume of the snapshot of %s", v1alpha1.ReasonCleanedUp, m.RemoveClone, nil),
		c.step(step.Prominent, "remove-snapshot", "Remove the snapshot of %s", v1alpha1.ReasonCleanedUp, m.RemoveSnapshot, nil),
	}
	return all
}

// snapshots adds the steps that copy claims from snapshots. They follow the step that a retreat goes back to, so that a try can have a new snapshot.
func (s *stop) snapshots(checks []step.Func) {
	s.claims(beforeSnapshot)
	if !slices.ContainsFunc(s.layouts, func(c layout) bool { return c.stopsForSnapshot != nil }) {
		s.check("check-snapshot", "Check that a snapshot can be taken of ", checks...)
		s.claims(takeSnapshot, launchClone, copyClone, removeClone)
		return
	}
	s.steps = append(s.steps, s.stopForSnapshots(checks)...)
	restarted := len(s.steps)
	s.claims(launchClone, copyClone, removeClone)
	s.add(step.Step{
		ID: "await-recovered/" + s.ID, Title: "Wait until the consumers of " + s.String() + " are Ready again",
		Report: step.Report{Visibility: step.Routine}, Limit: step.JobLimit, Do: s.first.AwaitRecovered,
	})
	s.watch(s.steps[restarted:])
}

// stopForSnapshots returns the steps of the first of two stops. It needs no fence: the flush's witness keeps later writes from being trusted.
func (s *stop) stopForSnapshots(checks []step.Func) []step.Step {
	consumers := *s.Stop
	consumers.ID = "snapshot/" + s.ID
	first := &stop{Stop: &consumers, layouts: s.layouts, moves: s.moves, stage: s.stage, suffix: s.suffix, unit: s.unit, tries: s.tries}
	s.first = first

	pause := func(c consumer.Stopping) (string, step.Step) {
		_, stopping := first.stopStep(c)
		stopping.Title, stopping.Do = stopVerb(c)+c.String()+" for a snapshot of "+s.String(), s.whileSnapshotting(stopping.Do)
		return "snapshot-stop", stopping
	}
	resume := func(c consumer.Stopping) (string, step.Step) {
		_, starting := startStep(c)
		// The consumer goes on as it was, on its old volume.
		starting.Title, starting.Do = "Start "+c.String()+" after the snapshot of "+s.String(), c.Restart
		return "snapshot-start", starting
	}

	first.consumers(consumer.Consumer.Suspends, pause)
	beginStop(first.steps)
	first.add(first.awaitJobs(s.whileSnapshotting(first.AwaitJobs)))
	first.claims(recheck)
	first.check("check-snapshot", "Check that a snapshot can be taken of ", append(checks, first.checkLimit, s.whileSnapshotting(first.AwaitSafeToStop))...)
	down := len(first.steps)
	s.watch(first.steps[down-1:])
	first.consumers(byUs, pause)
	first.check("await-paused", "Wait until no pod writes to ", s.whileSnapshotting(inTurn(s.watchStop(first.AwaitStopped), first.AwaitKilled)))
	bound(first.steps[down:], first.usersDeadline, first.goBack)
	// A wait can be left out, but a write cannot.
	for _, p := range []phase{launchFlush, flush, takeSnapshot, awaitCut} {
		from, late := len(first.steps), first.goBack
		if first.claims(p); p == flush || p == awaitCut {
			late = startAnyway
		}
		bound(first.steps[from:], first.usersDeadlineOr(first.snapshotDeadline), late)
	}
	first.consumers(byUs, resume)
	first.consumers(consumer.Consumer.Suspends, resume)
	beginStop(first.steps[down:])
	return first.steps
}

// whileSnapshotting spares the application the first stop of a later try, if that takes no snapshot.
func (s *stop) whileSnapshotting(do step.Func) step.Func {
	return func(ctx context.Context, env *step.Env) (step.Result, error) {
		if !slices.ContainsFunc(s.layouts, func(c layout) bool { return c.stopsForSnapshot != nil && c.stopsForSnapshot() }) {
			return step.Skip()
		}
		return do(ctx, env)
	}
}

// snapshotAllowance is how long the application waits for the flush and the snapshot, if the user has set no limit.
const snapshotAllowance = time.Minute

func (s *stop) snapshotDeadline(env *step.Env) *step.Due {
	if s.StoppedAt().IsZero() {
		return nil
	}
	return s.due(snapshotAllowance-s.quietFor(env), "has taken %s", snapshotAllowance)
}

// startAnyway ends a wait in the stop for a snapshot. A snapshot that is cut late, or without a flush, only leaves more to the last pass.
func startAnyway(cause string) (step.Result, error) {
	return step.Done("Going on with the application running, because %s", cause)
}
