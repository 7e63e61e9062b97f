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
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

const (
	// keptSuperseded bounds the plans that never ran, of which a changing failure could make any number.
	keptSuperseded = 3
	// backupRecheck is how often we look whether backup claims still keep an old Remediation.
	backupRecheck = time.Hour
)

// isSettled reports whether a Remediation needs nothing more but to be pruned.
func isSettled(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase.Finished() && !endedBadly(rem) && !controllerutil.ContainsFinalizer(rem, v1alpha1.Finalizer)
}

// keepsFor reports whether a finished Remediation is not yet due for pruning, and asks for a pass when it is.
func (p *pass) keepsFor(rem *v1alpha1.Remediation) bool {
	left := time.Until(ptr.Deref(rem.Status.FinishedAt, rem.CreationTimestamp).Add(p.Retention))
	if len(rem.Status.Backups) > 0 {
		left = max(left, time.Until(p.memo.prunableAt))
	}
	if left > 0 {
		p.lookAgain(left)
	}
	return left > 0
}

// tidy clears up after plans that have ended. No plan of the release is running.
func (p *pass) tidy(ctx context.Context) error {
	ready := p.release != nil && isReady(p.release)
	superseded := 0
	var kept []*v1alpha1.Remediation
	for _, rem := range slices.Backward(p.remediations) {
		if err := p.unpin(ctx, rem); err != nil {
			return err
		}
		if ready && endedBadly(rem) && rem.DeletionTimestamp == nil {
			j := p.journalOf(rem)
			rem.Status.ReleaseRecovered = true
			if err := j.Save(ctx); err != nil {
				return err
			}
		}
		if rem.Status.Phase == v1alpha1.PhaseSuperseded {
			superseded++
		}
		if rem.Status.Phase == v1alpha1.PhaseSuperseded && superseded > keptSuperseded || p.isPrunable(ctx, rem) {
			if err := step.Delete(ctx, p.client, rem); err != nil {
				return err
			}
			continue
		}
		kept = slices.Insert(kept, 0, rem)
	}
	p.remediations = kept
	if p.release == nil {
		return nil
	}
	return p.tidyRelease(ctx, ready)
}

// isPrunable keeps what still means something: a failure that bars standing consent, and the record of a backup.
func (p *pass) isPrunable(ctx context.Context, rem *v1alpha1.Remediation) bool {
	if !rem.Status.Phase.Finished() || p.barsStandingConsent(rem) || p.keepsFor(rem) {
		return false
	}
	if len(rem.Status.Backups) == 0 {
		return true
	}
	// Without the HelmRelease, it is not known which cluster the backups are on.
	if p.release != nil && p.release.UID == rem.Status.ReleaseUID {
		connection, err := p.connect(ctx)
		if errors.Is(err, errConnecting) {
			return false
		}
		if err == nil && !slices.ContainsFunc(rem.Status.Backups, func(b v1alpha1.Backup) bool {
			found, err := step.Find(ctx, connection.Client, b.Namespace, b.Name, &corev1.PersistentVolumeClaim{})
			return found || err != nil
		}) {
			return true
		}
	}
	pause := min(backupRecheck, p.Retention)
	p.memo.prunableAt = time.Now().Add(pause)
	p.lookAgain(pause)
	return false
}

// tidyRelease takes off marks that no plan stands behind. A suspension stays: the repair may be half done.
func (p *pass) tidyRelease(ctx context.Context, ready bool) error {
	abandoned := isMarked(p.release) && p.release.Spec.Suspend && p.release.DeletionTimestamp == nil
	if abandoned {
		return p.warn(ctx, v1alpha1.ReasonStuck, "The release was suspended for Remediation "+p.release.Annotations[v1alpha1.HoldAnnotation]+
			", which is gone or has given up. Check its objects as docs/safety.md describes, and then resume it")
	}
	return client.IgnoreNotFound(p.changeRelease(ctx, func(hr *helmv2.HelmRelease) {
		unmark(hr)
		if ready {
			delete(hr.Annotations, v1alpha1.AbortedAnnotation)
		}
	}))
}
