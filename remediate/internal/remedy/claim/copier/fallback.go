package copier

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// mountFailures is how often a mount must have failed to count as refused. The kubelet needs about 16 seconds for that many.
const mountFailures = 6

// FinishFirst is Finish for the claim's first mover. If the driver or SELinux keeps it from reading beside the application,
// and the plan allows a cold copy, it starts a mover that only checks the new volume.
func (c Copy) FinishFirst(ctx context.Context, env *step.Env) (step.Result, error) {
	if !c.state.Cold {
		result, err := c.Finish(ctx, env)
		why := "the driver refuses a second mount"
		// Only a running mover asks to be looked at again, for its progress.
		switch stillRunning := result.Again > 0; {
		case errors.Is(err, errDenied) && c.Placement.Fallback:
			why = "SELinux keeps the mover from reading it beside the application"
		case result.Done || err != nil || stillRunning || c.Pass != mover.Warm || !c.isRefused(ctx, env):
			return result, err
		case !c.Placement.Fallback:
			result.Message += ". If the driver allows no second mount, set " + v1alpha1.ColdCopyAnnotation + ": " + v1alpha1.ColdCopyFallback
			return result, nil
		}
		if err := c.goCold(ctx, env, why); err != nil {
			return step.Result{}, err
		}
	}
	if result, err := c.Remove(ctx, env); !result.Done {
		return result, err
	}
	return c.coldCheck().run(ctx, env)
}

// goCold leaves the whole copy to the stop. The plan must allow that.
func (c Copy) goCold(ctx context.Context, env *step.Env, why string) error {
	env.Emit(ctx, event.Warning(v1alpha1.ReasonCopyStarted, "The whole copy of %s is made in the stop, as the plan allows: %s", c.Name, why).For("cold/"+c.ID()))
	c.state.Cold = true
	return env.Save(ctx)
}

// RemoveFirst is Remove for the first mover, and for the one that has taken its place.
func (c Copy) RemoveFirst(ctx context.Context, env *step.Env) (step.Result, error) {
	result, err := c.Remove(ctx, env)
	if result.Done && c.state.Cold {
		return c.coldCheck().Remove(ctx, env)
	}
	return result, err
}

func (c Copy) coldCheck() Copy { return c.As("check", mover.Prepare) }

func (c Copy) isRefused(ctx context.Context, env *step.Env) bool {
	if !c.Placement.MayRefuse {
		return false
	}
	_, pods, _ := c.find(ctx, env)
	return len(pods) > 0 && slices.ContainsFunc(kube.Warnings(ctx, env.Client, &pods[0]), func(e corev1.Event) bool {
		return e.Reason == "FailedMount" && e.Count >= mountFailures && strings.Contains(e.Message, strconv.Quote(c.Volume))
	})
}
