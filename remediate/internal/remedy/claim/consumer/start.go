package consumer

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Start starts the consumer on the new volume.
func (s Stopping) Start(ctx context.Context, env *step.Env) (step.Result, error) {
	return s.start(ctx, env, false)
}

// Restart undoes a stop. The consumer's pods may still be shutting down.
func (s Stopping) Restart(ctx context.Context, env *step.Env) (step.Result, error) {
	return s.start(ctx, env, true)
}

func (s Stopping) start(ctx context.Context, env *step.Env, back bool) (result step.Result, err error) {
	switch {
	case !s.note.Stopped:
		return step.SkipUnless(s.removeOptOuts(ctx, env))
	case s.Orphan:
		result, err = s.createAgain(ctx, env, back)
	default:
		result, err = s.restore(ctx, env, back)
	}
	if result.Done {
		if err := s.removeOptOuts(ctx, env); err != nil {
			return step.Result{}, err
		}
		s.note.Stopped, s.note.StoppedAt, s.note.Stops, s.note.Serving = false, time.Time{}, 0, nil
		if !s.note.DownSince.IsZero() {
			s.note.StartedAt = env.Now()
			s.count(env, env.Now(), !s.note.WasReady)
		}
	}
	return result, err
}

// restore gives the consumer the size that it had, provided that it is still as we left it.
func (s Stopping) restore(ctx context.Context, env *step.Env, back bool) (step.Result, error) {
	live, err := s.get(ctx, env, nil)
	if err != nil {
		return step.Result{}, err
	}
	if live != nil && !back {
		if err := s.renameLive(ctx, env, live); err != nil {
			return step.Result{}, err
		}
	}
	path, off := s.stopField()
	before := s.before()
	switch {
	case live == nil:
		s.note.WasReady = false
		return step.Leave("Did not start %s: somebody else has deleted it", s)
	case kube.Value(live, path) == before:
	case kube.Value(live, path) != off:
		return step.Leave("Left %s of %s at %v, to which somebody else has set it", path, s, kube.Value(live, path))
	default:
		helm, err := env.Helm(ctx)
		if err != nil {
			return step.Result{}, err
		}
		if wanted, revision := helm.Sent(s.Ref); wanted != nil && kube.Value(wanted, path) == off {
			s.note.WasReady = false
			return step.Leave("Left %s of %s at %v, as revision %d has it", path, s, off, revision)
		}
		if back {
			if result, err := s.awaitGone(ctx, env); !result.Done {
				return result, err
			}
		}
		if err := s.set(ctx, env, live, before); err != nil {
			return step.Result{}, err
		}
	}
	if back {
		if result, err := s.resumeRollout(ctx, env); !result.Done || result.Left {
			return result, err
		}
	}
	switch {
	case s.Suspends():
		return step.Done("Set suspend of %s back to %v", s, before)
	case s.Is(kube.DaemonSets):
		return step.Done("Took our node selector off %s", s)
	}
	return step.Done("Scaled %s back to %d", s, before)
}

// awaitGone keeps a new pod from writing while an old one still does. Kubernetes' controllers wait for that only in a rollout.
func (s Stopping) awaitGone(ctx context.Context, env *step.Env) (step.Result, error) {
	pods, err := s.all.pods(ctx, env)
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !MayWrite(pod) || !s.made(&pod) })
	if len(pods) > 0 {
		delete(env.Timers, s.all.killTimer())
		return awaitLast(pods)
	} else if err != nil {
		return step.Result{}, err
	}
	return s.all.AwaitKilled(ctx, env)
}

// Verify checks that the consumer is still started.
func (s Stopping) Verify(ctx context.Context, env *step.Env) (step.Result, error) {
	if s.note.Stopped {
		return s.Start(ctx, env)
	}
	if ptr.Deref(s.note.Replicas, 0) == 0 {
		return step.Skip()
	}
	live, err := s.Get(ctx, env.Client)
	if err != nil || live != nil && kube.Value(live, "spec.replicas") != int64(0) {
		return step.SkipUnless(err)
	}
	s.note.DownSince = time.Time{}
	return step.Leave("%s does not run: somebody else has deleted it or scaled it to 0", s)
}
