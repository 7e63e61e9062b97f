package volume

import (
	"cmp"
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// isOurs reports whether our marks tie the group's claims to this release.
func (g *Group) isOurs(ctx context.Context, env *step.Env) (bool, error) {
	for _, c := range g.Claims {
		if volume, err := c.marked(ctx, env, c.Volume); volume == nil {
			return false, err
		}
	}
	return true, nil
}

func (g *Group) mustBeOurs(ctx context.Context, env *step.Env) error {
	if ours, err := g.isOurs(ctx, env); !ours {
		return cmp.Or(err, step.Failf("the volumes of %s are not marked as this release's", g.name()))
	}
	return nil
}

func (g *Group) pods(ctx context.Context, env *step.Env) ([]corev1.Pod, error) {
	return podsMounting(ctx, env.Client, g.namespace(), g.names()...)
}

func isJobs(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && owner.Kind == "Job"
}

// awaitJobs lets Jobs end before anything is stopped.
func (g *Group) awaitJobs(ctx context.Context, env *step.Env) (step.Result, error) {
	pods, err := g.pods(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	for _, pod := range pods {
		if isJobs(&pod) && !finished(pod) {
			return step.Wait("pod %s of a Job to end", pod.Name)
		}
	}
	return step.Skip()
}

// awaitCalm keeps the application up while the stop would be in vain, or would take down a second replica.
func (g *Group) awaitCalm(ctx context.Context, env *step.Env) (step.Result, error) {
	inventory, err := takeInventory(ctx, env.Client, g.namespace())
	if err != nil {
		return step.Result{}, err
	}
	for _, c := range g.Claims {
		claim, err := c.original(ctx, env)
		if err != nil {
			return step.Result{}, err
		}
		if finalizer := foreignFinalizer(claim); finalizer != "" {
			return step.Wait("the finalizer %s to be taken off claim %s", finalizer, c.Name)
		}
		use, err := inventory.usageOf(c.Name, env.Owner)
		if err != nil {
			return step.Wait("claim %s to be free to move: %v", c.Name, err)
		}
		for _, consumer := range use.consumers {
			if !slices.ContainsFunc(g.Consumers, func(planned Consumer) bool { return planned.Ref == consumer.Ref }) ||
				consumer.Orphan && !slices.Contains(g.Consumers, consumer) {
				if consumer.Kind == "ReplicaSet" {
					return step.Wait("%s, which uses %s, to be adopted by its Deployment", consumer, c.Name)
				}
				return step.Result{}, step.Failf("%s has begun to use %s, or has changed, since the plan was made", consumer, c.Name)
			}
		}
	}
	for _, w := range inventory.workloads {
		set, ok := w.Object.(*appsv1.StatefulSet)
		if !ok || !slices.Contains(g.Consumers, Consumer{Ref: w.ref, Orphan: true}) {
			continue
		}
		if result, err := g.awaitSettled(ctx, env, set); !result.Done {
			return result, err
		}
	}
	return step.Skip()
}

// awaitSettled waits until a StatefulSet can be orphan-deleted.
func (g *Group) awaitSettled(ctx context.Context, env *step.Env, set *appsv1.StatefulSet) (step.Result, error) {
	replicas, err := replace.Replicas(ctx, env.Client, set)
	if err != nil {
		return step.Result{}, err
	}
	for _, replica := range replicas {
		if !replica.Ready() && (replica.Pod == nil || !mountsAny(&replica.Pod.Spec, g.names())) {
			return step.Wait("pod %s to be ready before another replica stops", replica.Name)
		}
		if replica.Pod == nil || !replace.DeletesClaims(set) {
			continue
		}
		// Should the set make itself a claim's owner just as it is orphan-deleted, the claim would be collected.
		for _, template := range set.Spec.VolumeClaimTemplates {
			claim, err := g.Claims[0].claim(ctx, env, template.Name+"-"+replica.Name)
			if err != nil {
				return step.Result{}, err
			}
			if claim != nil && metav1.GetControllerOf(claim) == nil &&
				!slices.ContainsFunc(claim.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == set.UID }) {
				return step.Wait("StatefulSet %s to take up claim %s", set.Name, claim.Name)
			}
		}
	}
	return step.Skip()
}

// awaitStopped waits until no pod can write. Whatever has been started again meanwhile is stopped again.
func (g *Group) awaitStopped(ctx context.Context, env *step.Env) (step.Result, error) {
	pods, err := g.pods(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !mayWrite(pod) })
	if len(pods) == 0 {
		return step.Skip()
	}
	if slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil }) {
		for _, consumer := range g.Consumers {
			if _, err := (stopping{consumer, g}).stop(ctx, env); err != nil {
				return step.Result{}, err
			}
		}
	}
	return step.Wait("pod %s to stop", pods[0].Name)
}

// finalCheck clears the way for the cut-over. A claim cannot be deleted while any scheduled pod names it,
// even a finished one.
func (g *Group) finalCheck(ctx context.Context, env *step.Env) (step.Result, error) {
	if err := g.mustBeOurs(ctx, env); err != nil {
		return step.Result{}, err
	}
	if result, err := g.awaitStopped(ctx, env); !result.Done {
		return result, err
	}
	pods, err := g.pods(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" })
	for _, pod := range pods {
		if finished(pod) && pod.DeletionTimestamp == nil {
			if err := env.Event(ctx, "pod/"+string(pod.UID), corev1.EventTypeNormal, v1alpha1.ReasonCleanedUp,
				"Deleting the finished pod "+pod.Name+", which still holds a claim"); err != nil {
				return step.Result{}, err
			}
			if err := step.Delete(ctx, env.Client, &pod); err != nil {
				return step.Result{}, err
			}
		}
	}
	if len(pods) > 0 {
		return step.Wait("pod %s to go", pods[0].Name)
	}
	for _, c := range g.Claims {
		if err := c.checkCutOver(ctx, env); err != nil {
			return step.Result{}, err
		}
	}
	return step.Skip()
}
