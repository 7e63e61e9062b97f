package replace

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Snapshot returns what is stored under key, provided that it starts with the object.
func Snapshot(ctx context.Context, env *step.Env, of kube.Ref, key string) ([]*kube.Object, error) {
	snapshot, err := env.Snapshot(ctx, key)
	if err == nil && len(snapshot) > 0 && kube.RefTo(snapshot[0]) != of {
		return nil, step.Failf("the snapshot of %s holds another object", of)
	}
	return snapshot, err
}

// OwnSnapshot is Snapshot for an object that must be labelled as the release's.
func OwnSnapshot(ctx context.Context, env *step.Env, of kube.Ref, key string) ([]*kube.Object, error) {
	snapshot, err := Snapshot(ctx, env, of, key)
	if len(snapshot) > 0 && !env.Owner.Owns(snapshot[0]) {
		return nil, step.Failf("the snapshot of %s is not labelled as this release's", of)
	}
	return snapshot, err
}

// Read returns an object as it is now, or nil, and its snapshot, provided that the snapshot is the release's.
func Read(ctx context.Context, env *step.Env, of kube.Ref, key string) (live *kube.Object, snapshot []*kube.Object, err error) {
	if snapshot, err = OwnSnapshot(ctx, env, of, key); err != nil {
		return nil, nil, err
	}
	live, err = of.Get(ctx, env.Client)
	return live, snapshot, err
}

// Remove stores an object with its dependents, and deletes exactly what it stored.
func (h Handling) Remove(ctx context.Context, env *step.Env, key string, snapshot ...*kube.Object) error {
	if err := env.PutSnapshot(ctx, key, snapshot); err != nil {
		return err
	}
	return h.Delete(ctx, env, snapshot[0])
}

// Delete deletes an object, unless anybody has written to it since it was read.
func (h Handling) Delete(ctx context.Context, env *step.Env, obj *kube.Object) error {
	opts := []client.DeleteOption{kube.AsRead(obj)}
	if !h.Cascade {
		opts = append(opts, client.PropagationPolicy(metav1.DeletePropagationOrphan))
	}
	return kube.Redact(obj.GetKind(), kube.Delete(ctx, env.Client, obj.DeepCopy(), opts...))
}

// freedWithin is how long after an object has gone the server may still hold its ports and quota.
const freedWithin = 2500 * time.Millisecond

// Create creates a fresh copy of an object that was just deleted.
func (h Handling) Create(ctx context.Context, env *step.Env, obj *kube.Object) (*kube.Object, error) {
	created, timer := h.Fresh(obj), "create/"+kube.RefTo(obj).ID()
	refusal := env.Client.Create(ctx, created)
	if refusal == nil {
		delete(env.Timers, timer)
		return created, nil
	}
	err := fmt.Errorf("creating %s: %w", kube.RefTo(obj), kube.Redact(obj.GetKind(), refusal))
	if (strings.Contains(refusal.Error(), "already allocated") || kube.IsOverQuota(refusal)) && env.Within(timer, freedWithin) {
		return nil, step.Soon(err)
	}
	return nil, err
}

// RestoreManagers gives the fields that we have written back to their former managers. Otherwise they would be ours, and server-side apply
// would never remove one that a later chart drops. Whoever has written a field since keeps it.
func RestoreManagers(ctx context.Context, env *step.Env, live, before *kube.Object) error {
	managers := slices.DeleteFunc(live.GetManagedFields(), isOurs)
	if len(managers) == len(live.GetManagedFields()) {
		return nil
	}
	for _, entry := range before.GetManagedFields() {
		i := slices.IndexFunc(managers, func(other metav1.ManagedFieldsEntry) bool {
			return other.Manager == entry.Manager && other.Operation == entry.Operation && other.Subresource == entry.Subresource
		})
		switch {
		case isOurs(entry):
		case i < 0:
			managers = append(managers, entry)
		case !entry.Time.Before(managers[i].Time):
			managers[i] = entry
		}
	}
	if len(managers) == 0 {
		return nil
	}
	return kube.Redact(live.GetKind(), kube.Patch(ctx, env.Client, live, func() { live.SetManagedFields(managers) }))
}

func isOurs(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == v1alpha1.Component && entry.Subresource == ""
}

// WaitGone says why an object that is being deleted is still there.
func WaitGone(obj *kube.Object) (step.Result, error) {
	return step.Wait("%s to go (finalizers: %s)", kube.RefTo(obj), strings.Join(obj.GetFinalizers(), ", "))
}
