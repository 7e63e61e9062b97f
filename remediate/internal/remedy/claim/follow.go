package claim

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate/internal/loss"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// Follower looks after the moves that plans have linked. It gives each volume to the claim that the release's workloads use, and unlinks
// the two names once the move is over. All its state is on the claims and volumes, so it can be ended and run again at any point.
type Follower struct {
	// Env needs only its Cluster, Owner, clock and Timers.
	Env     *step.Env
	Release release.Ref
	// Asked are the moves that the release's annotation lists.
	Asked []terms.Move
	// Ready is set if Flux has deployed the release, and Busy if it may be about to run Helm.
	Ready, Busy bool
	// AwaitsRetry is set while a workload that uses the old name may just be waiting for Flux's retry.
	AwaitsRetry bool
	// Deleted is set once Flux has let go of a HelmRelease that is being deleted.
	Deleted bool
	// SetAside is the ID of a plan that has done no more than to copy, or "".
	SetAside string
	// Emit writes an event, once for each cause.
	Emit func(context.Context, event.Event) error

	inventories map[string]*consumer.Inventory
}

// Follow takes a move as far as it can go now. The result is Done if nothing is left of the move. It asks to be run Again if it waits.
func (f *Follower) Follow(ctx context.Context, move terms.Move) (step.Result, error) {
	l, err := volume.ReadLink(ctx, f.Env.Cluster, f.Env.Owner, move)
	switch {
	case err != nil:
		return step.Result{}, err
	case l.Volume == nil:
		return step.Skip()
	case l.Volume.Annotations[v1alpha1.MigrationAnnotation] != "" && !l.IsMarkedBy(f.Env.Owner, f.SetAside):
		// A plan is at work on the volume, or was given up. Only a person knows then whether the volume has the newest data.
		return step.Result{}, nil
	case l.IsTaken():
		return step.Result{}, f.warn(ctx, l, "somebody has given volume %s to claim %s", l.Volume.Name, l.Volume.Spec.ClaimRef.Name)
	}
	inventory, err := f.inventory(ctx, move.Namespace)
	if err != nil {
		return step.Result{}, err
	}
	onOld, onNew := inventory.Wanting(move.From, f.Env.Owner), inventory.Wanting(move.To, f.Env.Owner)
	wantsOld, wantsNew := len(onOld) > 0, len(onNew) > 0
	switch {
	case l.IsMarkedBy(f.Env.Owner, f.SetAside):
		// That plan needs both claims until it has removed its copy.
	case (f.Ready || f.Deleted) && !wantsOld && isSettledOn(l, l.NewClaim):
		return f.unlink(ctx, l, l.NewClaim, "The move of %s to claim %s is over. Volume %s has its own reclaim policy again")
	case (f.Deleted || !f.Busy && !slices.Contains(f.Asked, move)) && !wantsNew && isSettledOn(l, l.OldClaim):
		return f.unlink(ctx, l, l.OldClaim, "The move of %s to claim %s is disarmed. Volume %s has its own reclaim policy again")
	case f.Deleted && !wantsOld && !wantsNew && !slices.ContainsFunc(l.Claims(), func(c *corev1.PersistentVolumeClaim) bool { return l.Names(c) && l.IsHeldBy(c) }):
		return f.abandon(ctx, l)
	case f.Ready && wantsOld && wantsNew:
		if err := f.warn(ctx, l, "%s uses the old claim, and %s uses the new one. Delete the workload that the chart does not have", onOld[0], onNew[0]); err != nil {
			return step.Result{}, err
		}
	}
	if result, err := f.mend(ctx, l); !result.Done {
		return result, err
	}
	claim := l.OldClaim
	switch {
	// Helm adds the release's labels when it takes the reserved claim over. Without them, Helm may have been refused, and a plan is needed.
	case wantsNew && !wantsOld && (f.Env.Owner.Owns(l.NewClaim) || inventory.Makes(move.To, f.Env.Owner)):
		claim = l.NewClaim
	case l.IsHeldBy(l.NewClaim):
		if back, err := f.goesBack(ctx, move, wantsOld, wantsNew); err != nil {
			return step.Result{}, err
		} else if !back {
			claim = l.NewClaim
		}
	}
	return f.handTo(ctx, l, claim, inventory)
}

