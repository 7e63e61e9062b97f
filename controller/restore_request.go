package controller

import (
	"context"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Restore returns the plan that a request for the backup claim of that "namespace/name" would get.
// It does not judge the caller's rights, since the plan would run with the controller's.
func (i *Inspector) Restore(ctx context.Context, hr *helmv2.HelmRelease, backup string) (*remediate.Plan, error) {
	s, err := i.Site(ctx, hr)
	if err != nil {
		return nil, err
	}
	return s.plan(ctx, func(request remediate.Request) (*remediate.Plan, error) {
		request.OtherIdentity = true
		return remediate.Restore{Backup: backup}.Plan(ctx, request)
	})
}

// answerRestore records a plan that its request rules out, for the command line to show, and drops the request.
// The command may have been killed, and the request would then stand in front of the release's other plans.
func (j *journal) answerRestore(ctx context.Context, plan *v1alpha1.Plan, scope *v1alpha1.Scope) error {
	j.rem.Status.Plan, j.rem.Status.Scope, j.rem.Status.ReleaseUID = *plan, scope, j.Release.UID
	if err := j.finish(ctx, v1alpha1.PhaseSuperseded, "the request to restore came with no approval of this plan, and is dropped. Nothing was changed"); err != nil {
		return err
	}
	return j.changeRelease(ctx, policy.DropRestore)
}
