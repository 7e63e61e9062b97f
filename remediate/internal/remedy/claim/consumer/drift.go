package consumer

import (
	"context"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Our hold suspends only one release. Another release's drift correction, or a Kustomization, would start its workload again during the
// stop. So we put annotations on the live workload that opt it out of both.

// noteOptOuts records which opt-outs we must add. It leaves out those that the consumer has already.
func (s Stopping) noteOptOuts(env *step.Env, live *kube.Object) {
	_, set := live.GetAnnotations()[helmv2.DriftDetectionMetadataKey]
	s.note.DriftDisabled = s.note.DriftDisabled || !set && live.GetLabels()[kube.NameLabel] != "" && !env.Owner.Owns(live)
	s.note.Ignored = s.note.Ignored || kube.IsReapplied(live)
}

// applyTime bounds the wait for a Kustomization. If that starts the consumer after all, the consumer is stopped again.
const applyTime = 30 * time.Second

// hide opts the consumer out of its Kustomization, and waits for a running reconcile to end, since that would undo the stop.
func (s Stopping) hide(ctx context.Context, env *step.Env, live *kube.Object) (step.Result, error) {
	s.noteOptOuts(env, live)
	if !s.note.Ignored {
		return step.Skip()
	}
	if err := env.Save(ctx); err != nil {
		return step.Result{}, err
	}
	if err := s.setOptOuts(ctx, env, live, true); err != nil {
		return step.Result{}, err
	}
	if kube.MayBeApplying(ctx, env.Client, live) && env.Within("hide/"+s.Key(), applyTime) {
		result := step.Waiting("the Kustomization of %s to end its reconcile", s)
		result.Again, result.Progressed = 100*time.Millisecond, env.Late
		return result, nil
	}
	return step.Skip()
}

// optOuts returns the annotations that the consumer has during the stop.
func (s Stopping) optOuts() labels.Set {
	optOuts := labels.Set{}
	if s.note.DriftDisabled {
		optOuts[helmv2.DriftDetectionMetadataKey] = helmv2.DriftDetectionDisabledValue
	}
	if s.note.Ignored {
		optOuts[kube.ApplyPolicyAnnotation] = kube.ApplyIgnore
	}
	return optOuts
}

// setOptOuts adds or removes the annotations.
// It goes on without them if the account may only scale, or if a policy refuses the patch, because the fence protects the data anyway.
func (s Stopping) setOptOuts(ctx context.Context, env *step.Env, live *kube.Object, on bool) error {
	if len(s.optOuts()) == 0 {
		return nil
	}
	patched := live.DeepCopy()
	err := kube.Patch(ctx, env.Client, patched, func() {
		annotations := patched.GetAnnotations()
		for key := range s.optOuts() {
			delete(annotations, key)
		}
		if on {
			annotations = labels.Merge(annotations, s.optOuts())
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

func (s Stopping) removeOptOuts(ctx context.Context, env *step.Env) error {
	if len(s.optOuts()) == 0 {
		return nil
	}
	live, err := s.Get(ctx, env.Client)
	if live != nil {
		if err = s.all.CheckOwnership(ctx, env); err == nil {
			err = s.setOptOuts(ctx, env, live, false)
		}
	}
	if live != nil && err == nil && s.note.Ignored && kube.IsOutOfInventory(ctx, env.Client, live) {
		env.Emit(ctx, event.Warning(v1alpha1.ReasonLeftAlone,
			"The Kustomization of %s dropped it from its inventory while we had it ignored for the stop, and so has not pruned it. If you have removed it from Git, delete it", s).For("prune/"+s.Key()))
	}
	if step.IsFinal(err) && step.StuckReason(err) == "" {
		env.Emit(ctx, event.Warning(v1alpha1.ReasonLeftAlone,
			"Left the annotation %s on %s. Remove it yourself: %v", s.optOuts(), s, err).For("shield/"+s.Key()))
		err = nil
	}
	if err == nil {
		s.note.DriftDisabled, s.note.Ignored = false, false
	}
	return err
}