// goesBack reports whether a rollback or a revert needs the data under its old name again. Neither may delete the workload that
// the failed upgrade has made, so Helm's newest revision decides if both names are in use.
func (f *Follower) goesBack(ctx context.Context, move terms.Move, wantsOld, wantsNew bool) (bool, error) {
	if !wantsOld || !wantsNew || f.AwaitsRetry {
		return wantsOld && !f.AwaitsRetry, nil
	}
	newest, err := release.Newest(ctx, f.Env.Client, f.Release)
	return loss.Uses(newest, move.Old()) && !loss.Uses(newest, move.New()), err
}

func isSettledOn(l *volume.Link, claim *corev1.PersistentVolumeClaim) bool {
	return l.Names(claim) && l.IsHeldBy(claim) && claim.Status.Phase == corev1.ClaimBound && l.Volume.Status.Phase == corev1.VolumeBound
}

func (f *Follower) inventory(ctx context.Context, namespace string) (_ *consumer.Inventory, err error) {
	if f.inventories == nil {
		f.inventories = map[string]*consumer.Inventory{}
	}
	if f.inventories[namespace] == nil {
		f.inventories[namespace], err = consumer.TakeInventory(ctx, f.Env.Client, namespace)
	}
	return f.inventories[namespace], err
}

func (f *Follower) warn(ctx context.Context, l *volume.Link, format string, args ...any) error {
	return f.Emit(ctx, event.Warning(v1alpha1.ReasonActionNeeded, "The move of %s to claim %s stands still: %s. See docs/moving.md",
		l.Old(), l.To, fmt.Sprintf(format, args...)))
}

// mend puts back the parts of the link that somebody has removed.
func (f *Follower) mend(ctx context.Context, l *volume.Link) (step.Result, error) {
	if err := l.Retain(ctx, f.Env); err != nil {
		return step.Result{}, err
	}
	for _, claim := range l.Claims() {
		switch {
		case claim.DeletionTimestamp != nil:
			return step.Result{Again: followInterval}, nil
		case !l.Names(claim):
			return step.Result{}, f.warn(ctx, l, "somebody has created claim %s for another volume. The data is on volume %s", claim.Name, l.Volume.Name)
		case l.Other(claim) == nil:
			return step.Result{Again: followInterval}, f.Env.Client.Create(ctx, l.Twin(claim, f.Release))
		}
		if err := l.Pin(ctx, f.Env, claim); err != nil {
			return step.Result{}, err
		}
	}
	return step.Skip()
}

// handTo gives the volume to a claim, if that has not got it. The result is never Done, since the link stays.
func (f *Follower) handTo(ctx context.Context, l *volume.Link, claim *corev1.PersistentVolumeClaim, inventory *consumer.Inventory) (step.Result, error) {
	other := l.Other(claim)
	if l.IsHeldBy(other) {
		// The application keeps running for as long as the hand-over could not end, or no pod would start on the claim.
		for _, pod := range slices.DeleteFunc(inventory.Mounting(other.Name), func(pod corev1.Pod) bool { return !consumer.MayWrite(pod) || pod.DeletionTimestamp != nil }) {
			if !slices.ContainsFunc(inventory.Mounting(claim.Name), func(pod corev1.Pod) bool { return !kube.PodEnded(&pod) }) {
				return step.Result{Again: followInterval}, nil
			}
			if !inventory.IsReplaceable(&pod, f.Env.Owner) {
				return step.Result{Again: followInterval}, f.Emit(ctx, event.Normal(v1alpha1.ReasonPlanWaiting,
					"Claim %s gets volume %s once pod %s has ended, which still uses claim %s", claim.Name, l.Volume.Name, pod.Name, other.Name))
			}
		}
		if err := f.Emit(ctx, event.Normal(v1alpha1.ReasonCutOver, "Handing volume %s from claim %s/%s over to claim %s, which the workloads use now. Their pods on %[3]s are deleted",
			l.Volume.Name, l.Namespace, other.Name, claim.Name).For("hand/"+string(l.Volume.UID)+"/"+l.Volume.ResourceVersion)); err != nil {
			return step.Result{}, err
		}
	}
	result, err := l.HandTo(ctx, f.Env, claim, func(ctx context.Context, env *step.Env) (step.Result, error) {
		return consumer.AwaitVacated(ctx, env, l.Namespace, other.Name, claim.Name)
	})
	if result.Done && l.Volume.Status.Phase == corev1.VolumeBound {
		return step.Result{}, err
	}
	return step.Result{Again: followInterval}, err
}

