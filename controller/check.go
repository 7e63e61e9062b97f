package controller

import (
	"context"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/cluster"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// keptForData begins the message of a plan that has stopped, and keeps its hold.
const keptForData = "The release stays suspended, because its upgrade would now go through. "

// finalCheck looks at what Flux will attempt once the hold is lifted. The hold may have lasted for days.
type finalCheck struct {
	pass    *pass.Pass
	session *cluster.Session
	rem     *v1alpha1.Remediation
}

// step returns the last step of each plan. It counts as a disruption, because Flux's retry cannot be taken back.
func (c finalCheck) step() step.Step {
	return step.Step{
		ID: "confirm", Title: "Confirm that no blocker is left", Unit: "confirm", Effect: step.Disruptive,
		Report: step.Report{Reason: v1alpha1.ReasonConfirmed}, Do: c.noBlockerLeft,
	}
}

// dataAtStake says what the failed upgrade would delete if Flux attempted it now, or returns "".
func (c finalCheck) dataAtStake(ctx context.Context, at kube.Cluster) (string, error) {
	if !c.holdsUpgradeBack() {
		return "", nil
	}
	return policy.GoalOf(&c.rem.Status.Plan).Planner(c.pass.Release).DataAtStake(ctx, c.session.Request(at))
}

// holdsUpgradeBack reports whether the end of our hold would let Flux go ahead.
func (c finalCheck) holdsUpgradeBack() bool {
	hr := c.pass.Release
	// A newer spec or chart may well delete the same, and we cannot render it. Only a resume shows that a person has seen to it.
	hold := flux.HoldOf(hr, c.rem)
	return (hold == flux.HoldKept || hold == flux.HoldSpecChanged) && !c.hasGoneAhead() && (!policy.GoalOf(&c.rem.Status.Plan).RetriesUpgrade() || flux.IsRefused(hr))
}

// hasGoneAhead reports whether an attempt from before the hold is still under way, or has succeeded. Only a standstill's plan runs beside one.
func (c finalCheck) hasGoneAhead() bool {
	hr := c.pass.Release
	return policy.IsForStandstill(&c.rem.Status.Plan) && (flux.IsAttempting(flux.Unheld(hr)) || !flux.IsRefused(hr))
}

func (c finalCheck) noBlockerLeft(ctx context.Context, env *step.Env) (step.Result, error) {
	hr, goal := c.pass.Release, policy.GoalOf(&env.Status.Plan)
	// Without the hold, Flux is at work again, and the failed revision is no longer what it will attempt.
	if flux.HoldOf(hr, c.rem) != flux.HoldKept || !goal.RetriesUpgrade() || c.hasGoneAhead() {
		why, err := c.dataAtStake(ctx, env.Cluster)
		if why != "" && err == nil {
			err = step.Failf("%s", why)
		}
		return step.SkipUnless(err)
	}
	switch why, left, err := goal.Planner(hr).Confirm(ctx, c.session.Request(env.Cluster)); {
	case err != nil:
		return step.Result{}, err
	case why != "":
		return step.Result{}, step.Failf("%s", why)
	case left == nil && policy.IsForStandstill(&env.Status.Plan):
		return step.Done("The API server refuses none of the upgrade's objects")
	case left == nil:
		return step.Done("The API server now accepts the upgrade's objects")
	case len(left.Summary.Blockers) > 0:
		b := left.Summary.Blockers[0]
		return step.Result{}, step.Failf("%s is still refused over %s", b, kube.ListOr(b.Fields, "being there"))
	default:
		return step.Wait("a clean dry run: %s", firstObstacle(&left.Summary))
	}
}
