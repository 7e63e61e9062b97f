package claim

import (
	"context"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// This file holds the strategies for a claim that has no volume.

// discard deletes a StatefulSet's claim that has no volume. The StatefulSet then creates it again.
type discard struct{}

func (discard) name() string { return "discard" }

func (discard) fits(_ context.Context, c *candidate) (bool, error) {
	return c.Volume == "" && c.StatefulSet != "", nil
}

func (discard) plan(_ context.Context, c *candidate) (string, error) {
	c.addAlone("get", "delete")
	return "It has no volume, so it is deleted, and the StatefulSet makes it anew.", nil
}

func (discard) layout(c *planned, _ remedy.Setup) layout {
	return c.final("discard", "Delete the unbound ", v1alpha1.ReasonReplaced, func(ctx context.Context, env *step.Env) (step.Result, error) {
		live, err := c.Get(ctx, env.Client)
		if err != nil {
			return step.Result{}, step.Unsure(err)
		}
		if live != nil && live.GetUID() == c.UID && live.GetDeletionTimestamp() == nil {
			claim, err := c.Original(ctx, env)
			if err != nil {
				return step.Result{}, err
			}
			// The precondition on the resourceVersion ensures that the claim has not been bound since it was read.
			if err := kube.Delete(ctx, env.Client, claim, kube.AsRead(claim)); err != nil {
				return step.Result{}, err
			}
		}
		return step.Done("Deleted %s, which had no volume. StatefulSet %s makes it anew", c, c.StatefulSet)
	})
}

// recreate replaces a chart's claim that has no volume.
type recreate struct{}

func (recreate) name() string { return "recreate" }

func (recreate) fits(_ context.Context, c *candidate) (bool, error) { return c.Volume == "", nil }

func (recreate) plan(ctx context.Context, c *candidate) (string, error) {
	c.addAlone()
	return "It has no volume, so it is recreated, and nothing is copied.", c.draft.ProveReplacement(ctx, c.blocker)
}

func (recreate) layout(c *planned, setup remedy.Setup) layout {
	return layout{steps: map[phase][]step.Step{alone: {c.Replacement().Recreate(setup.Notes)}}}
}

func (c *candidate) addAlone(verbs ...string) {
	c.work.Alone = append(c.work.Alone, c.planned)
	c.draft.Need(c.Needs(verbs...))
}

// final returns the layout for a strategy that has a single step, which cannot be undone.
func (c *planned) final(action, title, reason string, do step.Func) layout {
	return layout{steps: map[phase][]step.Step{alone: {{
		ID: action + "/" + c.ID(), Title: title + c.String(), Report: step.Report{Reason: reason}, Stage: step.CutOver, Unit: c.ID(), Effect: step.Commit, Do: do,
	}}}}
}