// unlink deletes the claim that has no volume, and takes our marks off the other and off the volume.
// The volume's mark goes last, since the move is found by it.
func (f *Follower) unlink(ctx context.Context, l *volume.Link, holder *corev1.PersistentVolumeClaim, format string) (step.Result, error) {
	deployed, err := release.Deployed(ctx, f.Env.Client, f.Release)
	if err != nil {
		return step.Result{}, err
	}
	if err := f.Emit(ctx, event.Normal(v1alpha1.ReasonCleanedUp, format, l.Old(), l.To, l.Volume.Name).For(fmt.Sprint("unlink/", holder.UID, l.Volume.ResourceVersion))); err != nil {
		return step.Result{}, err
	}
	if other := l.Other(holder); l.Names(other) {
		if err := kube.Delete(ctx, f.Env.Client, other); err != nil {
			return step.Result{}, err
		}
	}
	if holder.Name == l.To {
		if err := f.renameBackups(ctx, l.Move); err != nil {
			return step.Result{}, err
		}
	}
	chartKeeps := slices.ContainsFunc(deployed, func(obj *kube.Object) bool {
		return kube.RefTo(obj) == kube.Claims.In(l.Namespace).Named(holder.Name) && release.IsKeptInUpgrade(obj)
	})
	if err := l.Unpin(ctx, f.Env, holder, chartKeeps); err != nil {
		return step.Result{}, err
	}
	return step.SkipUnless(l.Unmark(ctx, f.Env))
}

// abandon ends a move whose application was uninstalled. The volume stays on Retain, since Delete would erase it at once.
func (f *Follower) abandon(ctx context.Context, l *volume.Link) (step.Result, error) {
	if err := f.Emit(ctx, event.Warning(v1alpha1.ReasonLeftAlone, "The release was uninstalled during the move of %s to claim %s. "+
		"Volume %s keeps the data. Delete that volume if you do not need it", l.Old(), l.To, l.Volume.Name)); err != nil {
		return step.Result{}, err
	}
	for _, claim := range l.Claims() {
		if l.Names(claim) {
			if err := kube.Delete(ctx, f.Env.Client, claim); err != nil {
				return step.Result{}, err
			}
		}
	}
	return step.SkipUnless(l.Abandon(ctx, f.Env))
}

// renameBackups makes the old claim's backups those of the new claim, so that they can still be restored.
func (f *Follower) renameBackups(ctx context.Context, move terms.Move) error {
	var backups corev1.PersistentVolumeClaimList
	if err := f.Env.Client.List(ctx, &backups, client.InNamespace(move.Namespace), client.MatchingLabels{v1alpha1.RoleLabel: v1alpha1.RoleBackup}); err != nil {
		return err
	}
	for _, backup := range backups.Items {
		if backup.Annotations[v1alpha1.ClaimAnnotation] == move.From {
			if err := kube.Patch(ctx, f.Env.Client, &backup, func() { backup.Annotations[v1alpha1.ClaimAnnotation] = move.To }); err != nil {
				return err
			}
		}
	}
	return nil
}

// followInterval is how often a hand-over that waits is looked at. The application is down meanwhile.
const followInterval = 250 * time.Millisecond
