package remediate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate/internal/loss"
)

// dataAtStake says why the last attempt must not be unblocked, or returns "".
func (p *planner) dataAtStake(ctx context.Context) (string, error) {
	target, err := p.attempted(ctx)
	if err == nil {
		err = p.reportUpgradeLosses(ctx, target, true)
	}
	return p.firstObjection(), err
}

func (p *planner) firstObjection() string {
	return cmp.Or(slices.Concat(p.plan.Summary.Deletions, p.plan.Summary.Problems)...)
}

// reportResumedLosses reports the losses of the failed upgrade that Flux attempts again after a restore. That upgrade may then succeed, if
// its hooks only lacked the restored data. It cannot succeed if it has a blocker, or failed before Helm stored it.
func (p *planner) reportResumedLosses(ctx context.Context) error {
	if !p.request.RetriesOnResume {
		return nil
	}
	failed, err := p.attempted(ctx)
	if err != nil || failed.Unknown {
		return err
	}
	stall, err := Upgrade{Failure: failed.Description}.planner(p.request).diagnose(ctx)
	if err != nil || stall != nil && len(stall.Summary.Blockers) > 0 {
		return err
	}
	return p.reportUpgradeLosses(ctx, failed, true)
}

// reportUpgradeLosses adds to the plan the data that an upgrade would lose. Stalls says that the upgrade fails until this plan has run.
func (p *planner) reportUpgradeLosses(ctx context.Context, target *release.Target, stalls bool) error {
	losses, err := loss.InUpgrade(ctx, p.Cluster, target)
	if err == nil {
		losses, err = p.withoutMoved(ctx, target, losses)
	}
	return p.reportLosses(losses, stalls, err)
}

func (p *planner) reportLosses(losses []loss.Loss, stalls bool, err error) error {
	if apierrors.IsForbidden(err) {
		p.problem("We cannot check whether the upgrade would lose data: %v", err)
	} else if err != nil {
		return err
	}
	var all []kube.Ref
	for _, l := range losses {
		all = append(all, l.Ref)
	}
	summary := &p.plan.Summary
	for _, l := range losses {
		switch accepted := p.Offered.AcceptsDeletion(l.Ref, all); {
		case stalls && l.Fate == loss.Unmounted:
			summary.StartsEmpty, p.identities = true, append(p.identities, "unmounts "+l.ID())
			summary.Warnings = appendCapped(summary.Warnings, kube.Sentences(l.What, l.Advice))
		case stalls && l.Fate == loss.DeletedEmpty:
			summary.Warnings = appendCapped(summary.Warnings, l.What)
		case accepted != "":
			p.Used.Deletions, p.identities = append(p.Used.Deletions, accepted), append(p.identities, "deletes "+l.ID())
			summary.Warnings = appendCapped(summary.Warnings, l.What+" The annotation "+v1alpha1.AcceptDeletionAnnotation+" accepts that.")
		default:
			// If no failure stops the upgrade, nobody gets to look at it again, so every kind of loss ends up here.
			summary.Deletions = appendCapped(summary.Deletions, fmt.Sprintf("%s %s If you do not need it, list %s in the HelmRelease's annotation %s.",
				l.What, l.Advice, terms.DeletionEntry(l.Ref), v1alpha1.AcceptDeletionAnnotation))
			p.plan.noteErasure(l)
		}
	}
	return nil
}

// appendCapped appends to a list that is only for people to read, unless it has maxListed entries already.
func appendCapped(list []string, text string) []string {
	if len(list) < maxListed {
		return append(list, text)
	}
	return list
}
