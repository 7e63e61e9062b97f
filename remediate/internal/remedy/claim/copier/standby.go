package copier

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
)

// Standby is a mover that is started before the stop and makes the last pass when asked, so that no pod starts and no
// volume attaches while the application is down. Until it has been asked, it can be given up for a final Job.
//
// It is a bare pod, because it holds the claim that is to be replaced, and a Job's pod takes a second longer to go.
type Standby struct {
	Copy
	// final is the Job that makes the last pass if the standby mover is given up.
	final Copy
}

type standbyNote struct {
	// Stop identifies the request for the last pass. It is chosen after the fence, so no earlier pass can bear it.
	Stop string `json:"stop,omitempty"`
	// AskedAt is set once the mover has begun that pass.
	AskedAt time.Time `json:"askedAt,omitzero"`
	// Relevel is set while the pod is replaced by one with the volume's present SELinux level.
	Relevel bool `json:"relevel,omitempty"`
	// GivenUp says why a Job makes the last pass.
	GivenUp string `json:"givenUp,omitempty"`
}

// silenceLimit is how long a running mover may fail to answer before it is given up.
const silenceLimit = 2 * time.Second

// Standby returns the mover that stands by in place of a final Job.
func (c Copy) Standby() Standby { return Standby{c.As("standby", mover.Standby), c} }

func (s Standby) note() *standbyNote { return &s.state.Standby }

func (s Standby) isUsed() bool { return s.Placement.StandBy && !s.state.Cold && s.note().GivenUp == "" }

func (s Standby) pod(ctx context.Context, env *step.Env) (*corev1.Pod, error) {
	pod := &corev1.Pod{}
	if found, err := kube.Find(ctx, env.Client, s.Namespace, s.jobName(env), pod); !found || pod.Labels[v1alpha1.PlanLabel] != env.Status.PlanID {
		return nil, err
	}
	return pod, nil
}

// Start creates the pod, beside the consumer.
func (s Standby) Start(ctx context.Context, env *step.Env) (step.Result, error) {
	if !s.isUsed() {
		return step.Skip()
	}
	if err := s.CheckOwnership(ctx, env); err != nil {
		return step.Result{}, err
	}
	pod, err := s.pod(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if pod == nil {
		job, err := s.newJob(ctx, env)
		if err != nil {
			return step.Result{}, err
		}
		pod = podOf(job)
		if err := env.Client.Create(ctx, pod); step.IsFinal(err) {
			return s.giveUp(ctx, env, "its pod is refused: %v", kube.Redact("Pod", err))
		} else if err != nil {
			return step.Result{}, err
		}
	}
	return step.Done("Started pod %s/%s to catch up on %s, and to stand by for the last changes", s.Namespace, pod.Name, s.Name)
}

// Await waits until the mover has caught up, and has shown that it can be asked.
func (s Standby) Await(ctx context.Context, env *step.Env) (step.Result, error) {
	if !s.isUsed() {
		return s.awaitGivenUp(ctx, env)
	}
	pod, err := s.pod(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	level := s.state.Labels.Level
	why := s.As(s.Role, mover.Warm).interruption(env, pod)
	if s.note().Relevel || s.state.Labels.Level != level {
		return s.relevel(ctx, env)
	}
	if why != "" {
		// The mover has not finished catching up, so another one has to do that before the stop.
		s.state.EndedAt = time.Time{}
		return s.giveUp(ctx, env, "%s", why)
	}
	switch state := stateOf(pod); {
	case state.Terminated != nil:
		if _, err := s.As(s.Role, mover.Warm).handleExit(env, state.Terminated); err != nil {
			return step.Result{}, err
		}
		report, _ := mover.ReadReport(state.Terminated.Message, mover.Warm, env.Status.PlanID)
		return s.giveUp(ctx, env, "%s", cmp.Or(report.FullCompare, "it has caught up and ended"))
	case isUnschedulable(pod):
		return s.giveUp(ctx, env, "its node has no room for it")
	case state.Running == nil:
		return s.explainPending(ctx, env, pod, state.Waiting)
	}
	reply, err := ask(ctx, env, pod, mover.Request{})
	switch {
	case err != nil && s.mayStillAnswer(ctx, env, pod, "await"):
		return step.Result{}, step.Unsure(err)
	case err != nil:
		// The mover may not have finished catching up, so another one has to do that before the stop.
		s.state.EndedAt = time.Time{}
		return s.giveUp(ctx, env, "it does not answer: %v", err)
	}
	delete(env.Timers, "await/"+string(pod.UID))
	if reply.State != mover.Waiting {
		return s.stillRunning(env, reply.Progress, env.Since(pod.CreationTimestamp.Time)), nil
	}
	s.clearProgress(env)
	s.state.Node, s.state.Forecast = pod.Spec.NodeName, reply.RoundTime
	return step.Skip()
}

// relevel replaces a mover that SELinux has denied. The application gets a new level whenever it starts, as after a stop that was cut short.
func (s Standby) relevel(ctx context.Context, env *step.Env) (step.Result, error) {
	if !s.note().Relevel {
		s.note().Relevel, s.state.EndedAt = true, time.Time{}
		if err := env.Save(ctx); err != nil {
			return step.Result{}, err
		}
	}
	if result, err := s.remove(ctx, env); !result.Done {
		return result, err
	}
	if result, err := s.Start(ctx, env); !result.Done || !s.isUsed() {
		return result, err
	}
	s.note().Relevel = false
	return step.Wait("the mover to start")
}

func isUnschedulable(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
	})
}

