package consumer

import (
	"context"
	"fmt"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// Our hold is only on one release. The drift correction of another would start its workload again in the stop,
// unless the live object opts out.

// needsShield reports whether a consumer is another release's, and has not opted out by itself.
func needsShield(env *step.Env, live *kube.Object) bool {
	_, set := live.GetAnnotations()[helmv2.DriftDetectionMetadataKey]
	return !set && live.GetLabels()[kube.NameLabel] != "" && !env.Owner.Owns(live)
}

// shield does without where the account may only scale, or a policy refuses the patch. The fence holds all the same.
func (s Stopping) shield(ctx context.Context, env *step.Env, live *kube.Object, on bool) error {
	if !s.note.Shielded {
		return nil
	}
	patched := live.DeepCopy()
	err := kube.Patch(ctx, env.Client, patched, func() {
		annotations := patched.GetAnnotations()
		if delete(annotations, helmv2.DriftDetectionMetadataKey); on {
			annotations = labels.Merge(annotations, map[string]string{helmv2.DriftDetectionMetadataKey: helmv2.DriftDetectionDisabledValue})
		}
		patched.SetAnnotations(annotations)
	})
	if err == nil {
		*live = *patched
	}
	if on && step.IsFinal(err) {
		return nil
	}
	return err
}

func (s Stopping) unshield(ctx context.Context, env *step.Env) error {
	if !s.note.Shielded {
		return nil
	}
	live, err := s.Get(ctx, env.Client)
	if live != nil {
		if err = s.all.Vouch(ctx, env); err == nil {
			err = s.shield(ctx, env, live, false)
		}
	}
	if step.IsFinal(err) && step.StuckReason(err) == "" {
		env.Event(ctx, "shield/"+s.Key(), corev1.EventTypeWarning, v1alpha1.ReasonLeftAlone,
			fmt.Sprintf("Left the annotation %s on %s. Remove it yourself: %v", helmv2.DriftDetectionMetadataKey, s, err))
		err = nil
	}
	s.note.Shielded = err != nil
	return err
}
