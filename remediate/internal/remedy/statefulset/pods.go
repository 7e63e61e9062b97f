package statefulset

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// pods makes sure that a StatefulSet can run with the pods that it adopts.
type pods struct {
	kube.Ref
	note *podsNote
	// claimsMove is set if the steps that move the claims replace pods too.
	claimsMove bool
}

type podsNote struct {
	// Ready are the pods that must be ready again before the next pod is replaced. A pod that was down already cannot be expected back.
	Ready []string `json:"ready,omitempty"`
	// Replacing is the pod that was last deleted.
	Replacing string `json:"replacing,omitempty"`
}

// read returns the StatefulSet and its replicas. It returns nil if the StatefulSet is missing, or is not the release's.
func (p pods) read(ctx context.Context, env *step.Env) (*appsv1.StatefulSet, []kube.Replica, error) {
	set := &appsv1.StatefulSet{}
	if found, err := kube.Find(ctx, env.Client, p.Namespace, p.Name, set); !found || !env.Owner.Owns(set) {
		return nil, nil, err
	}
	replicas, err := kube.Replicas(ctx, env.Client, set)
	return set, replicas, err
}

func (p pods) noteReady(ctx context.Context, env *step.Env) (step.Result, error) {
	_, replicas, err := p.read(ctx, env)
	p.note.Ready = nil
	for _, replica := range replicas {
		if replica.Ready() {
			p.note.Ready = append(p.note.Ready, replica.Name)
		}
	}
	return step.SkipUnless(err)
}

func (p pods) fit(ctx context.Context, env *step.Env) (step.Result, error) {
	set, replicas, err := p.read(ctx, env)
	if set == nil || err != nil {
		return step.SkipUnless(err)
	}
	var outdated []*corev1.Pod
	for _, replica := range replicas {
		if awaitsAdoption(replica, set) {
			return step.Wait("%s to adopt pod %s", p, replica.Name)
		}
		if needsReplacing(replica, set) {
			outdated = append(outdated, replica.Pod)
		}
	}
	if err := checkReplacesPods(set, replicas); err != nil {
		return step.Result{}, err
	}
	if onDelete(set) && len(outdated) > 0 {
		return step.Done("%s has adopted its pods. Its strategy is OnDelete, so delete these yourself, in this order: %s",
			p, namesOf(replicas, set, needsReplacing))
	}
	if len(outdated) > 0 || p.note.Replacing != "" {
		if result, err := p.replaceNext(ctx, env, replicas, outdated); !result.Done {
			return result, err
		}
	}
	return step.Done("%s has adopted its pods", p)
}

func awaitsAdoption(replica kube.Replica, set *appsv1.StatefulSet) bool {
	return replica.Pod != nil && replica.Pod.DeletionTimestamp == nil && !metav1.IsControlledBy(replica.Pod, set)
}

// replaceAgain is the undo of fit. It deletes the pods that were made for the repaired StatefulSet, if the restored one cannot run them.
// A pod that never became ready goes at once, since no rollout would replace it. The others go one by one.
func (p pods) replaceAgain(ctx context.Context, env *step.Env) (step.Result, error) {
	set, replicas, err := p.read(ctx, env)
	if set == nil || err != nil || p.note.Replacing == "" && !p.claimsMove {
		return step.SkipUnless(err)
	}
	if names := namesOf(replicas, set, needsReplacing); onDelete(set) && names != "" {
		return step.Leave("Left these pods for you to delete, since the strategy of %s is now OnDelete: %s", p, names)
	}
	var ready, unready []*corev1.Pod
	for _, replica := range replicas {
		switch {
		case replica.Pod == nil || !needsReplacing(replica, set) && !hasExtraClaim(replica, set):
		case awaitsAdoption(replica, set):
			return step.Wait("%s to adopt pod %s", p, replica.Name)
		case replica.Ready():
			ready = append(ready, replica.Pod)
		default:
			unready = append(unready, replica.Pod)
		}
	}
	switch {
	case len(unready) > 0:
		return p.replace(ctx, env, unready[0])
	case len(ready) > 0:
		return p.replaceNext(ctx, env, replicas, ready)
	}
	return step.Done("%s has only pods that fit it. Claims that an added template has made are kept", p)
}

// replaceNext deletes the outdated pod with the lowest ordinal, once every other pod that was ready is ready again.
func (p pods) replaceNext(ctx context.Context, env *step.Env, replicas []kube.Replica, outdated []*corev1.Pod) (step.Result, error) {
	for _, replica := range replicas {
		isNext := len(outdated) > 0 && replica.Pod == outdated[0] && replica.Pod.DeletionTimestamp == nil
		if slices.Contains(p.note.Ready, replica.Name) && !replica.Ready() && !isNext {
			return step.WaitForPod(replica.Pod, "pod %s to be ready", replica.Name)
		}
	}
	if len(outdated) == 0 {
		return step.Skip()
	}
	return p.replace(ctx, env, outdated[0])
}

func (p pods) replace(ctx context.Context, env *step.Env, pod *corev1.Pod) (step.Result, error) {
	if pod.DeletionTimestamp != nil {
		return step.WaitForPod(pod, "pod %s to go", pod.Name)
	}
	p.note.Replacing = pod.Name
	if err := env.Save(ctx); err != nil {
		return step.Result{}, err
	}
	env.Emit(ctx, event.Normal(v1alpha1.ReasonPodReplaced,
		"Deleting pod %s, which %s cannot run as it is", pod.Name, p).For("pod/"+string(pod.UID)))
	if err := kube.Delete(ctx, env.Client, pod); err != nil {
		return step.Result{}, err
	}
	result := step.Waiting("pod %s to be replaced", pod.Name)
	result.Progressed = true
	return result, nil
}