// mayStillAnswer reports whether to ask a silent mover again. That gives the kubelet time to report a mover that has just
// ended.
func (s Standby) mayStillAnswer(ctx context.Context, env *step.Env, pod *corev1.Pod, when string) bool {
	return ctx.Err() != nil || env.Within(when+"/"+string(pod.UID), silenceLimit)
}

// stillRunning reports progress. The younger the pass, the sooner it is looked at again, so that a short pass ends a stop
// quickly.
func (s Standby) stillRunning(env *step.Env, progress mover.Progress, age time.Duration) step.Result {
	return step.Result{
		Message: "the mover is running", Progressed: s.recordProgress(env, progress), Again: min(max(age/10, 10*time.Millisecond), progressInterval),
	}
}

// CheckAlive gives up a standby mover that has ended. It runs just before the stop, which may come long after Await.
func (s Standby) CheckAlive(ctx context.Context, env *step.Env) (step.Result, error) {
	if s.isUsed() {
		if pod, err := s.pod(ctx, env); err != nil {
			return step.Result{}, err
		} else if pod == nil || pod.DeletionTimestamp != nil || stateOf(pod).Running == nil {
			return s.giveUp(ctx, env, "it has ended, or has been deleted")
		}
	}
	return s.CheckNode(ctx, env)
}

// CheckNode gives up the standby mover if a writer runs elsewhere, because the mover is only sure to see the writes of its
// own node. It is repeated while the pods stop.
func (s Standby) CheckNode(ctx context.Context, env *step.Env) (step.Result, error) {
	if !s.isUsed() {
		return s.awaitGivenUp(ctx, env)
	}
	pods, err := pvc.PodsMounting(ctx, env.Client, s.Namespace, s.Name)
	if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool {
		return consumer.MayWrite(pod) && (pod.Spec.NodeName != s.state.Node || pod.Spec.RuntimeClassName != nil)
	}); i >= 0 {
		return s.giveUp(ctx, env, "pod %s is on another node, or has a runtime of its own", pods[i].Name)
	}
	return step.SkipUnless(err)
}

func (s Standby) giveUp(ctx context.Context, env *step.Env, format string, args ...any) (step.Result, error) {
	s.note().GivenUp = kube.Shorten(fmt.Sprintf(format, args...), 300)
	s.clearProgress(env)
	if err := env.Save(ctx); err != nil {
		return step.Result{}, err
	}
	return s.awaitGivenUp(ctx, env)
}

// awaitGivenUp keeps the next mover from working beside one that has been given up.
func (s Standby) awaitGivenUp(ctx context.Context, env *step.Env) (step.Result, error) {
	if s.note().GivenUp == "" {
		return step.Skip()
	}
	env.Emit(ctx, event.Normal(v1alpha1.ReasonCopyStarted,
		"A Job will copy the last changes to %s, which lengthens the stop. No mover stands by, because %s", s.Name, s.note().GivenUp).For("standby/"+s.ID()))
	result, err := s.remove(ctx, env)
	if result.Done {
		return step.Skip()
	}
	return result, err
}

func (s Standby) remove(ctx context.Context, env *step.Env) (step.Result, error) {
	pod, err := s.pod(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if pod == nil {
		return step.Done("Pod %s/%s is gone", s.Namespace, s.jobName(env))
	}
	if err := s.CheckOwnership(ctx, env); err != nil {
		return step.Result{}, err
	}
	return s.waitingToGo(env), kube.Delete(ctx, env.Client, pod)
}

// Remove undoes Start.
func (s Standby) Remove(ctx context.Context, env *step.Env) (step.Result, error) {
	result, err := s.remove(ctx, env)
	if !result.Done {
		return result, err
	}
	if !s.isUsed() {
		result.Message = ""
	}
	*s.note() = standbyNote{}
	return result, nil
}
