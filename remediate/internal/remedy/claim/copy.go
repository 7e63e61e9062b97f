package claim

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/copier"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// copying is the strategy that copies the files to a new volume, and then gives that volume to the claim.
type copying struct {
	// warm copies while the application runs, so that the stop is only for the last changes.
	warm bool
}

func (s copying) name() string {
	if s.warm {
		return "warm-copy"
	}
	return "cold-copy"
}

func (s copying) fits(ctx context.Context, c *candidate) (bool, error) {
	if err := c.readVolume(ctx); err != nil {
		return false, err
	}
	return !s.warm || c.whyCold() == "", nil
}

// whyCold says why the claim cannot be read while the application runs, or returns "".
func (c *candidate) whyCold() string {
	switch {
	case c.isBlock():
		return "the claim is a raw block volume"
	case c.draft.Drivers.IsCold(c.driver()):
		return c.driver() + " may refuse a second mount, or be harmed by one"
	case slices.Contains(c.live.Spec.AccessModes, corev1.ReadWriteOncePod):
		return "the claim is ReadWriteOncePod"
	}
	return ""
}

func (s copying) plan(ctx context.Context, c *candidate) (string, error) {
	use, note, err := s.prove(ctx, c, c.live)
	if err != nil {
		return "", err
	}
	if err := c.weighStop(use, s.estimate(c)); err != nil {
		return "", err
	}
	if s.warm {
		c.Estimate = s.estimate(c).time
	}
	return s.impact(c, use) + note, nil
}

// prove checks that the claim can get a new volume with the data of source, and adds the claim to the work.
// It returns who mounts the claim, and a note about the class for the plan.
func (s copying) prove(ctx context.Context, c *candidate, source *corev1.PersistentVolumeClaim) (use consumer.Usage, note string, err error) {
	d := c.draft
	if err := c.checkReplaceable(); err != nil {
		return use, "", err
	}
	staging, err := c.Staging(c.live, "dry-run")
	if err != nil {
		return use, "", err
	}
	if size := source.Status.Capacity.Storage(); c.isBlock() && staging.Spec.Resources.Requests.Storage().Cmp(*size) < 0 {
		return use, "", step.Failf("it is a raw block volume of %s, which cannot be copied to a smaller one: ask for at least that", size)
	}
	class, err := c.newClass(ctx, staging)
	if err != nil {
		return use, "", err
	}
	if note, err = checkNames(class, c.volume.Annotations[volume.ProvisionedBy]); err != nil {
		return use, "", err
	}
	c.BindsAtOnce = bindsAtOnce(class)
	if use, err = c.usage(ctx); err != nil {
		return use, "", err
	}
	if use.Pod != nil {
		c.Mover = copier.PlacementOf(use.Pod, c.Name)
	}
	s.setTerms(c, use)
	if c.Mover.StandBy, err = s.mayStandBy(ctx, c, use); err != nil {
		return use, "", err
	}
	kept, err := c.keptStaging(ctx)
	if err != nil {
		return use, "", err
	}
	if err := c.checkQuota(ctx, staging, kept); err != nil {
		return use, "", err
	}
	if err := c.Mover.Admit(ctx, d.Cluster, &c.Claim, d.Mover); err != nil {
		return use, "", err
	}
	note += c.disclose(c.Mover)
	if err := d.Client.Create(ctx, staging, client.DryRunAll); err != nil && (kept == nil || !kube.IsOverQuota(err)) {
		return use, "", fmt.Errorf("the staging claim is refused: %w", err)
	}
	if err := volume.Handling.Prove(ctx, d.Client, c.blocker.Repaired(), c.blocker.Live); err != nil {
		return use, "", err
	}
	c.join(use.Consumers)
	d.Need(kube.Jobs.In(c.Namespace).Needs("get", "watch", "create", "delete"))
	return use, note, nil
}

