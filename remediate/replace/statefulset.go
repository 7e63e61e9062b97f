package replace

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// RecreateStatefulSet returns the steps that recreate a StatefulSet and see it run with its pods.
func (c *Change) RecreateStatefulSet() []step.Step {
	watch := []step.Watch{PodWatch(c.Namespace)}
	return []step.Step{
		// Going back, pods that were replaced must fit the old set, which exists only once the next step is undone.
		{Name: "Note the ready pods of " + c.String(), Do: c.noteReady, Undo: c.refitPods, Watch: watch},
		c.Recreate(),
		{Name: "See the pods of " + c.String() + " adopted", Reason: v1alpha1.ReasonPodsAdopted, Do: c.fitPods, Watch: watch},
	}
}

func (c *Change) statefulSet(ctx context.Context, env *step.Env) (*appsv1.StatefulSet, []Replica, error) {
	set := &appsv1.StatefulSet{}
	if found, err := step.Find(ctx, env.Client, c.Namespace, c.Name, set); !found || !env.Owner.Owns(set) {
		return nil, nil, err
	}
	replicas, err := Replicas(ctx, env.Client, set)
	return set, replicas, err
}

// noteReady records which pods a replacement has to wait for. One that was down already cannot be expected back.
func (c *Change) noteReady(ctx context.Context, env *step.Env) (step.Result, error) {
	_, replicas, err := c.statefulSet(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	var ready []string
	for _, replica := range replicas {
		if replica.Ready() {
			ready = append(ready, replica.Name)
		}
	}
	env.Note("ready/"+c.String(), strings.Join(ready, ","))
	return step.Skip()
}

// DeletesClaims reports whether a StatefulSet makes itself the owner of its claims.
func DeletesClaims(set *appsv1.StatefulSet) bool {
	policy := set.Spec.PersistentVolumeClaimRetentionPolicy
	return policy != nil && policy.WhenDeleted == appsv1.DeletePersistentVolumeClaimRetentionPolicyType
}

// disarm makes a graft that is about to go again leave the claims alone. It may still be making itself their
// owner, and a claim that it reached after being orphan-deleted would be collected.
func disarm(ctx context.Context, env *step.Env, graft *object) (step.Result, error) {
	if DeletesClaims(As[appsv1.StatefulSet](graft)) {
		if err := step.Patch(ctx, env.Client, graft, func() {
			set(graft, "spec.persistentVolumeClaimRetentionPolicy.whenDeleted", string(appsv1.RetainPersistentVolumeClaimRetentionPolicyType))
		}); err != nil {
			return step.Result{}, err
		}
	}
	if typed := As[appsv1.StatefulSet](graft); typed.Generation > 1 && typed.Status.ObservedGeneration < typed.Generation {
		return step.Wait("%s to be seen by its controller", RefTo(graft))
	}
	return step.Skip()
}

// refitPods puts back the pods that were replaced for the graft. One that never got ready would not be rolled,
// so it goes at once; the others go in turn.
func (c *Change) refitPods(ctx context.Context, env *step.Env) (step.Result, error) {
	set, replicas, err := c.statefulSet(ctx, env)
	if set == nil || err != nil || env.Noted("replacing/"+c.String()) == "" {
		return step.Result{Done: err == nil}, err
	}
	var ready, unready []*corev1.Pod
	for _, replica := range replicas {
		switch {
		case replica.Pod == nil || !replica.Misfit(set) && !replica.hasSpareClaim(set):
		case !metav1.IsControlledBy(replica.Pod, set) && replica.Pod.DeletionTimestamp == nil:
			return step.Wait("%s to adopt pod %s", c, replica.Name)
		case replica.Ready():
			ready = append(ready, replica.Pod)
		default:
			unready = append(unready, replica.Pod)
		}
	}
	switch {
	case len(unready) > 0:
		return c.replacePod(ctx, env, unready[0])
	case len(ready) > 0:
		return c.replaceNext(ctx, env, replicas, ready)
	}
	return step.Done("%s has its pods as they were. Claims that an added template has made are kept", c)
}

// hasSpareClaim reports whether the pod mounts the claim of a template that the set does not have.
func (r Replica) hasSpareClaim(set *appsv1.StatefulSet) bool {
	return slices.ContainsFunc(r.Pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == v.Name+"-"+r.Name &&
			!slices.ContainsFunc(set.Spec.Template.Spec.Volumes, func(own corev1.Volume) bool { return equality.Semantic.DeepEqual(own, v) }) &&
			!slices.ContainsFunc(set.Spec.VolumeClaimTemplates, func(t corev1.PersistentVolumeClaim) bool { return t.Name == v.Name })
	})
}

func (c *Change) fitPods(ctx context.Context, env *step.Env) (step.Result, error) {
	set, replicas, err := c.statefulSet(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if set == nil {
		return step.Skip()
	}
	var misfits []*corev1.Pod
	for _, replica := range replicas {
		if replica.Pod != nil && replica.Pod.DeletionTimestamp == nil && !metav1.IsControlledBy(replica.Pod, set) {
			return step.Wait("%s to adopt pod %s", c, replica.Name)
		}
		if replica.Misfit(set) {
			misfits = append(misfits, replica.Pod)
		}
	}
	if set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType && len(misfits) > 0 {
		var names []string
		for _, pod := range misfits {
			names = append(names, pod.Name)
		}
		return step.Done("%s has adopted its pods. Its strategy is OnDelete, so delete these yourself, in this order: %s",
			c, strings.Join(names, ", "))
	}
	if len(misfits) > 0 || env.Noted("replacing/"+c.String()) != "" {
		if result, err := c.replaceNext(ctx, env, replicas, misfits); !result.Done {
			return result, err
		}
	}
	return step.Done("%s has adopted its pods", c)
}

// replaceNext deletes the lowest misfit, once every other pod that was ready is so again.
func (c *Change) replaceNext(ctx context.Context, env *step.Env, replicas []Replica, misfits []*corev1.Pod) (step.Result, error) {
	wasReady := strings.Split(env.Noted("ready/"+c.String()), ",")
	for _, replica := range replicas {
		isNext := len(misfits) > 0 && replica.Pod == misfits[0] && replica.Pod.DeletionTimestamp == nil
		if slices.Contains(wasReady, replica.Name) && !replica.Ready() && !isNext {
			return step.Wait("pod %s to be ready", replica.Name)
		}
	}
	if len(misfits) == 0 {
		return step.Skip()
	}
	return c.replacePod(ctx, env, misfits[0])
}

func (c *Change) replacePod(ctx context.Context, env *step.Env, pod *corev1.Pod) (step.Result, error) {
	if pod.DeletionTimestamp != nil {
		return step.Wait("pod %s to go", pod.Name)
	}
	env.Note("replacing/"+c.String(), pod.Name)
	if err := env.Save(ctx); err != nil {
		return step.Result{}, err
	}
	if err := env.Event(ctx, "pod/"+string(pod.UID), corev1.EventTypeNormal, v1alpha1.ReasonPodReplaced,
		fmt.Sprintf("Deleting pod %s, which %s cannot run as it is", pod.Name, c)); err != nil {
		return step.Result{}, err
	}
	if err := step.Delete(ctx, env.Client, pod); err != nil {
		return step.Result{}, err
	}
	result, err := step.Wait("pod %s to be replaced", pod.Name)
	result.Progressed = true
	return result, err
}
