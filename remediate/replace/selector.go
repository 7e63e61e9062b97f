package replace

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// relabels reports whether the change gives a workload a new selector.
func (c *Change) relabels() bool { return slices.Contains(c.Fields, "spec.selector") }

// RelabelNeeds lists the permissions that a new selector takes, if the change has one.
func (c *Change) RelabelNeeds() []step.Need {
	if !c.relabels() {
		return nil
	}
	return append(historyOf(c.Ref).Needs("get", "list", "watch", "patch", "delete", "create"),
		step.Needs(c.Namespace, "pods", "list", "patch")...)
}

func selectorOf(workload *object) *metav1.LabelSelector {
	content, _ := Value(workload, "spec.selector").(map[string]any)
	return As[metav1.LabelSelector](&object{Object: content})
}

// selectorKeys returns the labels that a workload's selector looks at.
func selectorKeys(workload *object) []string {
	selector := selectorOf(workload)
	keys := slices.Collect(maps.Keys(selector.MatchLabels))
	for _, expression := range selector.MatchExpressions {
		keys = append(keys, expression.Key)
	}
	return keys
}

func templateLabels(workload *object) map[string]string {
	found, _, _ := unstructured.NestedStringMap(workload.Object, "spec", "template", "metadata", "labels")
	return found
}

// relabel makes the keys at path what they are in from. Other labels stay, and with them whatever selects on them.
func relabel(obj *object, path string, keys []string, from map[string]string) {
	result := map[string]any{}
	if current, ok := Value(obj, path).(map[string]any); ok {
		maps.Copy(result, current)
	}
	for _, key := range keys {
		delete(result, key)
		if value, ok := from[key]; ok {
			result[key] = value
		}
	}
	set(obj, path, result)
}

// historyOf returns the kind in which a workload keeps its pod templates.
func historyOf(workload Ref) Ref {
	if workload.Kind == "Deployment" {
		return Ref{APIVersion: "apps/v1", Kind: "ReplicaSet", Namespace: workload.Namespace}
	}
	return Ref{APIVersion: "apps/v1", Kind: "ControllerRevision", Namespace: workload.Namespace}
}

func listHistory(ctx context.Context, env *step.Env, workload *object) ([]*object, error) {
	kind := historyOf(RefTo(workload))
	list := &unstructured.UnstructuredList{}
	list.SetAPIVersion(kind.APIVersion)
	list.SetKind(kind.Kind + "List")
	if err := env.Client.List(ctx, list, client.InNamespace(kind.Namespace),
		client.MatchingLabels(selectorOf(workload).MatchLabels)); err != nil {
		return nil, err
	}
	var history []*object
	for i := range list.Items {
		if metav1.IsControlledBy(&list.Items[i], workload) {
			history = append(history, &list.Items[i])
		}
	}
	return history, nil
}

// family is what an orphan-deleted workload has left behind. Its templates are relabelled along with its pods,
// so that the next owner finds them current and restarts nothing.
type family struct {
	// owner is the workload that will be created.
	owner *object
	// history is as it was before the plan.
	history []*object
	keys    []string
}

func (f family) relabel(ctx context.Context, env *step.Env) (step.Result, error) {
	prefixes := []string{f.owner.GetName() + "-"}
	var kept []types.UID
	var missing []*object
	for _, old := range f.history {
		want, kind := f.relabelled(old), historyOf(RefTo(f.owner))
		if kind.Name = old.GetName(); RefTo(old) != kind {
			return step.Result{}, step.Failf("the snapshot of %s holds %s", RefTo(f.owner), RefTo(old))
		}
		live, err := f.converge(ctx, env, want)
		switch {
		case err != nil:
			return step.Result{}, err
		case live == nil:
			missing = append(missing, want)
		case live.GetDeletionTimestamp() != nil:
			return waitGone(live)
		default:
			kept = append(kept, live.GetUID())
		}
		prefixes = append(prefixes, old.GetName()+"-")
	}
	if err := f.relabelPods(ctx, env, prefixes, kept); err != nil {
		return step.Result{}, err
	}
	for _, want := range missing {
		if _, err := Create(ctx, env, want); err != nil {
			return step.Result{}, err
		}
	}
	return step.Skip()
}

func (f family) relabelled(old *object) *object {
	want, from := old.DeepCopy(), templateLabels(f.owner)
	want.SetOwnerReferences(nil)
	relabel(want, "metadata.labels", f.keys, from)
	if want.GetKind() == "ControllerRevision" {
		relabel(want, "data.spec.template.metadata.labels", f.keys, from)
		return want
	}
	relabel(want, "spec.template.metadata.labels", f.keys, from)
	if !selects(want, templateLabels(want)) {
		const hash = "pod-template-hash"
		Take(want, f.owner, "spec.selector")
		relabel(want, "spec.selector.matchLabels", []string{hash}, templateLabels(want))
	}
	return want
}

func selects(workload *object, set map[string]string) bool {
	selector, err := metav1.LabelSelectorAsSelector(selectorOf(workload))
	return err == nil && selector.Matches(labels.Set(set))
}

// converge patches a ReplicaSet or revision, or orphan-deletes it where an immutable part differs.
// It returns what is left under the name.
func (f family) converge(ctx context.Context, env *step.Env, want *object) (*object, error) {
	ref := RefTo(want)
	live, err := ref.Get(ctx, env.Client)
	if err != nil || live == nil || live.GetDeletionTimestamp() != nil {
		return live, err
	}
	if owner := metav1.GetControllerOf(live); owner != nil {
		return nil, step.Failf("%s now belongs to %s %s", ref, owner.Kind, owner.Name)
	}
	if equality.Semantic.DeepEqual(Value(live, "spec.selector"), Value(want, "spec.selector")) &&
		equality.Semantic.DeepEqual(Value(live, "data"), Value(want, "data")) {
		return live, step.Patch(ctx, env.Client, live, func() {
			Take(live, want, "metadata.labels", "spec.template.metadata.labels")
		})
	}
	if err := deleteAsRead(ctx, env, live, ref.Kind == "ReplicaSet"); err != nil {
		return nil, err
	}
	return ref.Get(ctx, env.Client)
}

// relabelPods finds the family's pods by name and owner, since their labels may be either the old or the new.
func (f family) relabelPods(ctx context.Context, env *step.Env, prefixes []string, owners []types.UID) error {
	var pods corev1.PodList
	if err := env.Client.List(ctx, &pods, client.InNamespace(f.owner.GetNamespace())); err != nil {
		return err
	}
	from := templateLabels(f.owner)
	for i := range pods.Items {
		pod := &pods.Items[i]
		owner := metav1.GetControllerOf(pod)
		if !slices.Contains(prefixes, pod.GenerateName) || owner != nil && !slices.Contains(owners, owner.UID) {
			continue
		}
		err := step.Patch(ctx, env.Client, pod, func() {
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
