// Package consumer finds the workloads that mount a claim, stops them and starts them again.
package consumer

import (
	"cmp"
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Consumer is a workload whose pods mount a claim.
type Consumer struct {
	kube.Ref
	// Orphan is set for a StatefulSet that is stopped by orphan-deleting it, and then deleting the pods concerned.
	// If it stayed, it would create an empty claim of the same name, or delete its claims when it is scaled down.
	Orphan bool `json:"orphan,omitempty"`
	// ByHand is set for an operator's workload or resource, which only the user can stop.
	ByHand bool `json:"byHand,omitempty"`
}

// Suspends reports whether the consumer is a CronJob, which is suspended and whose pods are left to end.
func (c Consumer) Suspends() bool { return c.Is(kube.CronJobs) && !c.ByHand }

// Needs lists the permissions that stopping and starting it takes.
func (c Consumer) Needs() []kube.Need {
	switch {
	case c.ByHand:
		return nil
	case c.Orphan:
		return c.Ref.Needs("get", "watch", "delete", "create", "patch")
	case c.Suspends(), c.Is(kube.DaemonSets):
		return c.Ref.Needs("get", "patch")
	}
	return append(c.Ref.Needs("get"), c.NeedsOn("scale", "patch")...)
}

// made reports whether a pod is this workload's. An orphaned pod has no owner, so the pod's name counts too.
func (c Consumer) made(pod *corev1.Pod) bool {
	maker := c.Name
	if c.Is(kube.Deployments) {
		maker += "-" + pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	}
	owner := metav1.GetControllerOf(pod)
	return !isJobs(pod) && (pod.GenerateName == maker+"-" || owner != nil && owner.Name == maker)
}

func isJobs(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && owner.Kind == kube.Jobs.Kind
}

// MayWrite reports whether a pod has, or is about to have, its volumes mounted.
func MayWrite(pod corev1.Pod) bool { return pod.Spec.NodeName != "" && !kube.PodEnded(&pod) }

// workload is anything that makes pods.
type workload struct {
	client.Object
	ref kube.Ref
	pod *corev1.PodSpec
}

// wantsPods reports whether the workload would replace a pod that has gone.
func (w *workload) wantsPods() bool {
	switch typed := w.Object.(type) {
	case *appsv1.Deployment:
		return ptr.Deref(typed.Spec.Replicas, 1) > 0
	case *appsv1.ReplicaSet:
		return ptr.Deref(typed.Spec.Replicas, 1) > 0
	case *appsv1.StatefulSet:
		return ptr.Deref(typed.Spec.Replicas, 1) > 0
	case *appsv1.DaemonSet:
		return typed.Status.DesiredNumberScheduled > 0
	case *batchv1.CronJob:
		return !ptr.Deref(typed.Spec.Suspend, false)
	}
	return false
}

// wantsPodFor reports whether the workload would run a pod with the claim.
func (w *workload) wantsPodFor(claim string) bool {
	set, ok := w.Object.(*appsv1.StatefulSet)
	return w.wantsPods() && (!ok || hasOrdinalFor(set, claim))
}

// hasOrdinalFor is false for a claim of the set's template that is left over from a higher size.
func hasOrdinalFor(set *appsv1.StatefulSet, claim string) bool {
	_, own := kube.TemplateOf(set, claim)
	first := kube.FirstOrdinal(set)
	return !own || kube.Ordinal(claim) >= first && kube.Ordinal(claim)-first < int(ptr.Deref(set.Spec.Replicas, 1))
}

// Inventory is what runs in a namespace.
type Inventory struct {
	pods      []corev1.Pod
	workloads []workload
}

// TakeInventory lists a namespace's pods and workloads.
func TakeInventory(ctx context.Context, c client.Reader, namespace string) (*Inventory, error) {
	var (
		pods        corev1.PodList
		deployments appsv1.DeploymentList
		replicaSets appsv1.ReplicaSetList
		sets        appsv1.StatefulSetList
		cronJobs    batchv1.CronJobList
		daemonSets  appsv1.DaemonSetList
	)
	for _, list := range []client.ObjectList{&pods, &deployments, &replicaSets, &sets, &cronJobs} {
		if err := c.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return nil, err
		}
	}
	// If the account may not list DaemonSets, the user has to stop them, like any other unknown maker of pods.
	if err := c.List(ctx, &daemonSets, client.InNamespace(namespace)); err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	all := &Inventory{pods: pods.Items}
	add := func(kind kube.Ref, obj client.Object, template *corev1.PodTemplateSpec) {
		all.workloads = append(all.workloads, workload{obj, kind.In(namespace).Named(obj.GetName()), &template.Spec})
	}
	for _, item := range deployments.Items {
		add(kube.Deployments, &item, &item.Spec.Template)
	}
	for _, item := range replicaSets.Items {
		add(kube.ReplicaSets, &item, &item.Spec.Template)
	}
	for _, item := range sets.Items {
		add(kube.StatefulSets, &item, &item.Spec.Template)
	}
	for _, item := range daemonSets.Items {
		add(kube.DaemonSets, &item, &item.Spec.Template)
	}
	for _, item := range cronJobs.Items {
		add(kube.CronJobs, &item, &item.Spec.JobTemplate.Spec.Template)
	}
	return all, nil
}

func (inv *Inventory) byUID(uid types.UID) *workload {
	if i := slices.IndexFunc(inv.workloads, func(w workload) bool { return w.GetUID() == uid }); i >= 0 {
		return &inv.workloads[i]
	}
	return nil
}

