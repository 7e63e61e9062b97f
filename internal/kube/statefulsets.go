package kube

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Replica is one ordinal of a StatefulSet.
type Replica struct {
	Name string
	// Pod is nil while the replica has no pod.
	Pod *corev1.Pod
}

// maxByName is the most replicas whose pods are read one by one. A list is one request, but the API server reads the whole namespace for it.
const maxByName = 16

// Replicas returns the replicas that a StatefulSet should have, lowest ordinal first.
func Replicas(ctx context.Context, c client.Reader, set *appsv1.StatefulSet) ([]Replica, error) {
	replicas, selector := make([]Replica, ptr.Deref(set.Spec.Replicas, 1)), labels.SelectorFromSet(set.Spec.Selector.MatchLabels)
	for i := range replicas {
		replicas[i].Name = fmt.Sprintf("%s-%d", set.Name, FirstOrdinal(set)+i)
	}
	if len(replicas) <= maxByName {
		// A plan asks only for the right to list pods, so it must do without the right to get them.
		if err := getReplicas(ctx, c, set.Namespace, selector, replicas); !apierrors.IsForbidden(err) {
			return replicas, err
		}
	}
	var pods corev1.PodList
	if err := c.List(ctx, &pods, client.InNamespace(set.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return nil, err
	}
	listed := map[string]*corev1.Pod{}
	for i := range pods.Items {
		listed[pods.Items[i].Name] = &pods.Items[i]
	}
	for i := range replicas {
		replicas[i].Pod = listed[replicas[i].Name]
	}
	return replicas, nil
}

func getReplicas(ctx context.Context, c client.Reader, namespace string, selector labels.Selector, replicas []Replica) error {
	for i := range replicas {
		pod := &corev1.Pod{}
		if found, err := Find(ctx, c, namespace, replicas[i].Name, pod); err != nil {
			return err
		} else if found && selector.Matches(labels.Set(pod.Labels)) {
			replicas[i].Pod = pod
		}
	}
	return nil
}

// Ready reports whether the replica has a pod that is Ready, and is not being deleted.
func (r Replica) Ready() bool { return r.Pod != nil && PodReady(r.Pod) }

// RevisionOf returns the revision of a StatefulSet's pod.
func RevisionOf(pod *corev1.Pod) string { return pod.Labels[appsv1.StatefulSetRevisionLabel] }

// IsLeftBehind reports whether a set has moved on from the template of a pod that is still there, and would create it from the newer one.
func IsLeftBehind(set *appsv1.StatefulSet, pod *corev1.Pod) bool {
	return set.Status.ObservedGeneration == set.Generation && set.Status.UpdateRevision != "" && RevisionOf(pod) != set.Status.UpdateRevision &&
		pod.DeletionTimestamp == nil && !PodEnded(pod) && wouldBeUpdated(set, pod)
}

// wouldBeUpdated reports whether a set would create a pod from its newest template, if that pod were deleted.
func wouldBeUpdated(set *appsv1.StatefulSet, pod *corev1.Pod) bool {
	position, strategy := int32(Ordinal(pod.Name)-FirstOrdinal(set)), set.Spec.UpdateStrategy
	switch {
	case position >= ptr.Deref(set.Spec.Replicas, 1):
		return false
	case strategy.Type == appsv1.OnDeleteStatefulSetStrategyType:
		return true
	case strategy.RollingUpdate != nil:
		return position >= ptr.Deref(strategy.RollingUpdate.Partition, 0)
	case RevisionOf(pod) == set.Status.CurrentRevision:
		return position >= set.Status.CurrentReplicas-1
	}
	// Without a partition, the set keeps as many of its lowest pods on the old revision as are on it now.
	return position >= set.Status.CurrentReplicas || set.Status.CurrentRevision == set.Status.UpdateRevision
}

// DeletesClaims reports whether a StatefulSet makes itself the owner of its claims.
func DeletesClaims(set *appsv1.StatefulSet) bool {
	policy := set.Spec.PersistentVolumeClaimRetentionPolicy
	return policy != nil && policy.WhenDeleted == appsv1.DeletePersistentVolumeClaimRetentionPolicyType
}

// DeletesClaimsWhenScaled reports whether a StatefulSet deletes the claims of the replicas that it loses by scaling down.
func DeletesClaimsWhenScaled(set *appsv1.StatefulSet) bool {
	policy := set.Spec.PersistentVolumeClaimRetentionPolicy
	return policy != nil && policy.WhenScaled == appsv1.DeletePersistentVolumeClaimRetentionPolicyType
}

// FirstOrdinal returns the ordinal of a StatefulSet's first replica.
func FirstOrdinal(set *appsv1.StatefulSet) int {
	return int(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
}

// TemplateOf returns the claim template from which a StatefulSet would make a claim of that name.
func TemplateOf(set *appsv1.StatefulSet, claim string) (*corev1.PersistentVolumeClaim, bool) {
	for i, template := range set.Spec.VolumeClaimTemplates {
		if ordinal, ok := strings.CutPrefix(claim, template.Name+"-"+set.Name+"-"); ok {
			if number, err := strconv.Atoi(ordinal); err == nil && number >= 0 && strconv.Itoa(number) == ordinal {
				return &set.Spec.VolumeClaimTemplates[i], true
			}
		}
	}
	return nil, false
}

// ClaimName returns the name of the claim that a StatefulSet makes from a template for one replica.
func ClaimName(set *appsv1.StatefulSet, template string, ordinal int) string {
	return fmt.Sprintf("%s-%s-%d", template, set.Name, ordinal)
}

// Ordinal returns the number that ends the name of a StatefulSet's claim.
func Ordinal(claim string) int {
	ordinal, _ := strconv.Atoi(claim[strings.LastIndex(claim, "-")+1:])
	return ordinal
}
