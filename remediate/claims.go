package remediate

import (
	"context"
	"slices"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/statefulset"
)

// Claims is the goal of making the claims of a deployed release's StatefulSets follow their templates.
// A move that is asked for goes first.
type Claims struct{}

// Plan returns nil if no claim lags or is to move, or if the release's account may not look.
func (Claims) Plan(ctx context.Context, request Request) (*Plan, error) {
	p := newPlanner(request)
	history, err := p.readHistory(ctx)
	if err == nil {
		p.Target, err = history.Current()
	}
	if err != nil {
		return nil, unlessUnusable(err)
	}
	if plan, err := p.armMoves(ctx); plan != nil || err != nil || request.KeepClaims {
		return plan, unlessUnusable(err)
	}
	blockers, err := statefulset.Lagging(ctx, &p.Draft)
	if len(blockers) == 0 {
		return nil, unlessUnusable(err)
	}
	p.plan.Revision, p.plan.Summary.LaggingClaims, p.identities = p.Target.Latest, true, []string{"lagging claims"}
	for _, b := range blockers {
		p.drift = p.drift || b.Cause != ""
		if err := p.planBlocker(ctx, b); err != nil {
			return nil, err
		}
	}
	if err := p.checkPermissions(ctx); err != nil {
		return nil, err
	}
	return p.identify(), p.freeze()
}

func unlessUnusable(err error) error {
	if isUnusable(err) {
		return nil
	}
	return err
}

// Confirm has nothing to look at, since no upgrade waits for the plan.
func (Claims) Confirm(context.Context, Request) (atStake string, left *Plan, err error) {
	return "", nil, nil
}

// DataAtStake returns "", since the release has no failed upgrade that Flux would attempt again.
func (Claims) DataAtStake(context.Context, Request) (string, error) { return "", nil }

// HasExpanded reports whether a plan has asked for a claim's new size, which it then verifies.
func HasExpanded(plan *v1alpha1.Plan) bool { return slices.ContainsFunc(plan.Steps, claim.IsExpansion) }

// withLesser makes an upgrade's plan. If that expands claims which the upgrade does not need, it also makes the plan's Lesser.
func withLesser(request Request, makePlan func(Request) (*Plan, error)) (*Plan, error) {
	plan, err := makePlan(request)
	if err != nil || plan == nil || !plan.hasLesser {
		return plan, err
	}
	request.defersExpansion = true
	if plan.Lesser, err = makePlan(request); err != nil || plan.Lesser == nil {
		return nil, err
	}
	lesser := &plan.Lesser.Summary
	if why := obstacleBeyond(&plan.Summary, lesser); why != "" {
		lesser.Warnings = append(lesser.Warnings, kube.Sentences("The claims cannot be expanded now.", why))
	}
	return plan, nil
}

// obstacleBeyond returns something that blocks a plan and not its lesser one, or "".
func obstacleBeyond(plan, lesser *v1alpha1.Plan) string {
	for _, b := range plan.Blockers {
		if b.Advice != "" && !slices.ContainsFunc(lesser.Blockers, func(other v1alpha1.Blocker) bool { return other.String() == b.String() }) {
			return b.String() + ": " + b.Advice
		}
	}
	for _, problem := range plan.Problems {
		if !slices.Contains(lesser.Problems, problem) {
			return problem
		}
	}
	return ""
}
