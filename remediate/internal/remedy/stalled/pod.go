package stalled

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Pod deletes a pod that is not Ready, and whose revision its StatefulSet has left behind.
var Pod = &remedy.Remedy{Name: v1alpha1.DeleteStuckPod, Locate: locatePod, Explain: explaining(podImpact), Plan: planPod, Steps: podSteps}

const podImpact = "It is deleted, with its logs and its emptyDir and ephemeral volumes. " +
	"The set creates it from its current template, with the same claims, and goes on with its rollout."

// stuckPod is all that a plan keeps of a pod.
type stuckPod struct {
	kube.Ref
	UID types.UID `json:"uid"`
	// Revision is the set's template that was judged to mend the pod.
	Revision string `json:"revision"`
}

// locatePod returns nil if the pod is gone, or is not to be deleted.
func locatePod(ctx context.Context, d *remedy.Draft, key client.ObjectKey) (*remedy.Blocker, error) {
	live, err := kube.Pods.In(key.Namespace).Named(key.Name).Get(ctx, d.Client)
	if live == nil {
		return nil, err
	}
	pod := kube.As[corev1.Pod](live)
	set, err := setOf(ctx, d.Client, pod)
	if err != nil {
		return nil, err
	}
	if why, err := whyNotDelete(ctx, d.Client, d.Owner, set, pod); why != "" || err != nil {
		return nil, err
	}
	b := d.Table.NewBlocker(live)
	b.Row, b.MadeBy, b.UpdateRevision = nil, set.Name, set.Status.UpdateRevision
	b.Costs = []string{string(b.UID), b.UpdateRevision}
	b.Cause = fmt.Sprintf("It is not Ready, and belongs to revision %s, which StatefulSet %s has left behind. The set waits for it.", kube.RevisionOf(pod), b.MadeBy)
	return b, nil
}

// setOf returns an empty set if the pod has none.
func setOf(ctx context.Context, c client.Reader, pod *corev1.Pod) (set *appsv1.StatefulSet, err error) {
	set = &appsv1.StatefulSet{}
	if ref := metav1.GetControllerOf(pod); ref != nil {
		_, err = kube.Find(ctx, c, pod.Namespace, ref.Name, set)
	}
	return set, err
}

// whyNotDelete says what speaks against deleting a pod now, or returns "".
func whyNotDelete(ctx context.Context, c client.Reader, owner kube.Owner, set *appsv1.StatefulSet, pod *corev1.Pod) (string, error) {
	switch {
	case !owner.Owns(set) || !metav1.IsControlledBy(pod, set):
		return "it does not belong to a StatefulSet of this release", nil
	case kube.PodReady(pod):
		return "it is Ready", nil
	case set.DeletionTimestamp != nil || !kube.IsLeftBehind(set, pod):
		return "its StatefulSet would not create it from a newer template", nil
	case set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType:
		return "the strategy OnDelete leaves that to you", nil
	}
	replicas, err := kube.Replicas(ctx, c, set)
	if i := slices.IndexFunc(replicas, func(other kube.Replica) bool {
		return other.Pod != nil && !other.Ready() && (other.Pod.DeletionTimestamp != nil || kube.RevisionOf(other.Pod) == set.Status.UpdateRevision)
	}); i >= 0 {
		return "pod " + replicas[i].Name + " is being replaced, or is new and not Ready", nil
	}
	return "", err
}

// checkClaims fails if the pod keeps a claim that is being deleted. Helm deletes what a chart drops before it waits.
func checkClaims(ctx context.Context, c client.Reader, pod *corev1.Pod) error {
	for name := range pvc.Of(&pod.Spec) {
		claim := &corev1.PersistentVolumeClaim{}
		if _, err := kube.Find(ctx, c, pod.Namespace, name, claim); err != nil {
			return err
		}
		if claim.DeletionTimestamp != nil {
			return step.Failf("claim %s is being deleted, and would go with the pod. Save its data, and then delete the pod yourself", claim.Name)
		}
	}
	return nil
}

func planPod(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	if err := checkClaims(ctx, d.Client, kube.As[corev1.Pod](b.Live)); err != nil {
		return "", err
	}
	remedy.Add(d, b, stuckPod{b.Ref, b.UID, b.UpdateRevision})
	d.Need(b.Needs("get", "watch", "delete"))
	return podImpact, nil
}

// podSteps gives the wait a unit of its own, so that a new pod which does not start fails the plan and spares the other pods.
func podSteps(work json.RawMessage, _ remedy.Setup) ([]step.Step, error) {
	return remedy.EachItem(work, func(p stuckPod) []step.Step {
		if !p.Is(kube.Pods) {
			return nil
		}
		return []step.Step{{
			ID: "delete-stuck-pod/" + p.ID(), Title: "Delete " + p.String(), Report: step.Report{Reason: v1alpha1.ReasonPodReplaced},
			Stage: step.Delete, Unit: p.ID(), Effect: step.Commit, Dispensable: true, Do: p.delete,
		}, {
			ID: "await-new-pod/" + p.ID(), Title: "Wait for the new " + p.String() + " to be Ready", Report: step.Report{Visibility: step.Listed},
			Stage: step.Delete, Unit: "new/" + p.ID(), Dispensable: true, Watch: []kube.Ref{p.Ref}, Do: p.awaitReady,
		}}
	})
}

func (p stuckPod) delete(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := p.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, step.Unsure(err)
	}
	if live != nil && live.GetUID() == p.UID && live.GetDeletionTimestamp() == nil {
		pod := kube.As[corev1.Pod](live)
		set, err := setOf(ctx, env.Client, pod)
		if err != nil {
			return step.Result{}, err
		}
		why, err := whyNotDelete(ctx, env.Client, env.Owner, set, pod)
		switch {
		case err != nil:
			return step.Result{}, err
		case kube.PodReady(pod):
			return step.Done("Did not delete %s, because it has become Ready", p)
		case why != "":
			return step.Result{}, step.Failf("%s is not deleted, because %s", p, why)
		case set.Status.UpdateRevision != p.Revision:
			return step.Result{}, step.Failf("%s is not deleted, because its StatefulSet's template has changed since the plan was made", p)
		}
		if err := checkClaims(ctx, env.Client, pod); err != nil {
			return step.Result{}, err
		}
		// The delete names the version that was judged, so it fails if the pod has become Ready since.
		if err := (replace.Handling{Cascade: true}).Remove(ctx, env, p.String(), live); err != nil {
			return step.Result{}, err
		}
	}
	// We store a pod before we delete it, so the snapshot tells who has deleted it.
	switch snapshot, err := env.Snapshot(ctx, p.String()); {
	case err != nil:
		return step.Result{}, step.Unsure(err)
	case len(snapshot) == 0:
		return step.Done("Somebody else has deleted %s, so it is no longer in the way", p)
	}
	return step.Done("Deleted %s, which was not Ready. Its StatefulSet creates it from the current template", p)
}

func (p stuckPod) awaitReady(ctx context.Context, env *step.Env) (step.Result, error) {
	pod := &corev1.Pod{}
	if _, err := kube.Find(ctx, env.Client, p.Namespace, p.Name, pod); err != nil || kube.PodReady(pod) {
		return step.SkipUnless(err)
	}
	return step.WaitForPod(pod, "pod %s to be Ready", p.Name)
}
