package replace

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

func claimTemplateNames(statefulSet *object) sets.Set[string] {
	names := sets.New[string]()
	for _, template := range items(Value(statefulSet, "spec.volumeClaimTemplates")) {
		names.Insert(text(&object{Object: template}, "metadata.name"))
	}
	return names
}

// graftClaimMounts takes from the target the volumes and mounts of each claim template that comes or goes.
func graftClaimMounts(graft, live, target *object) {
	names := claimTemplateNames(graft).SymmetricDifference(claimTemplateNames(live))
	if names.Len() == 0 {
		return
	}
	pod, _ := Value(graft, "spec.template.spec").(map[string]any)
	wanted, _ := Value(target.DeepCopy(), "spec.template.spec").(map[string]any)
	swapNamed(pod, wanted, "volumes", names)
	for _, list := range []string{"initContainers", "containers"} {
		for _, container := range items(pod[list]) {
			var twin map[string]any
			for _, candidate := range items(wanted[list]) {
				if candidate["name"] == container["name"] {
					twin = candidate
				}
			}
			swapNamed(container, twin, "volumeMounts", names)
			swapNamed(container, twin, "volumeDevices", names)
		}
	}
}

// swapNamed replaces the entries of a list that have one of the names, and those whose mount path they take.
func swapNamed(into, from map[string]any, list string, names sets.Set[string]) {
	named := func(entry map[string]any) bool { return names.Has(fmt.Sprint(entry["name"])) }
	added := slices.DeleteFunc(items(from[list]), func(entry map[string]any) bool { return !named(entry) })
	kept := slices.DeleteFunc(items(into[list]), func(entry map[string]any) bool {
		return named(entry) || entry["mountPath"] != nil &&
			slices.ContainsFunc(added, func(other map[string]any) bool { return other["mountPath"] == entry["mountPath"] })
	})
	var result []any
	for _, entry := range append(kept, added...) {
		result = append(result, entry)
	}
	delete(into, list)
	if result != nil {
		into[list] = result
	}
}

// Replica is one place in a StatefulSet.
type Replica struct {
	Name string
	// Pod is nil while there is none.
	Pod *corev1.Pod
}

// Replicas returns the places that a StatefulSet should fill, lowest ordinal first.
func Replicas(ctx context.Context, c client.Reader, set *appsv1.StatefulSet) ([]Replica, error) {
	var pods corev1.PodList
	if err := c.List(ctx, &pods, client.InNamespace(set.Namespace), client.MatchingLabels(set.Spec.Selector.MatchLabels)); err != nil {
		return nil, err
	}
	start := ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start
	replicas := make([]Replica, ptr.Deref(set.Spec.Replicas, 1))
	for i := range replicas {
		name := fmt.Sprintf("%s-%d", set.Name, int(start)+i)
		replicas[i].Name = name
		if j := slices.IndexFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Name == name }); j >= 0 {
			replicas[i].Pod = &pods.Items[j]
		}
	}
	return replicas, nil
}

// Ready reports whether the replica's pod is serving, and is not on its way out.
func (r Replica) Ready() bool { return r.Pod != nil && PodReady(r.Pod) }

// PodReady reports whether a pod is serving, and is not on its way out.
func PodReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Misfit reports whether a StatefulSet cannot run with the pod as it is. A pod without a claim's volume wedges
// the set; one under another Service's name would never be rolled.
func (r Replica) Misfit(set *appsv1.StatefulSet) bool {
	if r.Pod == nil {
		return false
	}
	for _, template := range set.Spec.VolumeClaimTemplates {
		if !slices.ContainsFunc(r.Pod.Spec.Volumes, func(v corev1.Volume) bool {
			return v.Name == template.Name && v.PersistentVolumeClaim != nil &&
				v.PersistentVolumeClaim.ClaimName == template.Name+"-"+r.Name
		}) {
			return true
		}
	}
	return r.Pod.Spec.Subdomain != set.Spec.ServiceName
}

// PodWatch selects the pods of a namespace.
func PodWatch(namespace string) step.Watch {
	return step.Watch{Resource: corev1.SchemeGroupVersion.WithResource("pods"), Namespace: namespace}
}

// RecreateStatefulSet returns the steps that recreate a StatefulSet and see it run with its pods.
func (c *Change) RecreateStatefulSet() []step.Step {
	watch := []step.Watch{PodWatch(c.Namespace)}
	return []step.Step{
		// Going back, pods that were replaced must fit the old set, which exists only once the next step is undone.
		{Name: "Note the ready pods of " + c.String(), Do: c.noteReady, Undo: c.fitPods, Watch: watch},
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
	pod := misfits[0]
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
