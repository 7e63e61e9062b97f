package workload

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// dependents are the ReplicaSets or ControllerRevisions that an orphan-deleted workload leaves behind.
// They are relabelled along with its pods, so that the new workload finds them current and restarts nothing.
type dependents struct {
	// members is the kind of the objects in which the workload keeps its pod templates.
	members kube.Ref
	// keys are the labels that the new selector looks at.
	keys []string
}

// dependentsOf returns nil unless the change gives the workload a new selector.
func dependentsOf(change *replace.Change) replace.Dependents {
	if !slices.Contains(change.Fields, selectorPath) {
		return nil
	}
	members := kube.Ref{APIVersion: "apps/v1", Kind: "ControllerRevision"}
	if change.Is(kube.Deployments) {
		members = kube.ReplicaSets
	}
	return dependents{members.In(change.Namespace), selectorKeys(change.Target)}
}

func (f dependents) Members() kube.Ref { return f.members }

func (f dependents) List(ctx context.Context, env *step.Env, owner, next *kube.Object) ([]*kube.Object, error) {
	all, err := f.members.List(ctx, env.Client, client.MatchingLabels(selectorOf(owner).MatchLabels))
	all = slices.DeleteFunc(all, func(member *kube.Object) bool { return !metav1.IsControlledBy(member, owner) })
	for _, member := range all {
		if want := f.relabelled(member, next); !patchable(member, want) {
			if err := f.handling().Prove(ctx, env.Client, want, member); err != nil {
				return nil, fmt.Errorf("%s has to be recreated too, and %w", kube.RefTo(member), err)
			}
		}
	}
	return all, err
}

func (f dependents) handling() replace.Handling {
	return replace.Handling{Cascade: !f.members.Is(kube.ReplicaSets)}
}

func (f dependents) Fit(ctx context.Context, env *step.Env, next *kube.Object, members []*kube.Object) (step.Result, error) {
	prefixes := []string{next.GetName() + "-"}
	var kept []types.UID
	var missing []*kube.Object
	for _, old := range members {
		if kube.RefTo(old) != f.members.Named(old.GetName()) {
			return step.Result{}, step.Failf("the snapshot of %s holds %s", kube.RefTo(next), kube.RefTo(old))
		}
		want := f.relabelled(old, next)
		live, err := f.converge(ctx, env, want)
		switch {
		case err != nil:
			return step.Result{}, err
		case live == nil:
			missing = append(missing, want)
		case live.GetDeletionTimestamp() != nil:
			return replace.WaitGone(live)
		default:
			kept = append(kept, live.GetUID())
		}
		prefixes = append(prefixes, old.GetName()+"-")
	}
	if err := f.relabelPods(ctx, env, templateLabels(next), prefixes, kept); err != nil {
		return step.Result{}, err
	}
	for _, want := range missing {
		if _, err := f.handling().Create(ctx, env, want); err != nil {
			return step.Result{}, err
		}
	}
	return step.Skip()
}

func (f dependents) relabelled(old, owner *kube.Object) *kube.Object {
	want, from := old.DeepCopy(), templateLabels(owner)
	want.SetOwnerReferences(nil)
	relabel(want, "metadata.labels", f.keys, from)
	if !f.members.Is(kube.ReplicaSets) {
		relabel(want, "data.spec.template.metadata.labels", f.keys, from)
		return want
	}
	relabel(want, "spec.template.metadata.labels", f.keys, from)
	if !selects(want, templateLabels(want)) {
		kube.Take(want, owner, selectorPath)
		relabel(want, "spec.selector.matchLabels", []string{appsv1.DefaultDeploymentUniqueLabelKey}, templateLabels(want))
	}
	return want
}

// patchable reports whether the immutable parts of a ReplicaSet or revision stay as they are.
func patchable(live, want *kube.Object) bool { return kube.Same(live, want, selectorPath, "data") }

// converge patches a member, or deletes it where it cannot be patched. It returns what is left under the name.
func (f dependents) converge(ctx context.Context, env *step.Env, want *kube.Object) (*kube.Object, error) {
	ref := kube.RefTo(want)
	live, err := ref.Get(ctx, env.Client)
	if err != nil || live == nil || live.GetDeletionTimestamp() != nil {
		return live, err
	}
	if owner := metav1.GetControllerOf(live); owner != nil {
		return nil, step.Failf("%s now belongs to %s %s", ref, owner.Kind, owner.Name)
	}
	if patchable(live, want) {
		return live, kube.Patch(ctx, env.Client, live, func() {
			kube.Take(live, want, "metadata.labels", "spec.template.metadata.labels")
		})
	}
	if err := f.handling().Delete(ctx, env, live); err != nil {
		return nil, err
	}
	return ref.Get(ctx, env.Client)
}

// relabelPods gives the workload's pods the new labels. It finds them by name and owner, since they may have either the old or the new labels.
func (f dependents) relabelPods(ctx context.Context, env *step.Env, from map[string]string, prefixes []string, owners []types.UID) error {
	var pods corev1.PodList
	if err := env.Client.List(ctx, &pods, client.InNamespace(f.members.Namespace)); err != nil {
		return err
	}
	for i := range pods.Items {
		pod := &pods.Items[i]
		owner := metav1.GetControllerOf(pod)
		if !slices.Contains(prefixes, pod.GenerateName) || owner != nil && !slices.Contains(owners, owner.UID) {
			continue
		}
		err := kube.Patch(ctx, env.Client, pod, func() {
			for _, key := range f.keys {
				delete(pod.Labels, key)
				if value, ok := from[key]; ok {
					metav1.SetMetaDataLabel(&pod.ObjectMeta, key, value)
				}
			}
		})
		if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
