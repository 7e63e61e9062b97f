package leftover

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

const (
	podSpec = "spec.template.spec"

	stalledRolloutAdvice = "Dropping the leftover field would roll its pods with only a part of the chart's change, " +
		"and this StatefulSet never replaces a pod that is not Ready, not even for Helm's retry. " +
		"Make this change in an upgrade of its own, or scale it to 0 until the repair is over, " +
		"or give it the chart's whole pod template with kubectl edit."
)

// mayStallRollout reports whether the patch would give a StatefulSet's pod a mix of the old and the new template.
// Nothing would replace such a pod if it did not become Ready. Wanted is the chart's object, with its defaults.
func mayStallRollout(b *remedy.Blocker, deployed, wanted *kube.Object) bool {
	if !b.Is(kube.StatefulSets) || kube.Same(b.Live, b.Target, podSpec) || !rolls(kube.As[appsv1.StatefulSet](b.Live)) ||
		!inOrder(kube.As[appsv1.StatefulSet](wanted)) {
		return false
	}
	// A change to resources alone is safe, since the old program runs just as well with the chart's resources.
	if !slices.ContainsFunc(b.Shown, func(c v1alpha1.Change) bool { return !strings.Contains(c.Field, "].resources.") }) {
		return false
	}
	var specs [3][]byte
	for i, obj := range []*kube.Object{deployed, wanted, b.Target} {
		specs[i] = []byte(kube.JSON(kube.Value(obj, podSpec)))
	}
	meta, _ := strategicpatch.NewPatchMetaFromStruct(corev1.PodSpec{})
	retry, err := strategicpatch.CreateThreeWayMergePatch(specs[0], specs[1], specs[2], meta, true)
	if err != nil {
		return true
	}
	var final corev1.PodSpec
	merged, err := strategicpatch.StrategicMergePatchUsingLookupPatchMeta(specs[2], retry, meta)
	return err != nil || json.Unmarshal(merged, &final) != nil ||
		!equality.Semantic.DeepEqual(final, kube.As[appsv1.StatefulSet](b.Target).Spec.Template.Spec)
}

// rolls reports whether a new template replaces any of a StatefulSet's pods.
func rolls(set *appsv1.StatefulSet) bool {
	strategy := set.Spec.UpdateStrategy
	partition := ptr.Deref(strategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{}).Partition
	return strategy.Type != appsv1.OnDeleteStatefulSetStrategyType && ptr.Deref(set.Spec.Replicas, 1) > ptr.Deref(partition, 0)
}

// inOrder reports whether a StatefulSet stops its rollout while one of its pods is not Ready.
func inOrder(set *appsv1.StatefulSet) bool {
	return set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement
}

// stranded names the pods that a StatefulSet has made from our patch, and will not replace as long as they are not Ready.
func stranded(ctx context.Context, env *step.Env, original *kube.Object) (names []string, _ error) {
	set := kube.As[appsv1.StatefulSet](original)
	if !kube.RefTo(original).Is(kube.StatefulSets) || !inOrder(set) {
		return nil, nil
	}
	replicas, err := kube.Replicas(ctx, env.Client, set)
	for _, r := range replicas {
		if r.Pod != nil && r.Pod.DeletionTimestamp == nil && !r.Ready() &&
			!slices.Contains([]string{set.Status.CurrentRevision, set.Status.UpdateRevision}, r.Pod.Labels[appsv1.StatefulSetRevisionLabel]) {
			names = append(names, r.Name)
		}
	}
	// The plan has not asked for the right to list pods, so a refusal is no error.
	if kube.IsAnswer(err) {
		err = nil
	}
	return names, err
}