// setTerms decides how the volumes are mounted, and what the copy may cost.
// The plan's ID covers each further cost, so that an earlier approval does not allow it.
func (s copying) setTerms(c *candidate, use consumer.Usage) {
	d, m := c.draft, &c.Mover
	m.Block, m.NoReadOnly = c.isBlock(), d.Drivers.IsCold(c.driver())
	m.MayRefuse = s.warm && (c.mayRefuse() || m.Partial && c.driver() != "") && len(use.Consumers) > 0
	if m.NoReadOnly && !slices.Contains(c.live.Spec.AccessModes, corev1.ReadWriteOncePod) {
		c.blocker.Costs = append(c.blocker.Costs, "cold copy")
	}
	m.Fallback = (m.MayRefuse || c.Snapshot != nil) && d.Offered.ColdFallback
	if m.Fallback {
		d.Used.ColdFallback = true
		c.blocker.Costs = append(c.blocker.Costs, "cold fallback")
		// A refused mount shows only in the kubelet's events.
		d.Need(kube.Ref{APIVersion: "v1", Kind: "Event"}.In(c.Namespace).Needs("list"))
	}
	if !m.Block {
		m.Accept, d.Used.Losses = d.Offered.Losses, d.Offered.Losses
		c.blocker.Costs = append(c.blocker.Costs, mover.Words(m.Accept)...)
	}
}

// mayStandBy reports whether a mover can keep running through the stop, and would shorten it. Such a mover must see the application's last
// writes through a mount that it made earlier. That is certain only if they share the file system in one kernel.
func (s copying) mayStandBy(ctx context.Context, c *candidate, use consumer.Usage) (bool, error) {
	if !s.warm || use.Node == "" || c.isOnNetwork() || use.Pod.RuntimeClassName != nil ||
		!slices.ContainsFunc(use.Consumers, byUs) || slices.ContainsFunc(use.Consumers, byHand) {
		return false, nil
	}
	pods := kube.Pods.In(c.Namespace)
	missing, err := kube.Missing(ctx, c.draft.Client, append(pods.Needs("get"), pods.NeedsOn("attach", "get", "create")...))
	return len(missing) == 0, err
}

// Each of these events sums up one kind of step for all of a plan's claims.
const (
	retainedSummary = "Set the volumes of %s to Retain, so that no step can erase them"
	stagedSummary   = "Asked for new volumes for %s, through staging claims"
	cleanedSummary  = "Removed the movers and staging claims of %s, and restored the volumes' reclaim policies"
)

func (s copying) layout(c *planned, setup remedy.Setup) layout {
	m, firstPass := c.Move(setup.Notes), mover.Prepare
	starts, ends := "Started movers to check the new volumes for %s", "The new volumes for %s are ready"
	firstTitle, lastTitle := "Check the new volume for %s", "Copy and verify the changes to %s"
	startTitle, removeTitle := "Start the check of the new volume for %s", "Remove the first mover of %s"
	if !s.warm && c.Snapshot == nil {
		lastTitle = "Copy and verify %s"
	}
	if s.warm {
		firstPass, firstTitle = mover.Warm, "Copy and verify %s"
		startTitle, removeTitle = "Start the warm copy of %s", "Remove the warm mover of %s"
		starts, ends = "Started movers to copy %s while the application runs", "Ended the first copy of %s, with the application still running"
	}
	movers := copier.New(m, c.Mover, setup)
	warm, again, last := movers.As("warm", firstPass), movers.As("again", firstPass), movers.As("final", mover.Final).Standby()
	all := c.newVolume(m,
		c.summarised(starts, c.step(step.Hidden, "start-warm", startTitle, v1alpha1.ReasonCopyStarted, warm.Start, warm.RemoveFirst)),
		c.summarised(ends, c.step(step.Listed, "copy-warm", firstTitle, v1alpha1.ReasonCopied, warm.FinishFirst, nil)),
		c.step(step.Hidden, "remove-warm", removeTitle, v1alpha1.ReasonCleanedUp, warm.RemoveFirst, nil))
	// The last mover holds the backup claim. It must also be gone before another try, which would take its report for its own.
	for i, backup := range all.steps[beforeStop] {
		all.steps[beforeStop][i].Undo = inOrder(movers.As("final", mover.Final).AwaitDiscarded, backup.Undo)
	}
	all.steps[beforeStop] = slices.Insert(all.steps[beforeStop], 0,
		c.step(step.Hidden, "catch-up", "Catch up on %s if its copy has aged", v1alpha1.ReasonCopied, again.CatchUp, again.UndoCatchUp))
	all.steps[launchLast] = []step.Step{c.step(step.Hidden, "start-final", "Start the final copy of %s", v1alpha1.ReasonCopyStarted, last.StartLast, last.UndoLast)}
	all.steps[transfer] = []step.Step{c.step(step.Prominent, "copy-final", lastTitle, v1alpha1.ReasonCopied, last.FinishLast, nil)}
	all.steps[dismiss] = []step.Step{c.step(step.Hidden, "dismiss-standby", "Dismiss the mover of %s", v1alpha1.ReasonCleanedUp, last.Dismiss, nil)}
	all.steps[tidy] = slices.Insert(all.steps[tidy], 1, c.step(step.Hidden, "remove-final", "Remove the final mover of %s", v1alpha1.ReasonCleanedUp, last.RemoveLast, nil))
	all.forecast = func() copier.Forecast { return last.Forecast(c.Estimate) }
	if c.Mover.StandBy {
		all.steps[launchStandby] = []step.Step{c.step(step.Hidden, "start-standby", "Start a mover to stand by for %s", v1alpha1.ReasonCopyStarted, last.Start, last.Remove)}
		all.steps[beforeStop] = slices.Insert(all.steps[beforeStop], 0, c.step(step.Hidden, "await-standby", "Wait until the mover stands by for %s", "", last.Await, nil))
		all.beforeStop = inTurn(m.CheckStop, last.CheckAlive)
		all.whileStopping = last.CheckNode
	}
	c.keepCopy(all, all.steps[launchLast][0].ID)
	return all
}

