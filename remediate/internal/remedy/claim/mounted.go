package claim

import (
	"context"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// awaitMounted waits until the started consumers have mounted their CSI volumes.
// It keeps the plan from ending, on its way forward or back, while a driver keeps the application down.
func (s *stop) awaitMounted(ctx context.Context, env *step.Env) (step.Result, error) {
	if s.first != nil {
		if result, err := s.first.awaitMounted(ctx, env); !result.Done {
			return result, err
		}
	}
	for _, user := range s.Consumers {
		if !s.Of(user).IsStarting() {
			continue
		}
		volumes, err := s.csiVolumes(ctx, env)
		if len(volumes) == 0 || err != nil {
			return step.SkipUnless(err)
		}
		pod, unmounted, err := s.Of(user).Unmounted(ctx, env)
		if err != nil {
			return step.Result{}, err
		}
		if !unmounted {
			continue
		}
		if err := s.moves[0].Reschedule(ctx, env, pod, s.Claims...); err != nil {
			return step.Result{}, err
		}
		result := step.Waiting("a pod of %s to mount %s", user, s)
		result.Stuck = v1alpha1.StuckVolumeNotMounting
		if pod != nil && env.Late {
			if why := volume.Unattached(ctx, env, pod.Spec.NodeName, volumes...); why != "" {
				result.Message += ": " + why
			} else {
				result.Message += kube.LastWarning(ctx, env.Client, pod)
			}
		}
		return result, nil
	}
	return step.Skip()
}

// awaitReady is the consumer's AwaitReady, and also wakes a pod of it that the scheduler has parked.
func (s *stop) awaitReady(c consumer.Stopping) step.Func {
	return func(ctx context.Context, env *step.Env) (step.Result, error) {
		// The downtime is counted even if this fails, and the next look tries again.
		if c.IsStarting() {
			pod, _, _ := c.Unmounted(ctx, env)
			_ = s.moves[0].Reschedule(ctx, env, pod, s.Claims...)
		}
		return c.AwaitReady(ctx, env)
	}
}

func (s *stop) csiVolumes(ctx context.Context, env *step.Env) (volumes []string, _ error) {
	for _, move := range s.moves {
		if name, err := move.CSIVolume(ctx, env); err != nil {
			return nil, err
		} else if name != "" {
			volumes = append(volumes, name)
		}
	}
	return volumes, nil
}
