package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

const (
	// keptSuperseded bounds the plans that never ran, of which a changing failure could make any number.
	keptSuperseded = 3
	// backupRecheck is how often we look whether backup claims still keep an old Remediation.
	backupRecheck = time.Hour
)

// isSettled reports whether a Remediation needs nothing more but to be pruned.
func isSettled(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase.Finished() && !policy.EndedBadly(rem) && len(rem.Status.Undelivered) == 0 && rem.Status.Parent == "" &&
		!controllerutil.ContainsFinalizer(rem, v1alpha1.Finalizer)
}

// keepsFor reports whether a finished Remediation is not yet due for pruning, and asks for a pass when it is.
func (p *pass) keepsFor(rem *v1alpha1.Remediation) bool {
	left := p.until(ptr.Deref(rem.Status.FinishedAt, rem.CreationTimestamp).Add(p.Retention))
	if len(rem.Status.Backups) > 0 {
		left = max(left, p.until(p.memo.prunableAt))
	}
	if left > 0 {
		p.lookAgain(left)
	}
	return left > 0
}

// tidy clears up after plans that have ended. No plan of the release is running.
func (p *pass) tidy(ctx context.Context) error {
	ready := p.Release != nil && flux.IsReady(p.Release)
	if p.Release != nil {
		// This comes before any record can go.
		if err := p.changeRelease(ctx, func(hr *helmv2.HelmRelease) { policy.Spend(hr, p.Remediations) }); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	superseded := 0
	var kept []*v1alpha1.Remediation
	for _, rem := range slices.Backward(p.Remediations) {
		if err := p.journalOf(rem).settle(ctx, ready); err != nil {
			return err
		}
		if rem.Status.Phase == v1alpha1.PhaseSuperseded {
			superseded++
		}
		if rem.Status.Phase == v1alpha1.PhaseSuperseded && superseded > keptSuperseded || p.isPrunable(ctx, rem) {
			if policy.HasLapsed(rem) && p.Release != nil {
				if err := p.changeRelease(ctx, func(hr *helmv2.HelmRelease) { policy.SpendNow(hr, rem) }); err != nil {
					return err
				}
			}
			if err := kube.Delete(ctx, p.client, rem); err != nil {
				return err
			}
			continue
		}
		kept = slices.Insert(kept, 0, rem)
	}
	p.Remediations = kept
	if p.Release == nil {
		return nil
	}
	return p.tidyRelease(ctx, ready)
}

// settle delivers a plan's last events, lets go of it, and notes when its release has recovered.
func (j *journal) settle(ctx context.Context, ready bool) error {
	status := &j.rem.Status
	if len(status.Undelivered) > 0 {
		if err := j.Save(ctx); err != nil {
			return err
		}
	}
	if err := j.attendParents(ctx); err != nil {
		return err
	}
	if err := j.unpin(ctx); err != nil || !ready || !policy.EndedBadly(j.rem) || j.rem.DeletionTimestamp != nil {
		return err
	}
	kept := needsRecovery(status)
	if status.ReleaseRecovered = true; kept && !j.DiagnoseOnly {
		if err := j.settleSecrets(ctx); err != nil {
			return err
		}
	}
	return j.Save(ctx)
}

// isPrunable keeps what still means something: a failure that bars standing consent, and the record of a backup.
func (p *pass) isPrunable(ctx context.Context, rem *v1alpha1.Remediation) bool {
	if !rem.Status.Phase.Finished() || p.Bars(rem) || p.keepsFor(rem) {
		return false
	}
	if len(rem.Status.Backups) == 0 {
		return true
	}
	// Without the HelmRelease, it is not known which cluster the backups are on.
	if p.Release != nil && p.Release.UID == rem.Status.ReleaseUID {
		connection, err := p.connect(ctx)
		if errors.Is(err, errConnecting) {
			return false
		}
		if err == nil && !slices.ContainsFunc(rem.Status.Backups, func(b v1alpha1.Backup) bool {
			found, err := kube.Find(ctx, connection.Client, b.Namespace, b.Name, &corev1.PersistentVolumeClaim{})
			return found || err != nil
		}) {
			return true
		}
	}
	pause := min(backupRecheck, p.Retention)
	p.memo.prunableAt = p.Clock.Now().Add(pause)
	p.lookAgain(pause)
	return false
}

// tidyRelease takes off marks that no plan stands behind. A suspension stays: the repair may be half done.
func (p *pass) tidyRelease(ctx context.Context, ready bool) error {
	abandoned := flux.IsMarked(p.Release) && p.Release.Spec.Suspend && p.Release.DeletionTimestamp == nil
	if abandoned {
		holder := "a Remediation"
		if name := flux.Holder(p.Release); name != "" {
			holder = "Remediation " + name
		}
		return p.warn(ctx, v1alpha1.ReasonStuck, withRunbook("The release was suspended for "+holder+
			", which is gone or has given up. Check its objects, and then resume it", v1alpha1.StuckAbandonedHold))
	}
	if !slices.ContainsFunc(p.Remediations, awaitsApproval) {
		if err := p.keepConsent(ctx, false); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	return client.IgnoreNotFound(p.changeRelease(ctx, func(hr *helmv2.HelmRelease) {
		flux.Unmark(hr)
		p.dropSpentApproval(hr)
		if ready {
			delete(hr.Annotations, v1alpha1.AbortedAnnotation)
		}
	}))
}
