package controller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/runtime/conditions"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// maxFaults bounds the warnings that one annotation can raise.
const maxFaults = 10

// adviceKey changes when advise has something new to look at. It reads the same from the cache.
func adviceKey(hr *helmv2.HelmRelease) string {
	ours := maps.Clone(hr.Annotations)
	maps.DeleteFunc(ours, func(key, _ string) bool { return !strings.HasPrefix(key, policy.AnnotationPrefix) })
	key := fmt.Sprint(hr.UID, hr.Generation, ours)
	if flux.UninstallArmed(hr) != "" {
		// A new chart may bring the first claim.
		key += fmt.Sprint(hr.Status.LastAttemptedRevision, conditions.IsTrue(hr, helmv2.ReleasedCondition))
	}
	return key
}

// advise warns of what is wrong with a release, whether or not it has failed.
func (p *pass) advise(ctx context.Context) error {
	if err := p.warnOfRollback(ctx); err != nil {
		return err
	}
	key := adviceKey(p.Release)
	if key == p.memo.advised {
		return nil
	}
	faults := policy.AnnotationFaults(p.Release)
	p.concern(v1alpha1.ReasonInvalidAnnotation, len(faults) > 0)
	for _, fault := range faults[:min(len(faults), maxFaults)] {
		if err := p.warn(ctx, v1alpha1.ReasonInvalidAnnotation, fault); err != nil {
			return err
		}
	}
	if err := p.warnOfUninstall(ctx); err != nil {
		return err
	}
	p.memo.advised = key
	return nil
}

func (p *pass) warnOfUninstall(ctx context.Context) error {
	hr := p.Release
	cure := p.uninstall(hr).AfterUpgrade
	if hr.Annotations[v1alpha1.AllowAnnotation] == "" && hr.Annotations[v1alpha1.ApproveAnnotation] == "" || !p.mayUninstall(ctx, hr) {
		p.concern(v1alpha1.ReasonUninstallArmed, false)
		return nil
	}
	connection, err := p.connect(ctx)
	if err != nil {
		return err
	}
	hasClaims, err := remediate.HasClaims(ctx, p.requestFor(hr, connection.Cluster))
	if p.concern(v1alpha1.ReasonUninstallArmed, hasClaims); !hasClaims {
		return err
	}
	return p.warn(ctx, v1alpha1.ReasonUninstallArmed,
		"If an upgrade fails, Flux will uninstall this release and delete its claims, with their data, before anything can be repaired: "+cure)
}

// warnOfRollback explains a rollback that fails because we have repaired the release towards its upgrade.
func (p *pass) warnOfRollback(ctx context.Context) error {
	var refused []string
	if conditions.HasAnyReason(p.Release, helmv2.RemediatedCondition, helmv2.RollbackFailedReason) &&
		slices.ContainsFunc(p.Remediations, func(rem *v1alpha1.Remediation) bool { return rem.Status.Run != nil }) {
		for _, r := range message.Parse(conditions.GetMessage(p.Release, helmv2.RemediatedCondition)) {
			if r.Immutable {
				refused = append(refused, r.Kind+" "+r.Name)
			}
		}
	}
	if p.concern(v1alpha1.ReasonRollbackRefused, len(refused) > 0); len(refused) == 0 {
		return nil
	}
	return p.warn(ctx, v1alpha1.ReasonRollbackRefused, "Flux's rollback is refused, and we never repair towards a rollback. "+
		"Fix what made the upgrade fail, or revert the change in Git, which gets a plan of its own. Already on the new fields: "+
		strings.Join(refused, ", "))
}
