package replace

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// Ref names an object of a built-in kind.
type Ref struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

// RefTo returns an object's Ref.
func RefTo(obj *unstructured.Unstructured) Ref {
	return Ref{obj.GetAPIVersion(), obj.GetKind(), obj.GetNamespace(), obj.GetName()}
}

func (r Ref) String() string {
	if r.Namespace == "" {
		return r.Kind + " " + r.Name
	}
	return r.Kind + " " + r.Namespace + "/" + r.Name
}

// Resource returns the resource that serves the kind.
func (r Ref) Resource() schema.GroupVersionResource {
	resource, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(r.APIVersion, r.Kind))
	return resource
}

// Watch selects the object.
func (r Ref) Watch() step.Watch {
	return step.Watch{Resource: r.Resource(), Namespace: r.Namespace, Name: r.Name}
}

// Needs lists verbs on the object's resource.
func (r Ref) Needs(verbs ...string) []step.Need {
	return step.Needs(r.Namespace, r.Resource().GroupResource().String(), verbs...)
}

// Get returns nil if the object does not exist.
func (r Ref) Get(ctx context.Context, c client.Reader) (*unstructured.Unstructured, error) {
	obj := &object{}
	obj.SetAPIVersion(r.APIVersion)
	obj.SetKind(r.Kind)
	if found, err := step.Find(ctx, c, r.Namespace, r.Name, obj); !found {
		return nil, err
	}
	return obj, nil
}

// Snapshot returns what is stored under key, provided that it starts with this object.
func (r Ref) Snapshot(ctx context.Context, env *step.Env, key string) ([]*unstructured.Unstructured, error) {
	snapshot, err := env.Snapshot(ctx, key)
	if err == nil && len(snapshot) > 0 && RefTo(snapshot[0]) != r {
		return nil, step.Failf("the snapshot of %s holds another object", r)
	}
	return snapshot, err
}

// Remove stores an object with its dependents, and deletes exactly what it stored.
func Remove(ctx context.Context, env *step.Env, key string, orphan bool, snapshot ...*unstructured.Unstructured) error {
	if err := env.PutSnapshot(ctx, key, snapshot); err != nil {
		return err
	}
	return deleteAsRead(ctx, env, snapshot[0], orphan)
}

func deleteAsRead(ctx context.Context, env *step.Env, obj *object, orphan bool) error {
	opts := []client.DeleteOption{client.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())}}
	if orphan {
		opts = append(opts, client.PropagationPolicy(metav1.DeletePropagationOrphan))
	}
	return step.Redact(obj.GetKind(), step.Delete(ctx, env.Client, obj.DeepCopy(), opts...))
}

// Create creates a fresh copy of an object that was just deleted.
func Create(ctx context.Context, env *step.Env, obj *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	created := Fresh(obj)
	// The server frees the old object's ports and quota a moment after it has gone.
	lagging := func(err error) bool {
		return strings.Contains(err.Error(), "already allocated") || overQuota(err)
	}
	err := retry.OnError(wait.Backoff{Duration: 10 * time.Millisecond, Factor: 2, Steps: 9}, lagging, func() error {
		return env.Client.Create(ctx, created)
	})
	if err != nil {
		return nil, fmt.Errorf("creating %s: %w", RefTo(obj), step.Redact(obj.GetKind(), err))
	}
	return created, nil
}

// RestoreManagers gives an object's fields back to those who managed them before. Otherwise they would be
// ours, and server-side apply would never remove one that a later chart drops.
func RestoreManagers(ctx context.Context, env *step.Env, live, before *unstructured.Unstructured) error {
	managers := Value(before, "metadata.managedFields")
	if managers == nil {
		return nil
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"uid": live.GetUID(), "managedFields": managers}})
	if err != nil {
		return err
	}
	return step.Redact(live.GetKind(), env.Client.Patch(ctx, live, client.RawPatch(types.MergePatchType, patch)))
}

// waitGone says why an object that is being deleted is still there.
func waitGone(obj *object) (step.Result, error) {
	return step.Wait("%s to go (finalizers: %s)", RefTo(obj), strings.Join(obj.GetFinalizers(), ", "))
}
