package standin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
)

// release installs or upgrades. A failure that left a revision is counted; any other is returned.
func (p *pass) release(ctx context.Context, what action, before revisions) error {
	hr := p.hr
	args, policy, retry := p.upgradeArgs(before), hr.GetUpgrade().GetRemediation(), hr.GetUpgrade().GetRetry(false)
	succeeded, failed := helmv2.UpgradeSucceededReason, helmv2.UpgradeFailedReason
	if what == install {
		args, policy, retry = p.installArgs(), hr.GetInstall().GetRemediation(), hr.GetInstall().GetRetry(false)
		succeeded, failed = helmv2.InstallSucceededReason, helmv2.InstallFailedReason
	}
	conditions.MarkUnknown(hr, meta.ReadyCondition, meta.ProgressingReason, "%s", p.markRunning(what))
	if err := p.save(ctx); err != nil {
		return err
	}

	start := time.Now()
	failure := p.helm(ctx, args)
	hr.Status.LastAttemptedReleaseAction = helmv2.ReleaseAction(what)
	hr.Status.LastAttemptedReleaseActionDuration = &metav1.Duration{Duration: time.Since(start)}
	conditions.Delete(hr, helmv2.RemediatedCondition)
	if what == install {
		hr.Status.ClearHistory()
	}
	recorded, err := p.record(ctx, what, before)
	if err != nil {
		return err
	}

	if failure == nil {
		latest := hr.Status.History.Latest()
		p.report(ctx, helmv2.ReleasedCondition, true, succeeded, fmt.Sprintf("Helm %s succeeded for release %s with chart %s",
			what, latest.FullReleaseName(), latest.VersionedChartName()))
		if retry != nil {
			hr.Status.ClearFailures()
		}
		return p.save(ctx)
	}
	p.report(ctx, helmv2.ReleasedCondition, false, failed, fmt.Sprintf("Helm %s failed for release %s/%s with chart %s@%s: %s",
		what, hr.GetReleaseNamespace(), hr.GetReleaseName(), p.chart.Spec.Chart, hr.Status.LastAttemptedRevision, failure))
	if !recorded {
		return failure
	}
	policy.IncrementFailureCount(hr)
	return p.save(ctx)
}

// remediate rolls back or uninstalls.
func (p *pass) remediate(ctx context.Context, what action, before revisions) error {
	subject, args := p.hr.Status.History.Latest(), p.uninstallArgs()
	format := "Helm uninstall remediation for release %s with chart %s"
	succeeded, failed := helmv2.UninstallSucceededReason, helmv2.UninstallFailedReason
	if what == rollback {
		subject = p.hr.Status.History.Previous(true)
		args = p.rollbackArgs(before.find(subject.Version))
		format = "Helm rollback to previous release %s with chart %s"
		succeeded, failed = helmv2.RollbackSucceededReason, helmv2.RollbackFailedReason
	}
	p.markRunning(what)
	if err := p.save(ctx); err != nil {
		return err
	}

	failure := p.helm(ctx, args)
	recorded, err := p.record(ctx, what, before)
	message := fmt.Sprintf(format, subject.FullReleaseName(), subject.VersionedChartName())
	if failure != nil {
		p.report(ctx, helmv2.RemediatedCondition, false, failed, message+" failed: "+failure.Error())
		if !recorded {
			return errors.Join(failure, err)
		}
		return nil
	}
	if what == uninstall {
		subject.Status, subject.Deleted = "uninstalled", metav1.Now()
	}
	p.report(ctx, helmv2.RemediatedCondition, true, succeeded, message+" succeeded")
	return err
}

// record brings the history up to date with Helm's storage, and tells whether that has a new revision.
func (p *pass) record(ctx context.Context, what action, before revisions) (bool, error) {
	after, err := p.target.revisions(ctx)
	if err != nil {
		return false, err
	}
	for _, snapshot := range p.hr.Status.History {
		if stored := after.find(snapshot.Version); stored != nil {
			snapshot.Status = stored.Info.Status
		}
	}
	last := after.last()
	if last == nil || before.find(last.Version) != nil {
		return false, nil
	}
	snapshot := last.snapshot()
	if p.helm4() {
		snapshot.APIVersion, snapshot.Action = "v2", helmv2.ReleaseAction(what)
	}
	p.hr.Status.History = append(helmv2.Snapshots{snapshot}, p.hr.Status.History...)
	return true, nil
}

func (p *pass) markRunning(what action) string {
	message := fmt.Sprintf("Running '%s' action with timeout of %s", what, p.timeout(what))
	conditions.MarkReconciling(p.hr, meta.ProgressingReason, "%s", message)
	return message
}

func (p *pass) markExhausted() {
	conditions.MarkStalled(p.hr, "RetriesExceeded", "Failed to %s after %d attempt(s)",
		p.hr.Status.LastAttemptedReleaseAction, p.hr.GetActiveRemediation().GetFailureCount(p.hr))
}

// markInSync also covers a failed change that was reverted, which needs no Helm action.
func (p *pass) markInSync() {
	conditions.Delete(p.hr, meta.ReconcilingCondition)
	conditions.Delete(p.hr, helmv2.RemediatedCondition)
	if latest := p.hr.Status.History.Latest(); !conditions.IsTrue(p.hr, helmv2.ReleasedCondition) {
		conditions.MarkTrue(p.hr, helmv2.ReleasedCondition, helmv2.UpgradeSucceededReason,
			"Helm upgrade succeeded for release %s with chart %s", latest.FullReleaseName(), latest.VersionedChartName())
	}
	released := conditions.Get(p.hr, helmv2.ReleasedCondition)
	conditions.MarkTrue(p.hr, meta.ReadyCondition, released.Reason, "%s", released.Message)
}

// report puts an action's outcome in its own condition, in Ready and in an event.
func (p *pass) report(ctx context.Context, condition string, ok bool, reason, message string) {
	message = strings.TrimSpace(message)
	mark, eventType := conditions.MarkTrue, corev1.EventTypeNormal
	if !ok {
		mark, eventType = conditions.MarkFalse, corev1.EventTypeWarning
		p.hr.Status.Failures++
	}
	mark(p.hr, condition, reason, "%s", message)
	if condition == helmv2.RemediatedCondition {
		mark = conditions.MarkFalse
	}
	mark(p.hr, meta.ReadyCondition, reason, "%s", message)

	err := p.client.Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.hr.Namespace, GenerateName: p.hr.Name + "-"},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: helmv2.GroupVersion.String(), Kind: helmv2.HelmReleaseKind,
			Namespace: p.hr.Namespace, Name: p.hr.Name, UID: p.hr.UID,
		},
		Source: corev1.EventSource{Component: fieldManager},
		Type:   eventType, Reason: reason, Message: message,
		FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(), Count: 1,
	})
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "writing an event")
	}
}
