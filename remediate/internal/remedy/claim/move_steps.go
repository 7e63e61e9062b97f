package claim

import (
	"context"
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/copier"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// These name the strategies of a move in stored plans. One that copies has the prefix, and then the name of its migration.
const (
	movePrefix = "move-"
	handOver   = movePrefix + "hand-over"
	arm        = movePrefix + "arm"
)

// moveLayout returns the steps of a claim that has an heir. Each strategy first links the two names, and leaves them linked.
func (c *planned) moveLayout(setup remedy.Setup) layout {
	m := c.Move(setup.Notes)
	inspector := copier.NewInspector(m, c.Inspector, setup)
	h := volume.Inheritance{
		Move: m, ProveEmpty: inspector.ProveEmpty, RemoveMover: inspector.Remove, Progress: step.Note[volume.InheritanceNote](setup.Notes, "heir/"+c.ID()),
	}
	keep := c.step(step.Routine, "keep-old", "Protect %s from Helm", v1alpha1.ReasonVolumeRetained, h.Keep, h.UndoKeep)
	reserve := c.step(step.Prominent, "reserve-name", "Reserve the name "+c.Heir.Name+" for %s", v1alpha1.ReasonClaimCreated, h.ReserveName, h.UndoReserveName)
	hand := c.step(step.Prominent, "hand-over", "Hand the volume of %s over to "+c.Heir.Name, v1alpha1.ReasonCutOver, h.HandOver, nil)

	var all layout
	switch s := (copying{warm: strings.HasPrefix(c.Strategy, movePrefix+"warm")}); c.Strategy {
	case arm:
		return c.armingLayout(keep, reserve)
	case handOver:
		hand.Effect = step.Commit
		// A commit that ends the stall while the plan is set aside has Helm delete the old claim.
		retain := c.step(step.Hidden, "retain-old", "Retain the volume of %s", v1alpha1.ReasonVolumeRetained, m.RetainOld, m.ReleaseOld)
		retain.Keep = step.Keep{Once: retain.ID, Basis: kube.JSON([]any{c.UID, c.Volume, c.Strategy}), Notes: []string{"volumes/" + c.ID()}}
		all = layout{beforeStop: m.CheckStop, beforeCutOver: h.CheckHandOver, steps: map[phase][]step.Step{
			launch:     {retain},
			fence:      {c.step(step.Routine, "reserve", "Fence %s", v1alpha1.ReasonFenced, m.Reserve, m.Unfence)},
			cutOver:    {hand},
			releaseOld: {c.step(step.Routine, "release-old", "Take the plan's mark off the volume of %s", v1alpha1.ReasonCleanedUp, m.ReleaseOld, nil)},
		}}
	case movePrefix + s.name():
		all = s.layout(c, setup)
		all.beforeCutOver = inTurn(all.beforeCutOver, h.CheckHandOver)
		all.steps[bind] = append(all.steps[bind], hand)
		all.steps[releaseOld][0].Report.Summary.Format = "Removed the movers and staging claims of %s"
	default:
		return layout{}
	}
	all.atEnd = h.Verify
	all.steps[link] = []step.Step{keep}
	if c.inspectsInStop() {
		trial := inspector.Trial()
		all.steps[beforeStop] = slices.Insert(all.steps[beforeStop], 0,
			c.step(step.Routine, "try-inspector", "Try the mover that looks into "+c.Heir.Name+" for %s", "", trial.ProveEmpty, trial.AwaitDiscarded),
			c.step(step.Hidden, "remove-trial", "Remove the trial mover of %s", v1alpha1.ReasonCleanedUp, trial.Remove, nil))
	}
	if c.Heir.InUse {
		all.steps[fence] = slices.Insert(all.steps[fence], 0, reserve)
	} else {
		all.steps[link] = append(all.steps[link], reserve)
	}
	return all
}

// IsArming reports whether a step is the last one of a move that is only armed.
func IsArming(s v1alpha1.Step) bool { return strings.HasPrefix(s.ID, "armed/") }

// armingLayout ends with a commit, so that an upgrade which arrives just then does not disarm the move.
func (c *planned) armingLayout(keep, reserve step.Step) layout {
	armed := c.step(step.Routine, "armed", "Check that the move of %s is armed", v1alpha1.ReasonMoveArmed, func(ctx context.Context, env *step.Env) (step.Result, error) {
		if _, linked, err := volume.IsLinked(ctx, env.Cluster, env.Owner, c.Names()); err != nil {
			return step.Result{}, step.Unsure(err)
		} else if !linked {
			return step.Result{}, step.Failf("somebody else has changed %s, claim %s or their volume", c, c.Heir.Name)
		}
		return step.Done("The move of %s to claim %s is armed, and the upgrade may be merged", c, c.Heir.Name)
	}, nil)
	keep.Stage, reserve.Stage, armed.Stage, armed.Effect = step.Replace, step.Replace, step.CutOver, step.Commit
	reserve.Watch = []kube.Ref{kube.Claims.In(c.Namespace), kube.Pods.In(c.Namespace)}
	return layout{steps: map[phase][]step.Step{alone: {keep, reserve, armed}}}
}

// moveRank orders the stops. Moves come first, and among them those that may still find data under the new name.
func (g *group) moveRank() int {
	switch {
	case slices.ContainsFunc(g.Claims, (*planned).replacesUsedClaim):
		return 0
	case g.hasMove():
		return 1
	}
	return 2
}

func (g *group) hasMove() bool {
	return slices.ContainsFunc(g.Claims, func(c *planned) bool { return c.Heir != nil })
}

func (c *planned) replacesUsedClaim() bool { return c.Heir != nil && c.Heir.InUse }

// inspectsInStop reports whether a mover has to look into the claim under the new name once the application has stopped.
func (c *planned) inspectsInStop() bool {
	return c.replacesUsedClaim() && c.Heir.Inspects && c.Heir.Discards == ""
}

// stopsAllReplicas reports whether a StatefulSet loses the claim for good, so that its replicas cannot move one at a time.
func (c *planned) stopsAllReplicas() bool {
	return c.Heir != nil && (c.Heir.StatefulSet != c.StatefulSet || len(c.Heir.Leaving) > 0)
}
