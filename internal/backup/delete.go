package backup

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
)

// Inspect reads the facts about a backup claim, and returns an error unless the claim may be deleted.
func (c *Client) Inspect(ctx context.Context, b Claim, of *plans.Subject, evenIfLast bool) (*Deletion, error) {
	cluster, err := c.connect(ctx, b.via)
	if err != nil {
		return nil, err
	}
	d := &Deletion{Backup: b, Subject: of, EvenIfLast: evenIfLast}
	if err := cluster.Get(ctx, b.Key(), &d.Object); err != nil {
		return nil, err
	}
	if _, err := kube.Find(ctx, cluster, b.Namespace, b.Claim, &d.Migrated); err != nil {
		return nil, err
	}
	if d.Pods, err = pvc.PodsMounting(ctx, cluster, b.Namespace, b.Name); err != nil {
		return nil, err
	}
	if of.Release != nil {
		if d.Subject, err = c.Plans.Read(ctx, of.Key); err != nil {
			return nil, err
		}
	}
	if volume := d.Object.Spec.VolumeName; volume != "" {
		if _, err := kube.Find(ctx, cluster, "", volume, &d.Volume); err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
	}
	var ours corev1.PersistentVolumeClaimList
	if err := cluster.List(ctx, &ours, client.InNamespace(b.Namespace), client.HasLabels{v1alpha1.RoleLabel}); err != nil {
		return nil, err
	}
	for _, other := range ours.Items {
		switch role := other.Labels[v1alpha1.RoleLabel]; {
		case other.Annotations[v1alpha1.ClaimAnnotation] != b.Claim:
		case role == v1alpha1.RoleStaging:
			d.Staging = append(d.Staging, other)
		case role == v1alpha1.RoleBackup:
			d.Backups = append(d.Backups, other)
		}
	}
	return d, WhyNotDelete(d)
}

// Delete deletes the backup claim that the user was shown. It inspects the claim again, since the user may have read for long.
func (c *Client) Delete(ctx context.Context, shown *Deletion) error {
	now, err := c.Inspect(ctx, shown.Backup, shown.Subject, shown.EvenIfLast)
	if err != nil {
		return err
	}
	if now.Object.UID != shown.Object.UID || now.Object.Spec.VolumeName != shown.Object.Spec.VolumeName ||
		now.Volume.Spec.PersistentVolumeReclaimPolicy != shown.Volume.Spec.PersistentVolumeReclaimPolicy {
		return fmt.Errorf("not deleted: backup claim %s has changed since it was shown. Run the command again", shown.Backup.Key())
	}
	cluster, err := c.connect(ctx, shown.Backup.via)
	if err != nil {
		return err
	}
	return kube.Delete(ctx, cluster, &now.Object, kube.AsRead(&now.Object))
}

// RecordDeletion writes an event on the HelmRelease that says who has deleted its backup claim.
func (c *Client) RecordDeletion(ctx context.Context, d *Deletion, instance string) error {
	if d.Subject.Release == nil {
		return nil
	}
	return c.Plans.Kube.Create(ctx, event.Object(d.Subject.Release, v1alpha1.Event{
		Key: string(d.Object.UID), Type: corev1.EventTypeNormal, Reason: v1alpha1.ReasonBackupDeleted, Time: metav1.NowMicro(),
		Message: fmt.Sprintf("%s has deleted backup claim %s, which held volume %s", cmp.Or(c.Plans.WhoAmI(ctx), "Somebody"), d.Backup.Key(), d.Object.Spec.VolumeName),
	}, instance))
}
