package claim

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/copier"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// RestoreBackup gives a claim the data of one of its backups. Its work is stored with Remedy's.
var RestoreBackup = &remedy.Remedy{
	Name: v1alpha1.RestoreBackup, NeedsApproval: true, Locate: locateBackup, Explain: explain, Plan: planRestore, Steps: steps,
}

// locateBackup returns the claim that a backup claim was made from, as a blocker.
func locateBackup(ctx context.Context, d *remedy.Draft, key client.ObjectKey) (*remedy.Blocker, error) {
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
	}
	defined, err := definitionOf(ctx, d, ref, live)
	if err != nil {
		return nil, err
	}
	if live == nil {
		if defined.claim == nil {
			return nil, step.Failf("%s, of which %s is a backup, is gone, and the release no longer has it. "+
				"Put it back into the chart, or read the backup by hand: see docs/backups.md", ref, key.Name)
		}
		if live, err = defined.recreated(ctx, d.Client); err != nil {
			return nil, err
		}
	}

	b := d.Table.NewBlocker(live)
	b.Source = &backup
	b.Costs, b.MadeBy = []string{string(backup.UID), string(live.GetUID())}, defined.statefulSet
	b.Cause = fmt.Sprintf("It is to get the data of backup claim %s.", backup.Name)
	b.Target = kube.Fresh(live)
	kube.Unset(b.Target, "spec.volumeName")
	volume.DropProvenance(b.Target, cmp.Or(defined.claim, &kube.Object{}))
	if defined.claim != nil && kube.Text(defined.claim, "spec.volumeName") != "" {
		b.Advice = "The release's manifest names its volume, so it cannot get another. Copy the backup's files by hand: see docs/backups.md."
	}
	return b, nil
}

func planRestore(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	c := newCandidate(d, b)
	has, err := volume.HasVolume(ctx, d.Own, c.live)
	if err != nil {
		return "", err
	}
	s := restoring{vacant: !has}
	if s.vacant {
		// The plan needs another ID, since an approval from when the claim had data promised to keep that data.
		b.Costs = append(b.Costs, "vacant")
		c.Target.SetManagedFields(b.Live.GetManagedFields())
	} else if err := c.checkNotDeleted(); err != nil {
		return "", err
	}
	c.Source = &volume.Source{Name: b.Source.GetName(), UID: b.Source.GetUID(), Origin: b.Source.GetAnnotations()[v1alpha1.OriginAnnotation]}
	c.Vacant, c.Strategy = s.vacant, s.name()
	d.Shared = append(d.Shared, b.Ref)
	return s.plan(ctx, c)
}

// restoring is the strategy that fills a new volume from a backup. The whole copy is made before the stop.
type restoring struct {
	// vacant is set if the claim is gone or has no volume, so that there is no data to keep.
	vacant bool
}

func (s restoring) name() string {
	if s.vacant {
		return "restore-vacant"
	}
	return "restore"
}

func (s restoring) plan(ctx context.Context, c *candidate) (string, error) {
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
	c.Source.Retained = old.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
	var vacancy string
	if s.vacant {
		if c.volume.Annotations[v1alpha1.MigrationAnnotation] != "" {
			return "", step.Failf("a migration that has not ended has taken its volume %s: see docs/recovery.md", c.Volume)
		}
		// The backup's volume is the only one that the new volume has to differ from.
		vacancy, c.volume = c.vacancy(), old
	}
	use, note, err := copying{}.prove(ctx, c, backup)
	if err != nil {
		return "", err
	}
	if err := c.weighStop(use, shortStop); err != nil {
		return "", err
	}
	c.Mover.NoReadOnly = old.Spec.CSI != nil && c.draft.Drivers.IsCold(old.Spec.CSI.Driver)
	stop := "No workload has to stop."
	if who := c.stopped(use); who != "" {
		stop = "Then stops " + who + " for as long as a restart takes."
	}
	stop += consumerNotes(use) + " The application goes back to its data of " + backup.CreationTimestamp.UTC().Format("2006-01-02 15:04 MST") + "."
	if s.vacant {
		return fmt.Sprintf("%s Copies the backup to a new volume, and creates the claim on that. %s No new backup is made, and %s is not changed.%s",
			vacancy, stop, backup.Name, note), nil
	}
	return fmt.Sprintf("Copies the backup to a new volume while the application runs. %s "+
		"What it has written since stays, in a new backup claim, and %s is not changed.%s", stop, backup.Name, note), nil
}

// vacancy says why the claim has no data to keep.
func (c *candidate) vacancy() string {
	switch {
	case c.UID == "":
		return "The claim is gone."
	case c.Volume == "":
		return "The claim has no volume."
	case c.volume.Name == "":
		return "The claim's volume " + c.Volume + " is gone."
	}
	return "The claim has lost its volume " + c.Volume + ", which is left as it is, and may hold newer data than the backup."
}

func (restoring) layout(c *planned, setup remedy.Setup) layout {
	m := c.Move(setup.Notes)
	movers := copier.New(m, c.Mover, setup)
	// The first mover runs on the consumer's node, so that the new volume is provisioned there, wherever the backup is.
	check, fill := movers.As("check", mover.Prepare), movers.As("restore", mover.Final)
	all := c.newVolume(m,
		c.step(step.Hidden, "start-check", "Start a mover to check the new volume of %s", v1alpha1.ReasonCopyStarted, check.Start, check.Remove),
		c.step(step.Hidden, "check-new", "Check the new volume of %s", v1alpha1.ReasonCopied, check.Finish, nil),
		c.step(step.Hidden, "remove-check", "Remove the first mover of %s", v1alpha1.ReasonCleanedUp, check.Remove, nil))
	all.steps[prepared] = append(all.steps[prepared],
		c.step(step.Routine, "start-restore", "Start copying the backup of %s", v1alpha1.ReasonCopyStarted, inOrder(m.CheckSource, fill.Start), fill.Remove),
		c.step(step.Prominent, "copy-backup", "Copy and verify the backup of %s", v1alpha1.ReasonCopied, inOrder(m.CheckSource, fill.Finish), nil),
		c.step(step.Hidden, "remove-restore", "Remove the mover of %s", v1alpha1.ReasonCleanedUp, fill.Remove, nil))
	c.keepCopy(all, "")
	return all
}

// inOrder returns a step function that makes a check before each run of another.
func inOrder(check, do step.Func) step.Func {
	return func(ctx context.Context, env *step.Env) (step.Result, error) {
		if result, err := check(ctx, env); !result.Done {
			return result, err
		}
		return do(ctx, env)
	}
}
