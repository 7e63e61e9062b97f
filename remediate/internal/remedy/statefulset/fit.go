package statefulset

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

func onDelete(set *appsv1.StatefulSet) bool {
	return set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType
}

// lacksClaim reports whether a pod does not mount the claim of one of the StatefulSet's templates.
// The StatefulSet's controller then tries for ever to add the volume, and gets no further than that pod.
func lacksClaim(r kube.Replica, set *appsv1.StatefulSet) bool {
	return r.Pod != nil && slices.ContainsFunc(set.Spec.VolumeClaimTemplates, func(template corev1.PersistentVolumeClaim) bool {
		return !slices.ContainsFunc(r.Pod.Spec.Volumes, func(v corev1.Volume) bool {
			return v.Name == template.Name && v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == template.Name+"-"+r.Name
		})
	})
}

// needsReplacing reports whether a StatefulSet cannot run with a pod as it is.
// That includes a pod with the old serviceName, which no rollout would replace.
func needsReplacing(r kube.Replica, set *appsv1.StatefulSet) bool {
	return lacksClaim(r, set) || r.Pod != nil && r.Pod.Spec.Subdomain != set.Spec.ServiceName
}

// hasExtraClaim reports whether the pod mounts the claim of a template that the set does not have.
func hasExtraClaim(r kube.Replica, set *appsv1.StatefulSet) bool {
	return slices.ContainsFunc(r.Pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == v.Name+"-"+r.Name &&
			!slices.ContainsFunc(set.Spec.Template.Spec.Volumes, func(own corev1.Volume) bool { return equality.Semantic.DeepEqual(own, v) }) &&
			!slices.ContainsFunc(set.Spec.VolumeClaimTemplates, func(t corev1.PersistentVolumeClaim) bool { return t.Name == v.Name })
	})
}

func namesOf(replicas []kube.Replica, set *appsv1.StatefulSet, pick func(kube.Replica, *appsv1.StatefulSet) bool) string {
	var names []string
	for _, replica := range replicas {
		if pick(replica, set) {
			names = append(names, replica.Name)
		}
	}
	return strings.Join(names, ", ")
}

// checkReplacesPods fails if the repair would leave a StatefulSet unable to replace a lost pod.
// Under OnDelete, we may not delete its pods to prevent that.
func checkReplacesPods(set *appsv1.StatefulSet, replicas []kube.Replica) error {
	names := namesOf(replicas, set, lacksClaim)
	if names == "" || !onDelete(set) {
		return nil
	}
	return step.Failf("its strategy is OnDelete, so we delete none of its pods, and while one lacks the new claim (%s) "+
		"the set would not replace a lost pod: set its updateStrategy to RollingUpdate first, and we replace them one by one, "+
		"or scale it to 0 until the repair is over", kube.Shorten(names, 200))
}
