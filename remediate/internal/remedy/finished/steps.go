package finished

import (
	"context"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Target is all that a plan keeps of an object that Helm will create again.
type Target struct {
	kube.Ref
	UID types.UID `json:"uid"`
}

// Check returns an error if a live object must not be deleted. Otherwise it returns the pods whose logs are to be kept.
type Check func(context.Context, *step.Env, *kube.Object) ([]corev1.Pod, error)

func add(d *remedy.Draft, b *remedy.Blocker) {
	remedy.Add(d, b, Target{b.Ref, b.UID})
	d.Need(b.Needs("get", "watch", "delete"))
	if runs(b.Ref) {
		d.Need(kube.Pods.In(b.Namespace).NeedsOn("log", "get"))
	}
}

func runs(ref kube.Ref) bool { return ref.Is(kube.Jobs) || ref.Is(kube.Pods) }

// PodsOf returns the pods of a Job or a Pod, newest first, and reports whether the object has ended for good. Other workloads never end.
func PodsOf(ctx context.Context, c client.Reader, live *kube.Object) (pods []corev1.Pod, ended bool, _ error) {
	switch ref := kube.RefTo(live); {
	case ref.Is(kube.Pods):
		pod := kube.As[corev1.Pod](live)
		return []corev1.Pod{*pod}, kube.PodEnded(pod), nil
	case !ref.Is(kube.Jobs):
		return nil, kube.Value(live, "spec.template") == nil && kube.Value(live, "spec.jobTemplate") == nil, nil
	}
	var list corev1.PodList
	err := c.List(ctx, &list, client.InNamespace(live.GetNamespace()), client.MatchingLabels(kube.As[batchv1.Job](live).Spec.Selector.MatchLabels))
	pods = slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !metav1.IsControlledBy(&pod, live) })
	slices.SortStableFunc(pods, func(a, b corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	return pods, kube.JobHas(kube.As[batchv1.Job](live), batchv1.JobComplete, batchv1.JobFailed) &&
		!slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return !kube.PodEnded(&pod) }), err
}

// steps returns the step that deletes a pod or a hook, provided that it is ours and has ended.
func (t Target) steps(action string, isOurs func(*step.Env, *kube.Object) bool) []step.Step {
	return []step.Step{t.DeleteStep(action, v1alpha1.ReasonDeleted, func(ctx context.Context, env *step.Env, live *kube.Object) ([]corev1.Pod, error) {
		pods, ended, err := PodsOf(ctx, env.Client, live)
		switch {
		case err != nil:
			return nil, err
		case !isOurs(env, live):
			return nil, step.Failf("%s is not this release's", t)
		case !ended:
			return nil, step.Failf("%s is running", t)
		}
		return pods, nil
	})}
}

// DeleteStep returns the step that stores the object with its logs, and deletes it.
// Creating the object again would run it, so the step has no undo.
func (t Target) DeleteStep(action, reason string, check Check) step.Step {
	return step.Step{
		ID: action + "/" + t.ID(), Title: "Delete " + t.String(), Report: step.Report{Reason: reason},
		Stage: step.Delete, Unit: t.ID(), Effect: step.Commit, Watch: []kube.Ref{t.Ref},
		Do: func(ctx context.Context, env *step.Env) (step.Result, error) { return t.delete(ctx, env, check) },
	}
}

func (t Target) delete(ctx context.Context, env *step.Env, check Check) (step.Result, error) {
	live, err := t.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, step.Unsure(err)
	}
	if live != nil && live.GetUID() == t.UID && live.GetDeletionTimestamp() == nil {
		pods, err := check(ctx, env, live)
		if err != nil {
			return step.Result{}, err
		}
		if err := (replace.Handling{Cascade: true}).Remove(ctx, env, t.String(), withLogs(ctx, env, live, pods)...); err != nil {
			return step.Result{}, err
		}
		if live, err = t.Get(ctx, env.Client); err != nil {
			return step.Result{}, step.Unsure(err)
		}
	}
	if live != nil && live.GetUID() == t.UID {
		return replace.WaitGone(live)
	}
	// We store an object before we delete it, so the snapshot tells who has deleted it.
	switch snapshot, err := env.Snapshot(ctx, t.String()); {
	case err != nil:
		return step.Result{}, step.Unsure(err)
	case len(snapshot) == 0:
		return step.Done("Somebody else has deleted or replaced %s, so it is no longer in the way", t)
	case len(snapshot) > 1:
		return step.Done("Deleted %s, and kept the end of its log in the snapshot. Helm will create it, and it will run again", t)
	case t.Is(kube.Jobs):
		return step.Done("Deleted %s. Helm will create it, and it will run again", t)
	}
	return step.Done("Deleted %s. Helm will create it again", t)
}
