package remediate

import (
	"context"
	"slices"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/internal/loss"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// Uninstall says which settings to change so that Flux would not uninstall the release after a failed upgrade or install.
// Each field is "" if Flux would not do so anyway.
type Uninstall struct{ AfterUpgrade, AfterInstall string }

// HasClaims reports whether uninstalling the release would delete a claim.
func HasClaims(ctx context.Context, request Request) (bool, error) {
	history, err := newPlanner(request).readHistory(ctx)
	if err != nil {
		return false, err
	}
	objects, err := history.Deployed()
	return loss.UninstallDeletesClaims(objects), err
}

// checkUninstall adds a problem if a failed retry would make Flux uninstall the release and delete data.
// It goes by the upgrade's settings even after a failed install, since with a revision in storage the retry is an upgrade.
func (p *planner) checkUninstall(ctx context.Context, blockers []*remedy.Blocker) error {
	objects := p.Target.Wanted()
	if p.Target.Unknown {
		objects = slices.Clone(p.Target.Dropped)
		for _, b := range blockers {
			objects = append(objects, b.Live)
		}
	}
	cure := p.request.Uninstall.AfterUpgrade
	if p.Target.Latest == 0 {
		cure = p.request.Uninstall.AfterInstall
	}
	if cure == "" {
		return nil
	}
	if p.Previews && p.Target.Latest > 0 {
		if err := p.foreseeRemediation(ctx, objects, cure); err != nil {
			return err
		}
	}
	if loss.UninstallDeletesClaims(objects) {
		p.problem("If the retry failed, Flux would uninstall the release and delete its claims: %s", cure)
		return nil
	}
	losses, err := loss.InUninstall(ctx, p.Cluster, objects, objects)
	if i := slices.IndexFunc(losses, func(l loss.Loss) bool { return l.Fate == loss.Deleted }); i >= 0 {
		p.problem("If the retry failed, Flux would uninstall the release and delete %s: %s", losses[i].Ref, cure)
		return nil
	}
	return p.reportLosses(nil, true, err)
}

// foreseeRemediation reports what is lost when the previewed upgrade fails, since Flux then uninstalls the release before any plan is made.
func (p *planner) foreseeRemediation(ctx context.Context, objects []*kube.Object, cure string) error {
	p.plan.Summary.Warnings = appendCapped(p.plan.Summary.Warnings, "When the upgrade fails, Flux would uninstall the release, before any repair can start.")
	losses, err := loss.InUninstall(ctx, p.Cluster, objects, objects)
	for i := range losses {
		losses[i].Advice = "To prevent the uninstall, " + cure + "."
	}
	return p.reportLosses(losses, false, err)
}
