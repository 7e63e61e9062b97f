package copier

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// hold is how long a mover keeps back its reply for the end of the last pass, which is then known at once.
const hold = 500 * time.Millisecond

// StartLast has the last pass begun, by the mover that stands by or else by a Job. The claim must be fenced.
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
		// An earlier controller may have asked it.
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
	if why := s.final.cutShort(env, pod); why != "" {
		if err := s.final.lose(env, "", pod, why); err != nil {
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
			return s.final.ended(env, exit)
		}
		return s.reported(env, report)
	}
	reply, err := ask(ctx, env, pod, mover.Request{Hold: hold})
	switch {
	case err != nil:
		return step.Result{}, step.Unsure(err)
	case reply.Report == nil:
		return s.running(env, reply.Progress, env.Since(s.note().AskedAt)), nil
	}
	return s.reported(env, *reply.Report)
}

// finishByJob starts no Job beside a mover that was given up in the middle of the last pass.
func (s Standby) finishByJob(ctx context.Context, env *step.Env) (step.Result, error) {
	if s.final.isLost() {
		if result, err := s.awaitGivenUp(ctx, env); !result.Done {
			return result, err
		}
	}
	return s.final.Finish(ctx, env)
}

// reported takes only the report of a pass that this stop has asked for. One begun before the fence may lack writes.
func (s Standby) reported(env *step.Env, report mover.Report) (step.Result, error) {
	if err := s.final.refusal(env, report); err != nil {
		return step.Result{}, err
	}
	if report.Stop == "" || report.Stop != s.note().Stop {
		return step.Result{}, step.Failf("the mover %s has made no last pass in this stop", s.jobName(env))
	}
	return s.final.accept(report)
}

// UndoLast deletes whichever mover it is, without waiting.
func (s Standby) UndoLast(ctx context.Context, env *step.Env) (step.Result, error) {
	if !s.isUsed() {
		return s.final.Discard(ctx, env)
	}
	_, err := s.remove(ctx, env)
	return step.SkipUnless(err)
}

// Dismiss lets go of the claim. The mover has reported, and writes no more, so its node is not waited for.
func (s Standby) Dismiss(ctx context.Context, env *step.Env) (step.Result, error) {
	if !s.isUsed() {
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
		if err := env.Client.Delete(ctx, pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID}); client.IgnoreNotFound(err) != nil {
			return step.Result{}, err
		}
	}
	// A finalizer would keep it, and with it the claim, past the point of no return.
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
