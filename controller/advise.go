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
	"github.com/helm-remediator/helm-remediator/controller/internal/cluster"
	"github.com/helm-remediator/helm-remediator/controller/internal/metrics"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// maxFaults bounds the warnings that one annotation can raise.
const maxFaults = 10

// adviseStage warns of what is wrong with a release, whether or not it has failed.
type adviseStage struct {
	pass     *pass.Pass
	events   *record.Events
	session  *cluster.Session
	concerns *metrics.Concerns
	// advised is the adviceKey that was last checked.
	advised *string
}

// adviceKey changes when the stage has something new to look at. It is the same for the cache's copy of the release.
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

func (s adviseStage) run(ctx context.Context) error {
	if err := s.warnOfRollback(ctx); err != nil {
		return err
	}
	key := adviceKey(s.pass.Release)
	if key == *s.advised {
		return nil
	}
	faults := policy.AnnotationFaults(s.pass.Release)
	s.concerns.Set(s.pass.Key, v1alpha1.ReasonInvalidAnnotation, len(faults) > 0)
	for _, fault := range faults[:min(len(faults), maxFaults)] {
		if err := s.events.Emit(ctx, s.pass.Release, event.Warning(v1alpha1.ReasonInvalidAnnotation, "%s", fault)); err != nil {
			return err
		}
	}
	if err := s.warnOfUninstall(ctx); err != nil {
		return err
	}
	*s.advised = key
	return nil
}

func (s adviseStage) warnOfUninstall(ctx context.Context) error {
	hr := s.pass.Release
	cure := s.session.Settings().Uninstall(hr).AfterUpgrade
	if hr.Annotations[v1alpha1.AllowAnnotation] == "" && hr.Annotations[v1alpha1.ApproveAnnotation] == "" || !s.session.MayUninstall(ctx, hr) {
		s.concerns.Set(s.pass.Key, v1alpha1.ReasonUninstallArmed, false)
		return nil
	}
	clients, err := s.session.Connect(ctx)
	if err != nil {
		return err
	}
	hasClaims, err := remediate.HasClaims(ctx, s.session.Request(clients.Cluster))
	s.concerns.Set(s.pass.Key, v1alpha1.ReasonUninstallArmed, hasClaims)
	if !hasClaims {
		return err
	}
	return s.events.Emit(ctx, s.pass.Release, event.Warning(v1alpha1.ReasonUninstallArmed,
		"If an upgrade fails, Flux will uninstall this release and delete its claims, with their data, before anything can be repaired: %s", cure))
}

// warnOfRollback explains a rollback that fails because we have repaired the release towards its upgrade.
func (s adviseStage) warnOfRollback(ctx context.Context) error {
	var refused []string
	if conditions.HasAnyReason(s.pass.Release, helmv2.RemediatedCondition, helmv2.RollbackFailedReason) &&
		slices.ContainsFunc(s.pass.Remediations, func(rem *v1alpha1.Remediation) bool { return rem.Status.Run != nil }) {
		for _, r := range message.Parse(conditions.GetMessage(s.pass.Release, helmv2.RemediatedCondition)) {
			if r.Immutable {
				refused = append(refused, r.Kind+" "+r.Name)
			}
		}
	}
	s.concerns.Set(s.pass.Key, v1alpha1.ReasonRollbackRefused, len(refused) > 0)
	if len(refused) == 0 {
		return nil
	}
	return s.events.Emit(ctx, s.pass.Release, event.Warning(v1alpha1.ReasonRollbackRefused, "Flux's rollback is refused, and we never repair towards a rollback. "+
		"Fix what made the upgrade fail, or revert the change in Git, which gets a plan of its own. Already on the new fields: %s",
		strings.Join(refused, ", ")))
}
