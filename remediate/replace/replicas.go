package replace

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/remediate/step"
)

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
