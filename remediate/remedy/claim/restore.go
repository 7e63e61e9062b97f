package claim

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/mover"
	"github.com/helm-remediator/helm-remediator/remediate/release"
	"github.com/helm-remediator/helm-remediator/remediate/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/claim/copier"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/claim/volume"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// restore gives a claim the data of one of its backups. Its work is stored with Remedy's.
type restore struct {
	migrate
	source volume.Source
}

func (restore) Name() v1alpha1.Remedy { return v1alpha1.RestoreBackup }

// Restore returns the claim that a backup was made of, as the blocker whose remedy puts that data back.
func Restore(ctx context.Context, d *remedy.Draft, key client.ObjectKey) (*remedy.Blocker, error) {
	var backup corev1.PersistentVolumeClaim
	if found, err := kube.Find(ctx, d.Client, key.Namespace, key.Name, &backup); err != nil {
		return nil, err
	} else if !found || backup.Labels[v1alpha1.RoleLabel] != v1alpha1.RoleBackup || backup.Annotations[v1alpha1.ClaimAnnotation] == "" {
		return nil, step.Failf("there is no backup claim %s", key)
	}
	ref := kube.Claims.In(key.Namespace).Named(backup.Annotations[v1alpha1.ClaimAnnotation])
	live, err := ref.Get(ctx, d.Client)
	if err != nil {
		return nil, err
	} else if live == nil {
		return nil, step.Failf("%s, of which %s is a backup, is gone", ref, key.Name)
	}

	b := d.Table.NewBlocker(live)
	b.Remedy, b.Costs = restore{source: volume.Source{Name: backup.Name, UID: backup.UID, Origin: backup.Annotations[v1alpha1.OriginAnnotation]}}, []string{string(backup.UID), string(live.GetUID())}
	b.Cause = fmt.Sprintf("It is to get the data of backup claim %s.", backup.Name)
	b.Target = kube.Fresh(live)
	kube.Unset(b.Target, "spec.volumeName")
	if slices.ContainsFunc(d.Target.Objects, func(o release.Object) bool {
		return kube.RefTo(o.Want) == ref && kube.Text(o.Want, "spec.volumeName") != ""
	}) {
		b.Advice = "The release's manifest names its volume, so it cannot get another. Copy the backup's files by hand: see docs/backups.md."
	}
	if d.Owner.Owns(live) {
		return b, nil
	}
	var sets appsv1.StatefulSetList
	err = d.Client.List(ctx, &sets, client.InNamespace(key.Namespace), client.MatchingLabels(d.Owner.Labels()))
	for _, set := range sets.Items {
		if _, made := kube.TemplateOf(&set, ref.Name); made {
			b.MadeBy = set.Name
		}
	}
	return b, err
}

func (r restore) Plan(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	c, err := newCandidate(d, b)
	if err != nil {
		return "", err
	}
	c.Source, c.Strategy = &r.source, restoring{}.name()
	d.Shared = append(d.Shared, b.Ref)
	return restoring{}.plan(ctx, c)
}

// restoring is a migration whose data comes from a backup. All of it is copied before the stop.
type restoring struct{}

func (restoring) name() string { return "restore" }

func (restoring) fits(context.Context, *candidate) (bool, error) { return false, nil }

func (restoring) plan(ctx context.Context, c *candidate) (string, error) {
	backup, err := c.ReadSource(ctx, c.draft.Client)
	if err != nil {
		return "", err
	}
	if ptr.Deref(backup.Spec.VolumeMode, "") != ptr.Deref(c.live.Spec.VolumeMode, "") {
		return "", step.Failf("backup claim %s has another volumeMode", backup.Name)
	}
	var old corev1.PersistentVolume
	if _, err := kube.Find(ctx, c.draft.Own, "", backup.Spec.VolumeName, &old); err != nil {
		return "", err
	}
	if err := c.readVolume(ctx); err != nil {
		return "", err
	}
	if old.Annotations[v1alpha1.MigrationAnnotation] != "" {
		return "", step.Failf("the migration that made %s has not ended: see docs/recovery.md", backup.Name)
	}
	use, note, err := copying{}.prove(ctx, c, backup)
	if err != nil {
		return "", err
	}
	c.Mover.NoReadOnly = old.Spec.CSI != nil && c.draft.Drivers.IsCold(old.Spec.CSI.Driver)
	stop := "No workload has to stop."
	if who := c.stopped(use); who != "" {
		stop = "Then stops " + who + " for as long as a restart takes."
	}
	return fmt.Sprintf("Copies the backup to a new volume while the application runs. %s%s The application goes back to its data of %s. "+
		"What it has written since stays, in a new backup claim, and %s is not changed.%s",
		stop, besides(use), backup.CreationTimestamp.UTC().Format("2006-01-02 15:04 MST"), backup.Name, note), nil
}

func (restoring) share(c *planned, setup remedy.Setup) share {
	if c.Source == nil {
		return share{}
	}
	m := c.Move(setup.Notes)
	movers := copier.New(m, c.Mover, setup)
	// The first mover has the new volume made beside the consumer, whatever the backup's place.
	check, fill := movers.As("check", mover.Prepare), movers.As("restore", mover.Final)
	all := c.newVolume(m,
		c.detail("start-check", "Start a mover to check the new volume of %s", v1alpha1.ReasonCopyStarted, check.Start, check.Remove),
		c.detail("check-new", "Check the new volume of %s", v1alpha1.ReasonCopied, check.Finish, nil),
		c.detail("remove-check", "Remove the first mover of %s", v1alpha1.ReasonCleanedUp, check.Remove, nil))
	all.steps[prepared] = append(all.steps[prepared],
		c.routine("start-restore", "Start copying the backup of %s", v1alpha1.ReasonCopyStarted, inOrder(m.CheckSource, fill.Start), fill.Remove),
		c.shown("copy-backup", "Copy and verify the backup of %s", v1alpha1.ReasonCopied, inOrder(m.CheckSource, fill.Finish), nil),
		c.detail("remove-restore", "Remove the mover of %s", v1alpha1.ReasonCleanedUp, fill.Remove, nil))
	return all
}

// inOrder makes a check before each run of a step.
func inOrder(check, do step.Func) step.Func {
	return func(ctx context.Context, env *step.Env) (step.Result, error) {
		if result, err := check(ctx, env); !result.Done {
			return result, err
		}
		return do(ctx, env)
	}
}
