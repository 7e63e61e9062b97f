package volume

import (
	"cmp"
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// Consumer is a workload whose pods mount a claim.
type Consumer struct {
	replace.Ref
	// Orphan is set for a StatefulSet that is stopped by orphan-deleting it and deleting the pods concerned.
	// Left in place, it would create an empty claim under the name, or delete its claims on being scaled down.
	Orphan bool `json:"orphan,omitempty"`
}

// volumeFor returns the name under which a pod mounts a claim, or "".
func volumeFor(pod *corev1.PodSpec, claim string) string {
	for _, volume := range pod.Volumes {
		if volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ClaimName == claim {
			return volume.Name
		}
	}
	return ""
}

func mountsAny(pod *corev1.PodSpec, claims []string) bool {
	return slices.ContainsFunc(claims, func(claim string) bool { return volumeFor(pod, claim) != "" })
}

// podsMounting leaves out our movers.
func podsMounting(ctx context.Context, c client.Reader, namespace string, claims ...string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	if err := c.List(ctx, &pods, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return isMover(&pod) || !mountsAny(&pod.Spec, claims) }), nil
}

func isMover(pod *corev1.Pod) bool { return pod.Labels[v1alpha1.RoleLabel] == v1alpha1.RoleMover }

func finished(pod corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// mayWrite reports whether a pod has, or is about to have, its volumes mounted.
func mayWrite(pod corev1.Pod) bool { return pod.Spec.NodeName != "" && !finished(pod) }

// workload is anything that makes pods.
type workload struct {
	client.Object
	ref replace.Ref
	pod *corev1.PodSpec
}

// inventory is what runs in a namespace.
type inventory struct {
	pods      []corev1.Pod
	workloads []workload
}

func takeInventory(ctx context.Context, c client.Reader, namespace string) (*inventory, error) {
	var (
		pods        corev1.PodList
		deployments appsv1.DeploymentList
		replicaSets appsv1.ReplicaSetList
		sets        appsv1.StatefulSetList
		cronJobs    batchv1.CronJobList
	)
	for _, list := range []client.ObjectList{&pods, &deployments, &replicaSets, &sets, &cronJobs} {
		if err := c.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return nil, err
		}
	}
	all := &inventory{pods: pods.Items}
	add := func(apiVersion, kind string, obj client.Object, template *corev1.PodTemplateSpec) {
		ref := replace.Ref{APIVersion: apiVersion, Kind: kind, Namespace: namespace, Name: obj.GetName()}
		all.workloads = append(all.workloads, workload{obj, ref, &template.Spec})
	}
	for _, item := range deployments.Items {
		add("apps/v1", "Deployment", &item, &item.Spec.Template)
	}
	for _, item := range replicaSets.Items {
		add("apps/v1", "ReplicaSet", &item, &item.Spec.Template)
	}
	for _, item := range sets.Items {
		add("apps/v1", "StatefulSet", &item, &item.Spec.Template)
	}
	for _, item := range cronJobs.Items {
		add("batch/v1", "CronJob", &item, &item.Spec.JobTemplate.Spec.Template)
	}
	return all, nil
}

func (inv *inventory) byUID(uid types.UID) *workload {
	if i := slices.IndexFunc(inv.workloads, func(w workload) bool { return w.GetUID() == uid }); i >= 0 {
		return &inv.workloads[i]
	}
	return nil
}

// top follows an object's controllers as far as we know them. It returns the last one, and the owner beyond it.
func (inv *inventory) top(obj metav1.Object) (last *workload, beyond *metav1.OwnerReference) {
	// Pod, ReplicaSet, Deployment: a longer chain is a loop.
	for range 3 {
		if beyond = metav1.GetControllerOf(obj); beyond == nil || inv.byUID(beyond.UID) == nil {
			break
		}
		last = inv.byUID(beyond.UID)
		obj = last.Object
	}
	return last, beyond
}

// ownsClaim reports whether the workload makes the claim from a template.
func (w *workload) ownsClaim(claim string) bool {
	set, ok := w.Object.(*appsv1.StatefulSet)
	if ok {
		_, ok = TemplateOf(set, claim)
	}
	return ok
}

// usage is who mounts a claim.
type usage struct {
	consumers []Consumer
	// pod is one of the consumers' pods or templates, if there is any.
	pod *corev1.PodSpec
	// jobs is set if a Job's pod mounts the claim.
	jobs bool
	// rolling names a Deployment that still runs pods of an earlier template.
	rolling string
}

// usageOf fails for a consumer that we cannot stop and start again.
func (inv *inventory) usageOf(claim string, owner step.Owner) (usage, error) {
	var use usage
	var users []*workload
	for i, pod := range inv.pods {
		if isMover(&pod) || volumeFor(&pod.Spec, claim) == "" {
			continue
		}
		if use.pod == nil || mayWrite(pod) {
			use.pod = &inv.pods[i].Spec
		}
		last, beyond := inv.top(&pod)
		switch {
		case last != nil:
			users = append(users, last)
		case finished(pod) || beyond != nil && beyond.Kind == "Job":
			use.jobs = true
		case pod.DeletionTimestamp != nil:
		case beyond == nil:
			return use, step.Failf("pod %s mounts it and has no controller, so we could not start it again: "+
				"delete that pod, or run it from a Deployment", pod.Name)
		default:
			return use, step.Failf("pod %s of %s %s mounts it, and we cannot stop and restart a %[2]s: "+
				"stop that workload yourself until the migration is over", pod.Name, beyond.Kind, beyond.Name)
		}
	}
	for i, w := range inv.workloads {
		if last, _ := inv.top(w); last == nil && (volumeFor(w.pod, claim) != "" || w.ownsClaim(claim)) {
			users = append(users, &inv.workloads[i])
			use.pod = cmp.Or(use.pod, w.pod)
		}
	}
	for _, w := range users {
		consumer, err := w.consumer(claim, owner)
		if err != nil {
			return use, err
		}
		if d, ok := w.Object.(*appsv1.Deployment); ok && d.Status.UpdatedReplicas < d.Status.Replicas {
			use.rolling = d.Name
		}
		if !slices.Contains(use.consumers, consumer) {
			use.consumers = append(use.consumers, consumer)
		}
	}
	return use, nil
}

func (w *workload) consumer(claim string, owner step.Owner) (Consumer, error) {
	if operator := metav1.GetControllerOf(w); operator != nil {
		return Consumer{}, step.Failf("%s mounts it, and %s %s would start that again if we stopped it: "+
			"have it remove the workload until the migration is over", w.ref, operator.Kind, operator.Name)
	}
	consumer := Consumer{Ref: w.ref}
	if set, ok := w.Object.(*appsv1.StatefulSet); ok {
		policy := set.Spec.PersistentVolumeClaimRetentionPolicy
		consumer.Orphan = w.ownsClaim(claim) || len(set.Spec.VolumeClaimTemplates) > 0 && policy != nil &&
			policy.WhenScaled == appsv1.DeletePersistentVolumeClaimRetentionPolicyType
	}
	if consumer.Orphan && !owner.Owns(w) {
		return Consumer{}, step.Failf("%s mounts it and is not this release's, and scaling it down would lose claims: "+
			"set its persistentVolumeClaimRetentionPolicy.whenScaled to Retain, or remove it until the migration is over", w.ref)
	}
	return consumer, nil
}
