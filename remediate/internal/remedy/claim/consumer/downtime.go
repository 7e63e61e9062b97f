package consumer

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// AwaitReady counts the consumer's downtime until its first pod is Ready.
func (s Stopping) AwaitReady(ctx context.Context, env *step.Env) (step.Result, error) {
	if s.note.Stopped || s.note.DownSince.IsZero() {
		return step.Skip()
	}
	pods, err := s.all.pods(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if since, ready := s.firstReady(pods); ready {
		// The pod's time is rounded down to whole seconds, and comes from its node's clock, so it is kept within what we know.
		end := slices.MinFunc([]time.Time{since.Add(time.Second), env.Now()}, time.Time.Compare)
		s.count(env, slices.MaxFunc([]time.Time{end, s.note.StartedAt}, time.Time.Compare), true)
		return step.Skip()
	}
	if env.Late {
		s.count(env, env.Now(), true)
		return step.Leave("%s was started, but is not Ready yet, so its downtime is longer than reported", s)
	}
	return step.Wait("%s to be Ready", s)
}

// StoppedAt returns when the present stop took the first consumer down, or zero if none is down.
func (s *Stop) StoppedAt() (first time.Time) {
	for _, c := range s.Consumers {
		if at := s.Of(c).note.StoppedAt; !at.IsZero() && (first.IsZero() || at.Before(first)) {
			first = at
		}
	}
	return first
}

// AwaitRecovered waits until the consumers that were Ready before a stop are so again. Two stops would otherwise be one outage.
func (s *Stop) AwaitRecovered(ctx context.Context, env *step.Env) (step.Result, error) {
	patient := *env
	patient.Late = false
	for _, c := range s.Consumers {
		if !s.Of(c).IsStarting() {
			continue
		}
		if result, err := s.Of(c).AwaitReady(ctx, &patient); !result.Done {
			return result, err
		}
	}
	return step.Skip()
}

func (s Stopping) firstReady(pods []corev1.Pod) (first time.Time, found bool) {
	for _, pod := range pods {
		if since, ready := kube.ReadySince(&pod); ready && (s.made(&pod) || s.isLeaving()) && (!found || since.Before(first)) {
			first, found = since, true
		}
	}
	return first, found
}

// count raises the plan's downtime to this consumer's downtime so far.
func (s Stopping) count(env *step.Env, until time.Time, over bool) {
	down := until.Sub(s.note.DownSince).Round(10 * time.Millisecond)
	env.Status.Downtime = &metav1.Duration{Duration: max(down, ptr.Deref(env.Status.Downtime, metav1.Duration{}).Duration)}
	if over {
		s.note.DownSince = time.Time{}
	}
}
