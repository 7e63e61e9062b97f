package volume

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// Adjust returns the step for a StatefulSet's claim that needs no copy: it can grow in place, or has no volume.
// Neither can be taken back.
func (c *Claim) Adjust() step.Step {
	s := step.Step{Name: "Expand " + c.String(), Reason: v1alpha1.ReasonPatched, Unit: c.String(), Commit: true, Do: c.expand}
	if c.Volume == "" {
		s.Name, s.Reason, s.Do = "Delete the unbound "+c.String(), v1alpha1.ReasonReplaced, c.discardUnbound
	}
	return s
}

func (c *Claim) expand(ctx context.Context, env *step.Env) (step.Result, error) {
	claim, err := c.original(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	size := replace.As[corev1.PersistentVolumeClaim](c.Target).Spec.Resources.Requests.Storage()
	if err := step.Patch(ctx, env.Client, claim, func() { claim.Spec.Resources.Requests[corev1.ResourceStorage] = *size }); err != nil {
		return step.Result{}, err
	}
	return step.Done("Asked for %s to be expanded to %s in place", c, size)
}

func (c *Claim) discardUnbound(ctx context.Context, env *step.Env) (step.Result, error) {
	claim, err := c.claim(ctx, env, c.Name)
	if err != nil {
		return step.Result{}, err
	}
	if claim != nil && claim.UID == c.UID && claim.DeletionTimestamp == nil {
		if claim, err = c.original(ctx, env); err != nil {
			return step.Result{}, err
		}
		// The version shows that it has not been bound since.
		if err := step.Delete(ctx, env.Client, claim, client.Preconditions{UID: &claim.UID, ResourceVersion: &claim.ResourceVersion}); err != nil {
			return step.Result{}, err
		}
	}
	return step.Done("Deleted %s, which had no volume. StatefulSet %s makes it anew", c, c.StatefulSet)
}
