package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
)

type backupDeleteCommand struct {
	backupCommand
	lastCopy bool
}

func newBackupDeleteCommand(dial dialer) *cobra.Command {
	var d backupDeleteCommand
	cmd := &cobra.Command{
		Use: "delete BACKUP", Short: "Delete a backup claim that is no longer needed", Args: oneBackup,
		Long: `Delete says what would become of a backup claim's data, asks, and deletes the claim with your credentials.
It refuses while a plan or a pod uses the backup, and if the claim that was migrated is gone, not Bound or made anew.`,
		Example: "  helm-remediator backup delete data-backup-c41f09e2b7d3 -n flux-system",
		RunE:    func(cmd *cobra.Command, args []string) error { return d.run(cmd, args[0]) },
	}
	d.bind(cmd, dial)
	bindYes(cmd, &d.yes)
	cmd.Flags().BoolVar(&d.lastCopy, "last-copy", false, "delete it even if the claim that was migrated is gone, not Bound or made anew")
	return cmd
}

func (d *backupDeleteCommand) run(cmd *cobra.Command, arg string) error {
	ctx := cmd.Context()
	c, b, of, err := d.find(cmd, arg)
	if err != nil {
		return err
	}
	there := c.Client
	if b.via != nil {
		if there, err = c.ClusterOf(ctx, b.via); err != nil {
			return err
		}
	}
	shown, fate, err := d.inspect(ctx, c, there, b, of)
	if err != nil {
		return err
	}
	s := newScreen(d.output.textStream(cmd))
	s.table("", backupRows([]backup{b}))
	s.write("\n")
	s.item(red, "", fate)
	if err := confirm(cmd, s, d.yes, "Delete it?", "delete"); err != nil {
		return err
	}
	// The user may have read for long.
	claim, now, err := d.inspect(ctx, c, there, b, of)
	if err != nil {
		return err
	}
	if claim.UID != shown.UID || now != fate {
		return fmt.Errorf("not deleted: backup claim %s has changed since it was shown. Run the command again", b.key())
	}
	if err := kube.Delete(ctx, there, claim, kube.AsRead(claim)); err != nil {
		return err
	}
	s.item(green, "✔ ", "Deleted backup claim "+b.key().String())
	if err := c.recordDeletion(ctx, of, b, claim); err != nil {
		cmd.PrintErrln("warning: no event tells of it:", printable(clarify(err).Error()))
	}
	b.State = stateTerminating
	return cmp.Or(s.err, d.output.encode(cmd.OutOrStdout(), b))
}

// inspect returns the backup claim and what would become of its data, provided that nothing needs it.
func (d *backupDeleteCommand) inspect(ctx context.Context, c *cluster, there client.Reader, b backup, of *subject) (*corev1.PersistentVolumeClaim, string, error) {
	var claim, migrated corev1.PersistentVolumeClaim
	if err := there.Get(ctx, b.key(), &claim); err != nil {
		return nil, "", err
	}
	if _, err := kube.Find(ctx, there, b.Namespace, b.Claim, &migrated); err != nil {
		return nil, "", err
	}
	pods, err := pvc.PodsMounting(ctx, there, b.Namespace, b.Name)
	if err != nil {
		return nil, "", err
	}
	needed, err := c.isNeeded(ctx, of, b)
	if err != nil {
		return nil, "", err
	}
	// Few may read volumes, and a claim's policy is then not known.
	var held corev1.PersistentVolume
	if claim.Spec.VolumeName != "" {
		if _, err := kube.Find(ctx, there, "", claim.Spec.VolumeName, &held); err != nil && !apierrors.IsForbidden(err) {
			return nil, "", err
		}
	}
	var ours corev1.PersistentVolumeClaimList
	if err := there.List(ctx, &ours, client.InNamespace(b.Namespace), client.HasLabels{v1alpha1.RoleLabel}); err != nil {
		return nil, "", err
	}
	byRole := map[string][]corev1.PersistentVolumeClaim{}
	for _, other := range ours.Items {
		if role := other.Labels[v1alpha1.RoleLabel]; other.Annotations[v1alpha1.ClaimAnnotation] == b.Claim {
			byRole[role] = append(byRole[role], other)
		}
	}

	var refusal string
	switch {
	case needed:
		refusal = "a plan is using it, or a restore has been asked for"
	case len(byRole[v1alpha1.RoleStaging]) > 0:
		// This finds a plan whose release is not known here.
		refusal = "a plan is moving the data of claim " + b.Claim
	case held.Annotations[v1alpha1.MigrationAnnotation] != "":
		refusal = "the migration that made it has not ended, so it may hold the only good copy. See docs/recovery.md"
	case len(pods) > 0:
		refusal = "pod " + pods[0].Name + " mounts it"
	case !d.lastCopy && (migrated.Status.Phase != corev1.ClaimBound || migrated.DeletionTimestamp != nil):
		refusal = "claim " + b.Claim + " is gone or not Bound, so this may be the last copy of its data. If that is as you want it, pass --last-copy"
	case !d.lastCopy && !pvc.CarriesOn(&migrated, &claim, byRole[v1alpha1.RoleBackup]):
		refusal = "nothing shows that claim " + b.Claim + " has this backup's data. It may have been made anew, and this may be the last copy. If you do not need that, pass --last-copy"
	}
	if refusal != "" {
		return nil, "", fmt.Errorf("backup claim %s is not deleted: %s", b.key(), refusal)
	}
	return &claim, fmt.Sprintf(cmp.Or(map[corev1.PersistentVolumeReclaimPolicy]string{
		corev1.PersistentVolumeReclaimDelete: "Its volume %s will be erased, for good.",
		corev1.PersistentVolumeReclaimRetain: "Its volume %s is on Retain. It will stay, as Released, until you remove it.",
	}[held.Spec.PersistentVolumeReclaimPolicy], "Its volume %s may be erased, for good: its reclaim policy cannot be read."), claim.Spec.VolumeName), nil
}

func (c *cluster) isNeeded(ctx context.Context, of *subject, b backup) (bool, error) {
	if of.Release == nil {
		return false, nil
	}
	hr, err := c.getRelease(ctx, of.key)
	if err != nil {
		return false, err
	}
	all, err := controller.Remediations(ctx, c.Client, of.key)
	return hr != nil && policy.RestoreRequest(hr) == b.key().String() || slices.ContainsFunc(all, b.isUsedBy), err
}

func (c *cluster) recordDeletion(ctx context.Context, of *subject, b backup, claim *corev1.PersistentVolumeClaim) error {
	if of.Release == nil {
		return nil
	}
	return c.Client.Create(ctx, controller.NewEvent(of.Release, v1alpha1.Event{
		Key: string(claim.UID), Type: corev1.EventTypeNormal, Reason: v1alpha1.ReasonBackupDeleted, Time: metav1.NowMicro(),
		Message: fmt.Sprintf("%s has deleted backup claim %s, which held volume %s",
			cmp.Or(c.whoAmI(ctx), "Somebody"), b.key(), claim.Spec.VolumeName),
	}, programName+"-cli"))
}
