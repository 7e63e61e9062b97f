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
	"github.com/helm-remediator/helm-remediator/controller/internal/admission"
	"github.com/helm-remediator/helm-remediator/controller/internal/cluster"
	"github.com/helm-remediator/helm-remediator/controller/internal/parents"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

const (
	// keptSuperseded bounds the plans that have changed nothing, of which a changing failure could make any number.
	keptSuperseded = 3
	// backupRecheck is how often we look whether backup claims still keep an old Remediation.
	backupRecheck = time.Hour
)

// tidyStage clears up after plans that have ended, while no plan of the release is running.
type tidyStage struct {
	pass      *pass.Pass
	records   *record.Store
	events    *record.Events
	session   *cluster.Session
	consent   admission.ConsentKeeper
	retention time.Duration
	// prunableAt is when to look again whether backup claims keep an old Remediation.
	prunableAt *time.Time
}

// isSettled reports whether a Remediation needs nothing more but to be pruned.
func isSettled(rem *v1alpha1.Remediation) bool {
	return policy.HasEnded(rem) && !policy.AwaitsRecovery(rem) && len(rem.Status.Undelivered) == 0 && rem.Status.Parent == "" &&
		!controllerutil.ContainsFinalizer(rem, v1alpha1.Finalizer)
}

// isRetained reports whether a finished Remediation is not yet due for pruning, and asks for a pass when it is.
func isRetained(p *pass.Pass, rem *v1alpha1.Remediation, retention time.Duration, prunableAt time.Time) bool {
	left := p.Until(ptr.Deref(rem.Status.FinishedAt, rem.CreationTimestamp).Add(retention))
	if len(rem.Status.Backups) > 0 {
		left = max(left, p.Until(prunableAt))
	}
	if left > 0 {
		p.RequeueAfter(left)
	}
	return left > 0
}

func (s tidyStage) run(ctx context.Context) error {
	p := s.pass
	ready := p.Release != nil && flux.IsReady(p.Release)
	if p.Release != nil {
		// Used approvals are noted on the release before any record of them can go.
		if err := p.PatchRelease(ctx, func(hr *helmv2.HelmRelease) { policy.Spend(hr, p.Remediations) }); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	superseded := 0
	var kept []*v1alpha1.Remediation
	for _, rem := range slices.Backward(p.Remediations) {
		if err := s.settle(ctx, s.records.Open(rem), ready && !policy.IsBackground(&rem.Status.Plan)); err != nil {
			return err
		}
		surplus := false
		if rem.Status.Phase == v1alpha1.PhaseSuperseded && policy.HasEnded(rem) && !policy.HasChangedSomething(&rem.Status) {
			superseded++
			surplus = superseded > keptSuperseded
		}
		if !surplus && !s.isPrunable(ctx, rem) {
			kept = slices.Insert(kept, 0, rem)
		} else if err := s.prune(ctx, rem); err != nil {
			return err
		}
	}
	p.Remediations = kept
	if p.Release == nil {
		return nil
	}
	return s.tidyRelease(ctx, ready)
}

// settle delivers a plan's last events, retries its parents, removes its finalizer, and notes when its release has recovered.
func (s tidyStage) settle(ctx context.Context, r *record.Record, ready bool) error {
	if len(r.Status.Undelivered) > 0 {
		if err := r.Save(ctx); err != nil {
			return err
		}
	}
	if err := (parents.Retrier{Pass: s.pass, Record: r, Events: s.events, Session: s.session}).Run(ctx); err != nil {
		return err
	}
	if err := r.RemoveFinalizer(ctx); err != nil || !ready || !policy.AwaitsRecovery(r.Remediation) || r.DeletionTimestamp != nil {
		return err
	}
	return r.MarkRecovered(ctx)
}

// isPrunable keeps what still means something: a failure that bars standing consent, and the record of a backup.
func (s tidyStage) isPrunable(ctx context.Context, rem *v1alpha1.Remediation) bool {
	p := s.pass
	// Snapshots that a recovery may need have no owner until the release is Ready, and would be left behind.
	guardsSnapshots := p.Release != nil && p.Release.UID == rem.Status.ReleaseUID && policy.NeedsRecovery(&rem.Status)
	if !policy.HasEnded(rem) || p.BlocksStandingConsent(rem) || guardsSnapshots || isRetained(p, rem, s.retention, *s.prunableAt) {
		return false
	}
	if len(rem.Status.Backups) == 0 {
		return true
	}
	// Without the HelmRelease, it is not known which cluster the backups are on.
	if p.Release != nil && p.Release.UID == rem.Status.ReleaseUID {
		clients, err := s.session.Connect(ctx)
		if errors.Is(err, cluster.ErrConnecting) {
			return false
		}
		if err == nil && !slices.ContainsFunc(rem.Status.Backups, func(b v1alpha1.Backup) bool {
			found, err := kube.Find(ctx, clients.Client, b.Namespace, b.Name, &corev1.PersistentVolumeClaim{})
			return found || err != nil
		}) {
			return true
		}
	}
	pause := min(backupRecheck, s.retention)
	*s.prunableAt = p.Clock.Now().Add(pause)
	p.RequeueAfter(pause)
	return false
}

// prune deletes a Remediation. If it is the only record of an approval that has lapsed, that is first noted on the release.
func (s tidyStage) prune(ctx context.Context, rem *v1alpha1.Remediation) error {
	if policy.HasLapsed(rem) && s.pass.Release != nil {
		if err := s.pass.PatchRelease(ctx, func(hr *helmv2.HelmRelease) { policy.SpendNow(hr, rem) }); err != nil {
			return err
		}
	}
	return kube.Delete(ctx, s.pass.Client, rem)
}

// tidyRelease takes off marks that no plan stands behind. A suspension stays, since the repair may be half done.
func (s tidyStage) tidyRelease(ctx context.Context, ready bool) error {
	p := s.pass
	if flux.IsHeld(p.Release) && p.Release.DeletionTimestamp == nil {
		holder := "a Remediation"
		if name := flux.Holder(p.Release); name != "" {
			holder = "Remediation " + name
		}
		return s.events.Emit(ctx, p.Release, event.Warning(v1alpha1.ReasonStuck, "%s", record.WithRunbook("The release was suspended for "+holder+
			", which is gone or has given up. Check its objects, and then resume it", v1alpha1.StuckAbandonedHold)))
	}
	if !slices.ContainsFunc(p.Remediations, awaitsStart) {
		if err := s.consent.Keep(ctx, false); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	return client.IgnoreNotFound(p.PatchRelease(ctx, func(hr *helmv2.HelmRelease) {
		flux.Unmark(hr)
		s.consent.DropSpent(hr)
		if ready && !policy.HasBackgroundAbortMark(hr) {
			delete(hr.Annotations, v1alpha1.AbortedAnnotation)
		}
	}))
}
