package step

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// The labels that helm-controller puts on every object of a release.
const (
	NameLabel      = "helm.toolkit.fluxcd.io/name"
	NamespaceLabel = "helm.toolkit.fluxcd.io/namespace"
)

// Cluster is the cluster that a release is on. No client is cached.
type Cluster struct {
	// Client has the identity that helm-controller uses for the release.
	Client client.Client
	// Pods has the same identity, for logs.
	Pods corev1client.PodsGetter
	// Own has our own rights. It writes PersistentVolumes and nothing else.
	Own client.Client
}

// Owner is the HelmRelease that we act for.
type Owner struct {
	Namespace, Name string
	UID             types.UID
}

// Labels returns the labels of the release's objects.
func (o Owner) Labels() map[string]string {
	return map[string]string{NameLabel: o.Name, NamespaceLabel: o.Namespace}
}

// Owns reports whether an object is labelled as the release's.
func (o Owner) Owns(obj metav1.Object) bool {
	labels := obj.GetLabels()
	return labels[NameLabel] == o.Name && labels[NamespaceLabel] == o.Namespace
}

// Journal stores what must survive a crash.
type Journal interface {
	// Save writes the Remediation's status.
	Save(ctx context.Context) error
	// Event records an event, once for each key.
	Event(ctx context.Context, key, eventType, reason, message string) error
	// PutSnapshot stores an object, followed by its dependents.
	PutSnapshot(ctx context.Context, key string, objects []*unstructured.Unstructured) error
	// Snapshot returns nothing where none was stored.
	Snapshot(ctx context.Context, key string) ([]*unstructured.Unstructured, error)
}

// Env is what a step works with. A tenant may have written anything in Status and in the snapshots,
// so steps check ownership on the live objects.
type Env struct {
	Cluster
	Journal
	Owner  Owner
	Status *v1alpha1.RemediationStatus
}

// Noted returns what Note stored, or "".
func (e *Env) Noted(key string) string { return e.Status.Run.Notes[key] }

// Note stores a value with the next save.
func (e *Env) Note(key, value string) {
	if e.Status.Run.Notes == nil {
		e.Status.Run.Notes = map[string]string{}
	}
	e.Status.Run.Notes[key] = value
}

// Find reads an object, and reports whether it exists.
func Find(ctx context.Context, c client.Reader, namespace, name string, into client.Object) (bool, error) {
	err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, into)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// Delete deletes the object that was read, never a successor under its name, unless it is going already.
func Delete(ctx context.Context, c client.Writer, obj client.Object, opts ...client.DeleteOption) error {
	if obj.GetDeletionTimestamp() != nil {
		return nil
	}
	uid := obj.GetUID()
	opts = append([]client.DeleteOption{
		client.Preconditions{UID: &uid}, client.PropagationPolicy(metav1.DeletePropagationBackground),
	}, opts...)
	if err := c.Delete(ctx, obj, opts...); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s: %w", obj.GetName(), err)
	}
	return nil
}

// Patch sends what change does to the object that was read, provided that nobody has written to it since.
func Patch(ctx context.Context, c client.Writer, obj client.Object, change func()) error {
	before := obj.DeepCopyObject().(client.Object)
	change()
	if data, err := client.MergeFrom(before).Data(obj); err != nil || string(data) == "{}" {
		return err
	}
	return c.Patch(ctx, obj, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}
