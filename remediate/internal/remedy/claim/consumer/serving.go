package consumer

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// serving is the only ReplicaSet with ready pods, of a Deployment that is in the middle of a rollout.
type serving struct {
	Name     string `json:"name"`
	Replicas int64  `json:"replicas"`
}

// servingIn returns nil unless the consumer is such a Deployment.
func (s Stopping) servingIn(live *kube.Object, pods []corev1.Pod) (found *serving) {
	if status := kube.As[appsv1.Deployment](live).Status; !s.Is(kube.Deployments) || status.UpdatedReplicas >= status.Replicas {
		return nil
	}
	for _, pod := range pods {
		switch owner := metav1.GetControllerOf(&pod); {
		case owner == nil || !s.made(&pod) || !kube.PodReady(&pod):
		case found == nil:
			found = &serving{owner.Name, 1}
		case found.Name == owner.Name:
			found.Replicas++
		default:
			return nil
		}
	}
	return found
}

// resumeRollout starts the old pods of a Deployment again, after it has been scaled up. Kubernetes would start only the new ones,
// which may never become ready.
func (s Stopping) resumeRollout(ctx context.Context, env *step.Env) (step.Result, error) {
	if s.note.Serving == nil {
		return step.Skip()
	}
	deployment := &appsv1.Deployment{}
	if found, err := kube.Find(ctx, env.Client, s.Namespace, s.Name, deployment); !found || deployment.Status.AvailableReplicas > 0 {
		return step.SkipUnless(err)
	}
	if deployment.Status.ObservedGeneration < deployment.Generation {
		// Its controller would scale the ReplicaSet down again.
		return step.Wait("%s to be scaled up", s)
	}
	ref := kube.ReplicaSets.In(s.Namespace).Named(s.note.Serving.Name)
	set, err := ref.Get(ctx, env.Client)
	if set != nil && metav1.IsControlledBy(set, deployment) && kube.Value(set, "spec.replicas") == int64(0) {
		err = s.set(ctx, env, set, s.note.Serving.Replicas)
	}
	if apierrors.IsForbidden(err) {
		return step.Leave("Started only the new pods of %s, whose rollout had not ended: %v", s, err)
	}
	return step.SkipUnless(err)
}
