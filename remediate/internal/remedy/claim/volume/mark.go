package volume

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// We mark a volume only while its claimRef points to the release's claim. From then on, we write it with our own rights only if it has
// that mark, which no tenant can forge, or if the plan's note and the volume's claimRef agree.

func (m Move) mark(env *step.Env) string {
	return strings.Join([]string{string(env.Owner.UID), env.Status.PlanID, m.Namespace, m.Name}, "/")
}

// CheckOwnership returns an error unless something on the cluster ties the migration to this release.
func (m Move) CheckOwnership(ctx context.Context, env *step.Env) error {
	for _, name := range []string{m.Volume, m.Note.New} {
		if volume, err := findVolume(ctx, env, name); err != nil || volume != nil && (m.markOf(volume) == m.mark(env) || m.isLinked(env, volume)) {
			return err
		}
	}
	// Until its volume is marked, a move that is being armed has only the old claim to show.
	if m.Heir != nil {
		if _, err := m.Original(ctx, env); !step.IsFinal(err) {
			return err
		}
	}
	for _, name := range m.names(env) {
		claim, err := m.claim(ctx, env, name)
		if err != nil || claim != nil && (m.markOf(claim) == m.mark(env) || name == m.Name && env.Owner.Owns(claim)) {
			return err
		}
	}
	return step.Stuckf(v1alpha1.StuckVolumeNotOurs, "no label or annotation shows any more that %s belongs to this release", m)
}

func (Move) markOf(obj metav1.Object) string {
	return obj.GetAnnotations()[v1alpha1.MigrationAnnotation]
}

// names returns the names of the claims between which the volumes are handed.
func (m Move) names(env *step.Env) []string {
	names := []string{m.Name, m.StagingName(env.Status.PlanID), m.BackupName(env.Status.PlanID)}
	if m.Heir != nil {
		names = append(names, m.Heir.Name, fenceName(m.Name))
	}
	return names
}

func findVolume(ctx context.Context, env *step.Env, name string) (*corev1.PersistentVolume, error) {
	if name == "" {
		return nil, nil
	}
	volume := &corev1.PersistentVolume{}
	if found, err := kube.Find(ctx, env.Own, "", name, volume); !found {
		return nil, err
	}
	return volume, nil
}

// ours reads a volume, and fails unless this plan may write it.
func (m Move) ours(ctx context.Context, env *step.Env, name string) (*corev1.PersistentVolume, error) {
	volume, err := findVolume(ctx, env, name)
	switch {
	case err != nil:
		return nil, err
	case volume == nil:
		return nil, step.Stuckf(v1alpha1.StuckVolumeNotOurs, "volume %q of %s is gone", name, m)
	}
	return volume, m.mayWrite(ctx, env, volume)
}

func (m Move) mayWrite(ctx context.Context, env *step.Env, volume *corev1.PersistentVolume) error {
	recorded := volume.Name == m.Note.Old || volume.Name == m.Note.New
	ref := volume.Spec.ClaimRef
	switch mark := m.markOf(volume); {
	case mark == m.mark(env) && ref != nil && !slices.Contains(m.names(env), m.holderName(volume)) && volume.Status.Phase != corev1.VolumeReleased:
		return step.Stuckf(v1alpha1.StuckVolumeNotOurs, "somebody has given volume %s of %s to claim %s/%s", volume.Name, m, ref.Namespace, ref.Name)
	case mark == m.mark(env):
		return nil
	case mark == "" && recorded && slices.Contains(m.names(env), m.holderName(volume)):
		return m.CheckOwnership(ctx, env)
	}
	return step.Stuckf(v1alpha1.StuckVolumeNotOurs, "volume %s is not marked as part of the migration of %s, and none of its claims holds it", volume.Name, m)
}

// holderName returns the name in a volume's claimRef, or "" if that is not in this claim's namespace.
func (m Move) holderName(volume *corev1.PersistentVolume) string {
	if ref := volume.Spec.ClaimRef; ref != nil && ref.Namespace == m.Namespace {
		return ref.Name
	}
	return ""
}

func refersTo(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	ref := volume.Spec.ClaimRef
	return ref != nil && ref.Namespace == claim.Namespace && ref.Name == claim.Name && ref.UID == claim.UID
}