// newVolume lays out the steps that give a claim a new volume, and that keep its old one if it has any.
// The caller supplies the first mover's steps.
func (c *planned) newVolume(m volume.Move, start, finish, remove step.Step) layout {
	commit := c.step(step.Prominent, "cut-over", "Cut over %s", v1alpha1.ReasonCutOver, m.CutOver, m.UndoCutOver)
	commit.Effect = step.Commit
	all := layout{beforeStop: m.CheckStop, beforeCutOver: m.CheckCutOver, atEnd: m.Verify, steps: map[phase][]step.Step{
		launch: {
			c.summarised(stagedSummary, c.step(step.Hidden, "create-staging", "Create a staging claim for %s", v1alpha1.ReasonClaimCreated, m.CreateStaging, m.RemoveStaging)),
			start,
		},
		prepared: {finish, c.step(step.Hidden, "retain-new", "Retain the new volume of %s", v1alpha1.ReasonVolumeRetained, m.RetainNew, m.ReleaseNew), remove},
		cutOver:  {commit},
		bind:     {c.step(step.Routine, "bind", "Bind %s", v1alpha1.ReasonCutOver, m.Bind, nil)},
		tidy: {
			c.step(step.Hidden, "record-backup", "Record the backup of %s", "", m.Record, nil),
			c.step(step.Hidden, "remove-staging", "Remove the staging claim of %s", v1alpha1.ReasonCleanedUp, m.RemoveStaging, nil),
			c.step(step.Hidden, "release-new", "Restore the reclaim policy of %s", v1alpha1.ReasonCleanedUp, m.ReleaseNew, nil),
		},
	}}
	if c.Vacant {
		all.beforeStop, all.beforeCutOver, all.steps[cutOver][0].Do = m.CheckVacant, m.CheckVacant, m.CutOverVacant
		all.steps[tidy][0] = c.step(step.Hidden, "restore-managers", "Give the fields of %s back to their managers", "", m.Record, nil)
		return all
	}
	backup := c.step(step.Listed, "create-backup", "Create a backup claim for %s", v1alpha1.ReasonClaimCreated, m.CreateBackup, m.RemoveBackup)
	all.steps[launch] = slices.Insert(all.steps[launch], 0,
		c.summarised(retainedSummary, c.step(step.Hidden, "retain-old", "Retain the volume of %s", v1alpha1.ReasonVolumeRetained, m.RetainOld, m.ReleaseOld)))
	all.steps[beforeStop] = []step.Step{backup}
	all.steps[fence] = []step.Step{c.step(step.Routine, "fence", "Fence %s", v1alpha1.ReasonFenced, m.Fence, m.Unfence)}
	// This comes last, since the marks on the old volumes are the first proof that the group is the release's.
	all.steps[releaseOld] = []step.Step{
		c.summarised(cleanedSummary, c.step(step.Hidden, "release-old", "Restore the reclaim policy of the backup of %s", v1alpha1.ReasonCleanedUp, m.ReleaseOld, nil)),
	}
	return all
}
