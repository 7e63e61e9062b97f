package copier

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// replyWait is how long a mover may delay its reply while the last pass runs. The end of a short pass is then known at once.
const replyWait = 500 * time.Millisecond

// StartLast asks the standby mover for the last pass, or starts a Job for it. The claim must be fenced.
func (s Standby) StartLast(ctx context.Context, env *step.Env) (step.Result, error) {
	if s.isUsed() {
		if result, err := s.request(ctx, env); s.isUsed() || !result.Done {
			return result, err
		}
	}
	if result, err := s.awaitGivenUp(ctx, env); !result.Done {
		return result, err
	}
	return s.final.Start(ctx, env)
}

func (s Standby) request(ctx context.Context, env *step.Env) (step.Result, error) {
	if err := s.CheckOwnership(ctx, env); err != nil {
		return step.Result{}, err
	}
	if s.note().Stop == "" {
		s.note().Stop = env.Now().UTC().Format(time.RFC3339Nano)
		if err := env.Save(ctx); err != nil {
			return step.Result{}, err
		}
	}
	pod, err := s.pod(ctx, env)
	switch {
	case err != nil:
		return step.Result{}, err
	case pod == nil || pod.DeletionTimestamp != nil:
		return s.giveUp(ctx, env, "somebody else has deleted it")
	case stateOf(pod).Terminated != nil:
		// The controller may have asked the mover before a restart.
		if report, _ := mover.ReadReport(stateOf(pod).Terminated.Message, mover.Final, env.Status.PlanID); report.Stop != s.note().Stop {
			return s.giveUp(ctx, env, "it has ended before it was asked")
		}
	default:
		reply, err := ask(ctx, env, pod, mover.Request{Stop: s.note().Stop})
		switch {
		case err != nil && s.mayStillAnswer(ctx, env, pod, "request"):
			return step.Result{}, step.Unsure(err)
		case err != nil:
			return s.giveUp(ctx, env, "it does not answer: %v", err)
		case reply.State != mover.Finishing && reply.Report == nil:
			return s.giveUp(ctx, env, "it has ended before it was asked")
		}
	}
	s.note().AskedAt = env.Now()
	return step.Done("Asked pod %s/%s to copy and verify what has changed in %s", s.Namespace, pod.Name, s.Name)
}

// FinishLast waits for the report of the last pass.
func (s Standby) FinishLast(ctx context.Context, env *step.Env) (step.Result, error) {
	if !s.isUsed() {
		return s.finishByJob(ctx, env)
	}
	pod, err := s.pod(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if why := s.final.interruption(env, pod); why != "" {
		if err := s.final.markLost(env, "", pod, why); err != nil {
			return step.Result{}, err
		}
		if result, err := s.giveUp(ctx, env, "%s", why); !result.Done {
			return result, err
		}
		return s.finishByJob(ctx, env)
	}
	if exit := stateOf(pod).Terminated; exit != nil {
		report, _ := mover.ReadReport(exit.Message, mover.Final, env.Status.PlanID)
		if report.Error == "" && exit.ExitCode != 0 {
			return s.final.handleExit(env, exit)
		}
		return s.acceptLastReport(env, report)
	}
	reply, err := ask(ctx, env, pod, mover.Request{Wait: replyWait})
	switch {
	case err != nil:
		return step.Result{}, step.Unsure(fmt.Errorf("the mover does not answer: %w", err))
	case reply.Report == nil, reply.Report.SELinux.Denied: // A mover that SELinux has denied ends, and is replaced.
		return s.stillRunning(env, reply.Progress, env.Since(s.note().AskedAt)), nil
	}
	return s.acceptLastReport(env, *reply.Report)
}

// finishByJob waits for the final Job. It first waits for a standby mover that was given up, so that the two never run
// together.
func (s Standby) finishByJob(ctx context.Context, env *step.Env) (step.Result, error) {
	if s.final.isLost() {
		if result, err := s.awaitGivenUp(ctx, env); !result.Done {
			return result, err
		}
	}
	return s.final.Finish(ctx, env)
}

// acceptLastReport accepts only the report of the pass that this stop has asked for. A pass that began before the fence may
// lack writes.
func (s Standby) acceptLastReport(env *step.Env, report mover.Report) (step.Result, error) {
	if err := s.final.checkReport(env, report); err != nil {
		return step.Result{}, err
	}
	if report.Stop == "" || report.Stop != s.note().Stop {
		return step.Result{}, step.Failf("the mover %s has made no last pass in this stop", s.jobName(env))
	}
	return s.final.recordSuccess(report)
}

// UndoLast deletes the standby mover or the final Job, without waiting for its pod.
func (s Standby) UndoLast(ctx context.Context, env *step.Env) (step.Result, error) {
	// The application is about to write again, so another try has to catch up first.
	s.Note.Unmarked, s.state.EndedAt, s.state.Clones = true, time.Time{}, 0
	s.clearProgress(env)
	if !s.isUsed() {
		return s.final.Discard(ctx, env)
	}
	// A refusal must not keep the application down. Remove tries again once that has been started.
	_, _ = s.remove(ctx, env)
	return step.Skip()
}

// Dismiss deletes the last mover's pod while the staging claim is still bound. Kubernetes could not tell later which volume that pod
// had, and would keep it attached for up to a minute, while the application waits on another node.
//
// A standby mover is deleted by force, to free the claim. It has reported and writes no more, so there is no need to wait for its node.
func (s Standby) Dismiss(ctx context.Context, env *step.Env) (step.Result, error) {
	if !s.isUsed() {
		// This only saves time, so a refusal must not keep the application down. RemoveLast tries again.
		_, _ = s.final.hasten(ctx, env)
		return step.Skip()
	}
	pod, err := s.pod(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if pod != nil {
		if err := s.CheckOwnership(ctx, env); err != nil {
			return step.Result{}, err
		}
		if err := kube.Hasten(ctx, env.Client, pod, 0); err != nil {
			return step.Result{}, err
		}
	}
	// A finalizer could keep the pod, and so the claim, past the point of no return.
	if found, err := kube.Find(ctx, env.Client, s.Namespace, s.jobName(env), &corev1.Pod{}); found {
		return step.Wait("the mover %s to go", s.jobName(env))
	} else if err != nil {
		return step.Result{}, err
	}
	return step.Done("Pod %s/%s is gone", s.Namespace, s.jobName(env))
}

// RemoveLast removes the final Job, if there was one.
func (s Standby) RemoveLast(ctx context.Context, env *step.Env) (step.Result, error) {
	if s.isUsed() {
		return step.Skip()
	}
	return s.final.Remove(ctx, env)
}

// JobStart allows for a pod to start in the stop, and for its volumes to be attached.
// A kubelet mounts an attached volume anew only after its next status report, which comes every 10 seconds.
const JobStart = 15 * time.Second

// Forecast is how long a last pass should take. A time is zero if it cannot be told.
type Forecast struct {
	// Measured goes only by the movers before it. Expected is no shorter than the plan's estimate.
	Measured, Expected time.Duration
}

// Forecast returns how long the last pass should take, given the plan's estimate.
func (s Standby) Forecast(planned time.Duration) Forecast {
	f := Forecast{Measured: s.state.Forecast}
	switch {
	case s.state.Cold || planned == 0:
	case s.isUsed():
		f.Expected = max(planned, f.Measured)
	default:
		f.Expected = max(planned, f.Measured, JobStart)
	}
	return f
}
