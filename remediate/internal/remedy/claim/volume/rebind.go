package volume

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Reserve fences a claim that keeps its volume. It reserves the volume for a backup claim that is never created.
func (m Move) Reserve(ctx context.Context, env *step.Env) (step.Result, error) {
	volume, err := m.ours(ctx, env, m.Volume)
	if err != nil {
		return step.Result{}, err
	}
	original, err := m.claim(ctx, env, m.Name)
	if err != nil {
		return step.Result{}, err
	}
	if original == nil || original.UID != m.UID {
		return step.Result{}, step.Failf("somebody else has deleted %s", m)
	}
	m.Note.New, m.Note.Modes = volume.Name, volume.Spec.AccessModes
	if err := m.setClaimRef(ctx, env, volume, m.BackupName(env.Status.PlanID), ""); err != nil {
		return step.Result{}, err
	}
	if result, err := await(ctx, env, original, corev1.ClaimLost); !result.Done {
		return result, err
	}
	return step.Done("Fenced %s: no pod can mount volume %s", m, volume.Name)
}

// Rebind is CutOver for a claim that keeps its volume. It takes effect when the new claim exists.
func (m Move) Rebind(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := m.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, step.Unsure(err)
	}
	if live == nil || !m.isOnNewVolume(live) {
		if result, err := m.changeModes(ctx, env, live); !result.Done {
			return result, err
		}
	}
	return step.Done("Bound %s to its volume %s again, as %s. Nothing was copied", m, m.Volume, m.wantedModes())
}

func (m Move) changeModes(ctx context.Context, env *step.Env, live *kube.Object) (step.Result, error) {
	volume, err := m.ours(ctx, env, m.Volume)
	switch {
	case err != nil:
		return step.Result{}, err
	case live != nil && live.GetUID() != m.UID:
		return m.awaitForeignClaim(live)
	case live != nil && refersTo(volume, kube.As[corev1.PersistentVolumeClaim](live)):
		return step.Result{}, step.Failf("somebody else has lifted the fence of %s", m)
	}
	if err := m.setModes(ctx, env, volume, m.wantedModes()); err != nil {
		return step.Result{}, err
	}
	return m.replaceClaim(ctx, env, volume, live)
}

func (m Move) wantedModes() []corev1.PersistentVolumeAccessMode {
	return kube.As[corev1.PersistentVolumeClaim](m.Target).Spec.AccessModes
}

// restoreModes gives the volume its former access modes, unless somebody else has changed them since.
func (m Move) restoreModes(ctx context.Context, env *step.Env) error {
	volume, err := m.ours(ctx, env, m.Volume)
	if err != nil || len(m.Note.Modes) == 0 || !slices.Equal(volume.Spec.AccessModes, m.wantedModes()) {
		return err
	}
	return m.setModes(ctx, env, volume, m.Note.Modes)
}