// top follows an object's controllers as far as we know them. It returns the last one, and the owner beyond it.
func (inv *Inventory) top(obj metav1.Object) (last *workload, beyond *metav1.OwnerReference) {
	// The longest real chain is Pod, ReplicaSet and Deployment, so a longer one is a loop.
	for range 3 {
		beyond = metav1.GetControllerOf(obj)
		if beyond == nil || inv.byUID(beyond.UID) == nil {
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
		_, ok = kube.TemplateOf(set, claim)
	}
	return ok
}

// Usage describes who mounts a claim.
type Usage struct {
	Consumers []Consumer
	// Pod is one of the consumers' pods or templates, if there is any.
	Pod *corev1.PodSpec
	// Pods are all that may start with the claim: those that mount it now, and the CronJobs' templates.
	Pods []*corev1.PodSpec
	// Node is where the claim is in use, if anywhere.
	Node string
	// Serves is set if a consumer is meant to run a pod with the claim all the time.
	Serves bool
	// Jobs is set if a Job's pod mounts the claim.
	Jobs bool
	// Rolling names a Deployment that still runs pods of an earlier template.
	Rolling string
}

// UsageOf returns who mounts a claim. It fails for a consumer that nobody could safely stop and start again.
func (inv *Inventory) UsageOf(claim string, owner kube.Owner) (Usage, error) {
	use := Usage{Node: attachedTo(pvc.Mounting(inv.pods, []string{claim}))}
	var users []*workload
	// A Job, such as a backup's, may have other rights than the application. So its pod counts only if there is no other.
	var ofJob *corev1.PodSpec
	for i, pod := range inv.pods {
		if pvc.IsMover(&pod) || pvc.VolumeFor(&pod.Spec, claim) == "" {
			continue
		}
		if !isJobs(&pod) && !kube.PodEnded(&pod) {
			use.Pods = append(use.Pods, &inv.pods[i].Spec)
		}
		chosen := &use.Pod
		if isJobs(&pod) {
			chosen = &ofJob
		}
		if *chosen == nil || MayWrite(pod) {
			*chosen = &inv.pods[i].Spec
		}
		last, beyond := inv.top(&pod)
		switch {
		case last != nil:
			users = append(users, last)
		case kube.PodEnded(&pod) || isJobs(&pod):
			use.Jobs = true
		case pod.DeletionTimestamp != nil:
		case beyond == nil:
			return use, step.Failf("pod %s mounts it and has no controller, so we could not start it again: "+
				"delete that pod, or run it from a Deployment", pod.Name)
		default:
			use.Serves = true
			use.add(Consumer{Ref: kube.Ref{APIVersion: beyond.APIVersion, Kind: beyond.Kind}.In(pod.Namespace).Named(beyond.Name), ByHand: true})
		}
	}
	for i, w := range inv.workloads {
		// A DaemonSet that fits no node has been stopped by hand, and a mover with its placement could not run.
		if w.ref.Is(kube.DaemonSets) && !w.wantsPods() {
			continue
		}
		if last, _ := inv.top(w); last == nil && (pvc.VolumeFor(w.pod, claim) != "" || w.ownsClaim(claim)) {
			users = append(users, &inv.workloads[i])
			if w.ref.Is(kube.CronJobs) {
				ofJob, use.Pods = cmp.Or(ofJob, w.pod), append(use.Pods, w.pod)
			} else {
				use.Pod = cmp.Or(use.Pod, w.pod)
			}
		}
	}
	use.Pod = cmp.Or(use.Pod, ofJob)
	for _, w := range users {
		consumer, err := w.consumer(claim, owner)
		if err != nil {
			return use, err
		}
		if d, ok := w.Object.(*appsv1.Deployment); ok && d.Status.UpdatedReplicas < d.Status.Replicas {
			use.Rolling = d.Name
			if reason := inv.brokenRollout(d); reason != "" {
				return use, step.Failf("only the old pods of %s serve, and a stop would end them for good: its new pods have %s. "+
					"Mend those first, or undo the rollout", w.ref, reason)
			}
		}
		use.Serves = use.Serves || !consumer.Suspends() && w.wantsPodFor(claim)
		use.add(consumer)
	}
	return use, nil
}

func (use *Usage) add(consumer Consumer) {
	if !slices.Contains(use.Consumers, consumer) {
		use.Consumers = append(use.Consumers, consumer)
	}
}

func (w *workload) consumer(claim string, owner kube.Owner) (Consumer, error) {
	operator := metav1.GetControllerOf(w)
	if operator != nil && w.ownsClaim(claim) {
		return Consumer{}, step.Failf("%s mounts it and is controlled by %s %s, which could make it create an empty claim of the same name: "+
			"have that operator remove the workload until the migration is over", w.ref, operator.Kind, operator.Name)
	}
	consumer := Consumer{Ref: w.ref, ByHand: operator != nil}
	if set, ok := w.Object.(*appsv1.StatefulSet); ok {
		consumer.Orphan = w.ownsClaim(claim) || len(set.Spec.VolumeClaimTemplates) > 0 && kube.DeletesClaimsWhenScaled(set)
	}
	if consumer.Orphan && (consumer.ByHand || !owner.Owns(w)) {
		return Consumer{}, step.Failf("%s mounts it and is not this release's, and scaling it down would lose claims: "+
			"set its persistentVolumeClaimRetentionPolicy.whenScaled to Retain, or remove it until the migration is over", w.ref)
	}
	return consumer, nil
}
