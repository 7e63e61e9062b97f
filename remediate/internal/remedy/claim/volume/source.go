package volume

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
)

// Source is a backup claim that is restored. It is only ever read.
type Source struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
	// Retained is set if the backup's volume has the reclaim policy Retain. The restored volume then gets that policy too.
	Retained bool `json:"retained,omitempty"`
	// Origin is the backup's origin annotation, which the restored claim gets along with the data.
	Origin string `json:"origin,omitempty"`
}

// ReadSource returns the claim's Source, provided that it is still a backup of the claim, and nothing can write to it.
func (c *Claim) ReadSource(ctx context.Context, reader client.Reader) (*corev1.PersistentVolumeClaim, error) {
	backup := &corev1.PersistentVolumeClaim{}
	found, err := kube.Find(ctx, reader, c.Namespace, c.Source.Name, backup)
	switch {
	case err != nil:
		return nil, err
	case !found || backup.UID != c.Source.UID || backup.DeletionTimestamp != nil:
		return nil, step.Failf("backup claim %s has been deleted", c.Source.Name)
	case backup.Labels[v1alpha1.RoleLabel] != v1alpha1.RoleBackup || backup.Annotations[v1alpha1.ClaimAnnotation] != c.Name:
		return nil, step.Failf("claim %s is not a backup of %s", backup.Name, c.Name)
	case backup.Status.Phase != corev1.ClaimBound:
		return nil, step.Failf("backup claim %s is %s, and so holds no data", backup.Name, backup.Status.Phase)
	}
	pods, err := writers(ctx, reader, c.Namespace, backup.Name)
	if i := slices.IndexFunc(pods, consumer.MayWrite); i >= 0 {
		return nil, step.Failf("pod %s can write to backup claim %s: stop it", pods[i].Name, backup.Name)
	}
	return backup, err
}

// DataVolume names the volume that is copied, or is "" if that cannot be told.
func (c *Claim) DataVolume(ctx context.Context, env *step.Env) string {
	if c.Source == nil {
		return c.Volume
	}
	if backup, _ := c.claim(ctx, env, c.Source.Name); backup != nil {
		return backup.Spec.VolumeName
	}
	return ""
}

// CheckSource is ReadSource as a step.
func (m Move) CheckSource(ctx context.Context, env *step.Env) (step.Result, error) {
	_, err := m.ReadSource(ctx, env.Client)
	return step.SkipUnless(err)
}
