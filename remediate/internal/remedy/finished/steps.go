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

// target is all that a plan keeps of an object that Helm will create.
type target struct {
	kube.Ref
	UID types.UID `json:"uid"`
}

func add(d *remedy.Draft, r remedy.Remedy, b *remedy.Blocker) {
	remedy.Add(d, r, target{b.Ref, b.UID})
	d.Need(b.Needs("get", "watch", "delete"))
	if runs(b.Ref) {
		d.Need(kube.Pods.In(b.Namespace).NeedsOn("log", "get"))
	}
}

func runs(ref kube.Ref) bool { return ref.Is(kube.Jobs) || ref.Is(kube.Pods) }

func hasCondition(job *batchv1.Job, kinds ...batchv1.JobConditionType) bool {
	return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return slices.Contains(kinds, c.Type) && c.Status == corev1.ConditionTrue
	})
}

// podsOf returns an object's pods, newest first, and whether it has ended for good. Other workloads never have.
func podsOf(ctx context.Context, c client.Reader, live *kube.Object) (pods []corev1.Pod, ended bool, _ error) {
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
	return pods, hasCondition(kube.As[batchv1.Job](live), batchv1.JobComplete, batchv1.JobFailed) &&
		!slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return !kube.PodEnded(&pod) }), err
}

func (t target) steps(action string, isOurs func(*step.Env, *kube.Object) bool) []step.Step {
	// Creating it again would run it, so there is no way back.
	return []step.Step{{
		ID: action + "/" + t.ID(), Title: "Delete " + t.String(), Report: step.Report{Reason: v1alpha1.ReasonDeleted},
		Stage: step.Delete, Unit: t.ID(), Effect: step.Commit, Watch: []kube.Ref{t.Ref},
		Do: func(ctx context.Context, env *step.Env) (step.Result, error) { return t.delete(ctx, env, isOurs) },
	}}
}

func (t target) delete(ctx context.Context, env *step.Env, isOurs func(*step.Env, *kube.Object) bool) (step.Result, error) {
	live, err := t.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, step.Unsure(err)
	}
	if live != nil && live.GetUID() == t.UID && live.GetDeletionTimestamp() == nil {
		pods, ended, err := podsOf(ctx, env.Client, live)
		switch {
		case err != nil:
			return step.Result{}, err
		case !isOurs(env, live):
			return step.Result{}, step.Failf("%s is not this release's", t)
		case !ended:
			return step.Result{}, step.Failf("%s is running", t)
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
	switch snapshot, err := env.Snapshot(ctx, t.String()); {
	case err != nil:
		return step.Result{}, step.Unsure(err)
	case len(snapshot) == 0:
		return step.Done("Somebody else has deleted or replaced %s, so it is no longer in the way", t)
	case len(snapshot) > 1:
		return step.Done("Deleted %s, and kept the end of its log in the snapshot. Helm will create it, and it will run again", t)
	}
	return step.Done("Deleted %s. Helm will create it again", t)
}
