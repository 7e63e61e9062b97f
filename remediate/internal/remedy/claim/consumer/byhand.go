package consumer

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// AwaitUser waits until somebody has stopped a consumer that an operator would start again.
func (s Stopping) AwaitUser(ctx context.Context, env *step.Env) (step.Result, error) {
	inventory, err := TakeInventory(ctx, env.Client, s.all.Namespace)
	if err != nil {
		return step.Result{}, err
	}
	s.noteAbrupt(env, s.in(inventory).pod, inventory.pods)
	if !s.note.Stopped {
		// This is stored first, because a user who was asked to stop the workload must be told to start it, however the plan ends.
		s.note.Stopped, s.note.Asked = true, s.note.Asked+1
		if err := env.Save(ctx); err != nil {
			return step.Result{}, err
		}
	}
	if s.isMeantToRun(inventory) {
		env.Status.Run.AwaitsUser, s.note.UserStops = true, true
		env.Emit(ctx, event.Warning(v1alpha1.ReasonActionNeeded,
			"Stop %s now, through its operator. The plan then goes on by itself", s).For(fmt.Sprint("stop-by-hand/", s.Key(), s.note.Asked)))
		return step.Wait("you to stop %s, through its operator", s)
	}
	return step.Done("%s has been stopped", s)
}

func (s Stopping) in(inventory *Inventory) *workload {
	if i := slices.IndexFunc(inventory.workloads, func(w workload) bool { return w.ref == s.Ref }); i >= 0 {
		return &inventory.workloads[i]
	}
	return &workload{}
}

// isMeantToRun reports whether the consumer has a pod or wants one. Between two pods, only the workload shows that.
func (s Stopping) isMeantToRun(inventory *Inventory) bool {
	return s.in(inventory).wantsPods() ||
		slices.ContainsFunc(pvc.Mounting(inventory.pods, s.all.Claims), func(pod corev1.Pod) bool { return s.made(&pod) && !kube.PodEnded(&pod) })
}

// AwaitUserStart keeps a plan from succeeding silently while a workload that the user has stopped for it is still down.
func (s Stopping) AwaitUserStart(ctx context.Context, env *step.Env) (step.Result, error) {
	if s.note.Stopped || !s.note.UserStops || env.Status.Run.Stop != nil {
		return step.Skip()
	}
	inventory, err := TakeInventory(ctx, env.Client, s.all.Namespace)
	switch {
	case err != nil:
		return step.Result{}, err
	case s.isMeantToRun(inventory):
		s.note.UserStops, env.Status.Run.AwaitsUser = false, false
		return step.Skip()
	case env.Late:
		return step.Leave("%s is still stopped. Start it, through its operator", s)
	}
	env.Status.Run.AwaitsUser = true
	return step.Wait("you to start %s, through its operator", s)
}

// TellUser asks the user to start such a consumer again, whether the plan goes on or back.
func (s Stopping) TellUser(ctx context.Context, env *step.Env) (step.Result, error) {
	if !s.note.Stopped {
		return step.Skip()
	}
	env.Emit(ctx, event.Warning(v1alpha1.ReasonActionNeeded,
		"Start %s again, through its operator", s).For(fmt.Sprint("start-by-hand/", s.Key(), s.note.Asked)))
	s.note.Stopped = false
	if env.Status.Run.Stop != nil {
		return step.Leave("Left %s for you to start, through its operator", s)
	}
	return step.Skip()
}
