package copier

import (
	"context"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// refusals is how often a mount must have failed to count as refused. The kubelet takes about 16 seconds for them.
const refusals = 6

// FinishFirst is Finish for the claim's first mover. Where the driver refuses it the source, and the plan has said so,
// a mover that only checks the new volume takes its place.
func (c Copy) FinishFirst(ctx context.Context, env *step.Env) (step.Result, error) {
	if !c.last.Cold {
		result, err := c.Finish(ctx, env)
		// A mover that runs is looked at again for its progress.
		if running := result.Again > 0; result.Done || err != nil || running || c.Pass != mover.Warm || !c.isRefused(ctx, env) {
			return result, err
		}
		if !c.Placement.Fallback {
			result.Message += ". If the driver allows no second mount, set " + v1alpha1.ColdCopyAnnotation + ": " + v1alpha1.ColdCopyFallback
			return result, nil
		}
		c.last.Cold = true
		if err := env.Save(ctx); err != nil {
			return step.Result{}, err
		}
	}
	env.Event(ctx, "cold/"+c.ID(), corev1.EventTypeWarning, v1alpha1.ReasonCopyStarted,
		"The driver refuses a second mount of "+c.Name+", so the whole copy is made in the stop, as the plan allows")
	if result, err := c.Remove(ctx, env); !result.Done {
		return result, err
	}
	return c.substitute().run(ctx, env)
}

// RemoveFirst is Remove for the first mover, and for the one that has taken its place.
func (c Copy) RemoveFirst(ctx context.Context, env *step.Env) (step.Result, error) {
	result, err := c.Remove(ctx, env)
	if result.Done && c.last.Cold {
		return c.substitute().Remove(ctx, env)
	}
	return result, err
}

func (c Copy) substitute() Copy { return c.As("check", mover.Prepare) }

func (c Copy) isRefused(ctx context.Context, env *step.Env) bool {
	if !c.Placement.MayRefuse {
		return false
	}
	_, pods, _ := c.find(ctx, env)
	return len(pods) > 0 && slices.ContainsFunc(kube.Warnings(ctx, env.Client, &pods[0]), func(e corev1.Event) bool {
		return e.Reason == "FailedMount" && e.Count >= refusals && strings.Contains(e.Message, strconv.Quote(c.Volume))
	})
}
