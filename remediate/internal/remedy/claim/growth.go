package claim

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// growth is one claim's expansion: the request, and the wait for the storage to meet it.
type growth struct {
	*planned
	note *growthNote
}

type growthNote struct {
	// Pending is set from the request until its outcome has been reported.
	Pending bool `json:"pending,omitempty"`
}

func (g growth) request(ctx context.Context, env *step.Env) (step.Result, error) {
	claim, err := g.Original(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	size, requests := requestOf(g.Target), claim.Spec.Resources.Requests
	// A request can be lowered only as long as the volume has not grown to it.
	if requests.Storage().Cmp(*size) > 0 && (g.Grows || claim.Status.Capacity.Storage().Cmp(*size) > 0) {
		return step.Leave("Left %s at %s, to which somebody else has expanded it", g, requests.Storage())
	}
	if err := kube.Patch(ctx, env.Client, claim, func() { requests[corev1.ResourceStorage] = *size }); err != nil {
		return step.Result{}, err
	}
	g.note.Pending = true
	return step.Done("Asked for %s to be expanded to %s in place", g, size)
}

// verify begins once the hold is lifted. Storage may take minutes, and Flux's retry may bring the restart that a driver needs.
func (g growth) verify(ctx context.Context, env *step.Env) (step.Result, error) {
	if !g.note.Pending || env.Status.Run.Stage == v1alpha1.StageRepairing {
		return step.Skip()
	}
	result, err := g.look(ctx, env)
	if err != nil && (env.Late || step.IsFinal(err)) {
		result, err = step.Leave("The new size of %s could not be verified: %s", g, kube.Shorten(err.Error(), 300))
	}
	if result.Done && !result.Left && result.Message != "" {
		env.Emit(ctx, event.Normal(v1alpha1.ReasonExpanded, "%s", result.Message).For("expanded/"+g.ID()))
	}
	g.note.Pending = !result.Done
	return result, err
}

func (g growth) look(ctx context.Context, env *step.Env) (step.Result, error) {
	claim := &corev1.PersistentVolumeClaim{}
	found, err := kube.Find(ctx, env.Client, g.Namespace, g.Name, claim)
	if !found || claim.UID != g.UID || claim.DeletionTimestamp != nil {
		// The upgrade may have scaled the replica away, and its claim with it.
		return step.SkipUnless(err)
	}
	size, has := requestOf(g.Target), claim.Status.Capacity.Storage()
	state := claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage]
	switch {
	case has.Cmp(*size) >= 0:
		return step.Done("%s has grown to %s", g, has)
	case state == corev1.PersistentVolumeClaimControllerResizeInfeasible || state == corev1.PersistentVolumeClaimNodeResizeInfeasible:
		return missed("%s still has %s, because its driver cannot give it %s. %s", g, has, size, resizeAdvice(claim))
	case conditionOf(claim, corev1.PersistentVolumeClaimFileSystemResizePending) != nil || state == corev1.PersistentVolumeClaimNodeResizeInProgress:
		return g.lookAtFileSystem(ctx, env, claim)
	case env.Late:
		return missed("%s still has %s, and its request for %s stands. Some drivers grow a volume only while no pod uses it. %s", g, has, size, resizeAdvice(claim))
	}
	return step.Wait("the volume of %s to grow to %s", g, size)
}

// lookAtFileSystem is for a claim whose volume has grown. Only a kubelet that mounts it can grow its file system.
func (g growth) lookAtFileSystem(ctx context.Context, env *step.Env, claim *corev1.PersistentVolumeClaim) (step.Result, error) {
	pods, err := pvc.PodsMounting(ctx, env.Client, g.Namespace, g.Name)
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return kube.PodEnded(&pod) })
	switch size := requestOf(g.Target); {
	case err != nil:
		return step.Result{}, err
	case len(pods) == 0:
		return step.Done("The volume of %s has grown to %s. No pod uses it, so its file system follows at the next mount", g, size)
	case env.Late, conditionOf(claim, corev1.PersistentVolumeClaimNodeResizeError) != nil && kube.PodReady(&pods[0]):
		return step.Leave("The volume of %s has grown to %s, but its file system has not. Restart pod %s to finish that", g, size, pods[0].Name)
	}
	return step.Wait("the file system of %s to grow", g)
}

func missed(format string, args ...any) (step.Result, error) {
	result, err := step.Leave(format, args...)
	result.Missed = true
	return result, err
}

// resizeAdvice passes on the driver's own words, if the claim has any.
func resizeAdvice(claim *corev1.PersistentVolumeClaim) string {
	for _, kind := range []corev1.PersistentVolumeClaimConditionType{corev1.PersistentVolumeClaimControllerResizeError, corev1.PersistentVolumeClaimNodeResizeError} {
		if condition := conditionOf(claim, kind); condition != nil && condition.Message != "" {
			return "The driver says: " + kube.Shorten(condition.Message, 200)
		}
	}
	return "See the claim's events"
}

func conditionOf(claim *corev1.PersistentVolumeClaim, kind corev1.PersistentVolumeClaimConditionType) *corev1.PersistentVolumeClaimCondition {
	for i, condition := range claim.Status.Conditions {
		if condition.Type == kind && condition.Status == corev1.ConditionTrue {
			return &claim.Status.Conditions[i]
		}
	}
	return nil
}
