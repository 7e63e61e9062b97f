package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/cluster"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// An open move is looked at often while Helm may be changing the workloads, and otherwise only to mend what somebody has removed.
const (
	busyMoveRecheck = time.Second
	idleMoveRecheck = 30 * time.Second
)

// followStage looks after the moves of claims that plans have begun. A move outlasts its plan, since Flux may upgrade or roll back at any time.
type followStage struct {
	pass    *pass.Pass
	events  *record.Events
	session *cluster.Session
	timers  *map[string]time.Time
	// stepLimit is how long the moves may hold up the release's deletion.
	stepLimit time.Duration
}

// open notes the moves of a running plan on the release, before the plan begins them.
func (s followStage) open(ctx context.Context, running *v1alpha1.Remediation) error {
	if !mayBeginMoves(running) {
		return nil
	}
	return s.record(ctx, policy.MovesToFollow(s.pass.Release))
}

func (s followStage) record(ctx context.Context, open []terms.Move) error {
	return client.IgnoreNotFound(s.pass.PatchRelease(ctx, func(hr *helmv2.HelmRelease) { policy.SetOpenMoves(hr, open) }))
}

func mayBeginMoves(rem *v1alpha1.Remediation) bool {
	return rem != nil && rem.Status.Run != nil && policy.Uses(&rem.Status.Plan, v1alpha1.MoveClaim) &&
		(rem.Status.Run.Stage == v1alpha1.StageHolding || policy.IsRepairing(&rem.Status))
}

func (s followStage) run(ctx context.Context) error {
	p, hr, running := s.pass, s.pass.Release, s.pass.Running()
	if hr == nil || p.DiagnoseOnly || running != nil && policy.IsRepairing(&running.Status) {
		return nil
	}
	moves, deleted := policy.MovesToFollow(hr), hr.DeletionTimestamp != nil
	if len(moves) == 0 {
		return s.record(ctx, nil)
	}
	if deleted && controllerutil.ContainsFinalizer(hr, helmv2.HelmReleaseFinalizer) {
		// What is left to do shows only after Flux's uninstall.
		p.RequeueAfter(busyMoveRecheck)
		return nil
	}
	if *s.timers == nil {
		*s.timers = map[string]time.Time{}
	}
	env := &step.Env{PassiveClock: p.Clock, Owner: flux.Owner(hr), Timers: *s.timers}
	if deleted && !env.Within("deleted", s.stepLimit) {
		return s.giveUp(ctx)
	}
	clients, err := s.session.Connect(ctx)
	if deleted && err != nil {
		p.RequeueAfter(busyMoveRecheck)
		return nil
	} else if err != nil {
		return err
	}
	env.Cluster = clients.Cluster
	follower := remediate.Follower{
		Env: env, Release: flux.Release(hr), Asked: policy.MovesToKeep(hr), AwaitsRetry: awaitsRetry(hr, running), Deleted: deleted,
		Ready: flux.IsReady(hr), Busy: deleted || flux.IsAttempting(hr) || flux.IsReconciling(hr) || !flux.IsIdle(hr),
		Emit: func(ctx context.Context, e event.Event) error { return s.events.Emit(ctx, hr, e) },
	}
	if i := slices.IndexFunc(p.Remediations, policy.KeepsCopy); i >= 0 {
		follower.SetAside = p.Remediations[i].Status.PlanID
	}
	var open []terms.Move
	for _, move := range moves {
		result, err := follower.Follow(ctx, move)
		if err != nil && !slices.Contains(policy.OpenMoves(hr), move) {
			// The move's plan tells of that.
			continue
		} else if err != nil {
			// The error is not returned, since its back-off would also delay the release's plan.
			result.Again = s.report(ctx, move, err)
		}
		if result.Done && !mayBeginMoves(running) {
			continue
		}
		open = append(open, move)
		switch {
		case result.Again > 0:
			p.RequeueAfter(result.Again)
		case follower.Busy:
			p.RequeueAfter(busyMoveRecheck)
		default:
			p.RequeueAfter(idleMoveRecheck)
		}
	}
	return s.record(ctx, open)
}

// giveUp lets a deleted release go, although its moves could not be ended.
func (s followStage) giveUp(ctx context.Context) error {
	hr := s.pass.Release
	if err := s.events.Emit(ctx, hr, event.Warning(v1alpha1.ReasonLeftAlone, "The HelmRelease is deleted, and these moves could not be ended within %s: %s. "+
		"Their volumes are on Retain. To end them by hand, see docs/moving.md", s.stepLimit, kube.Shorten(hr.Annotations[v1alpha1.MovingAnnotation], 500))); err != nil {
		// A namespace that is being deleted takes no event, and waits for the release.
		ctrl.LoggerFrom(ctx).Error(err, "Cannot tell of the moves that are left")
	}
	return s.record(ctx, nil)
}

// report tells of an error, and returns when to try again.
func (s followStage) report(ctx context.Context, move terms.Move, err error) time.Duration {
	if apierrors.IsConflict(err) {
		return 10 * time.Millisecond
	}
	if step.IsFinal(err) {
		err = errors.Join(err, s.events.Emit(ctx, s.pass.Release, event.Warning(v1alpha1.ReasonActionNeeded,
			"The move of %s to claim %s stands still: %v", move.Old(), move.To, err)))
	}
	ctrl.LoggerFrom(ctx).Error(err, "Cannot go on with the move of a claim", "move", move.String())
	return 5 * busyMoveRecheck
}

// awaitsRetry reports whether a plan has done its steps, and Flux is about to attempt the upgrade or is attempting it.
func awaitsRetry(hr *helmv2.HelmRelease, running *v1alpha1.Remediation) bool {
	if running == nil || running.Status.Run == nil || !policy.GoalOf(&running.Status.Plan).RetriesUpgrade() {
		return false
	}
	stage := running.Status.Run.Stage
	return stage == v1alpha1.StageRetrying || stage == v1alpha1.StageVerifying && flux.WaitingFor(hr) == "" && !flux.RetryFailed(hr)
}
