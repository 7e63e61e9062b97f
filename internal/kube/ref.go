// Package kube names, reads and changes Kubernetes objects. It knows nothing of plans.
package kube

import (
	"context"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Object is an untyped object. Whatever is written back is handled as one, so that fields newer than our libraries survive.
// Typed copies are only for reading.
type Object = unstructured.Unstructured

// Ref names an object. Without a name, it stands for all objects of a kind in a namespace.
type Ref struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

// These are the kinds that several remedies deal with.
var (
	Pods         = Ref{APIVersion: "v1", Kind: "Pod"}
	Claims       = Ref{APIVersion: "v1", Kind: "PersistentVolumeClaim"}
	Services     = Ref{APIVersion: "v1", Kind: "Service"}
	Definitions  = Ref{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"}
	Jobs         = Ref{APIVersion: "batch/v1", Kind: "Job"}
	CronJobs     = Ref{APIVersion: "batch/v1", Kind: "CronJob"}
	DaemonSets   = Ref{APIVersion: "apps/v1", Kind: "DaemonSet"}
	Deployments  = Ref{APIVersion: "apps/v1", Kind: "Deployment"}
	ReplicaSets  = Ref{APIVersion: "apps/v1", Kind: "ReplicaSet"}
	StatefulSets = Ref{APIVersion: "apps/v1", Kind: "StatefulSet"}
)

// RefTo returns an object's Ref.
func RefTo(obj *Object) Ref {
	return Ref{obj.GetAPIVersion(), obj.GetKind(), obj.GetNamespace(), obj.GetName()}
}

// In returns the Ref of the kind's objects in a namespace.
func (r Ref) In(namespace string) Ref { return Ref{r.APIVersion, r.Kind, namespace, ""} }

// Named returns the Ref of one object of the kind and namespace.
func (r Ref) Named(name string) Ref { return Ref{r.APIVersion, r.Kind, r.Namespace, name} }

// GroupVersionKind returns the Ref's type.
func (r Ref) GroupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(r.APIVersion, r.Kind)
}

// GroupKind returns the Ref's type without its version.
func (r Ref) GroupKind() schema.GroupKind { return r.GroupVersionKind().GroupKind() }

// Is reports whether two Refs are of the same kind.
func (r Ref) Is(kind Ref) bool { return r.GroupKind() == kind.GroupKind() }

// ID is unique in a cluster, as in "Deployment.apps/shop/web".
func (r Ref) ID() string { return path.Join(r.GroupKind().String(), r.Namespace, r.Name) }

// String names the object for people. It gives the group unless that is one of Kubernetes' own.
func (r Ref) String() string {
	kind := r.GroupKind()
	if !strings.Contains(kind.Group, ".") || strings.HasSuffix(kind.Group, ".k8s.io") {
		kind.Group = ""
	}
	return kind.String() + " " + path.Join(r.Namespace, r.Name)
}

// Resource asks the cluster which resource serves the kind.
func (r Ref) Resource(mapper meta.RESTMapper) (schema.GroupVersionResource, error) {
	mapping, err := mapper.RESTMapping(r.GroupKind(), r.GroupVersionKind().Version)
	if err != nil {
		return schema.GroupVersionResource{}, err
	}
	return mapping.Resource, nil
}

// Get reads the object, and returns nil if it does not exist.
func (r Ref) Get(ctx context.Context, c client.Reader) (*Object, error) {
	obj := &Object{}
	obj.SetGroupVersionKind(r.GroupVersionKind())
	if found, err := Find(ctx, c, r.Namespace, r.Name, obj); !found {
		return nil, err
	}
	return obj, nil
}

// List returns the kind's objects in the namespace.
func (r Ref) List(ctx context.Context, c client.Reader, options ...client.ListOption) ([]*Object, error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(r.GroupVersionKind().GroupVersion().WithKind(r.Kind + "List"))
	if err := c.List(ctx, list, append(options, client.InNamespace(r.Namespace))...); err != nil {
		return nil, err
	}
	objects := make([]*Object, len(list.Items))
	for i := range list.Items {
		objects[i] = &list.Items[i]
	}
	return objects, nil
}

// Each visits the metadata of the kind's objects in the namespace, page by page, while visit returns true.
func (r Ref) Each(ctx context.Context, c client.Reader, visit func(*metav1.PartialObjectMetadata) bool) error {
	for token, more := "", true; more; {
		page := &metav1.PartialObjectMetadataList{}
		page.SetGroupVersionKind(r.GroupVersionKind().GroupVersion().WithKind(r.Kind + "List"))
		if err := c.List(ctx, page, client.InNamespace(r.Namespace), client.Limit(500), client.Continue(token)); err != nil {
			return err
		}
		for i := range page.Items {
			if !visit(&page.Items[i]) {
				return nil
			}
		}
		token, more = page.Continue, page.Continue != ""
	}
	return nil
}

// IsBuiltIn reports whether a group is served by Kubernetes itself.
func IsBuiltIn(group string) bool {
	return scheme.Scheme.IsGroupRegistered(group) || group == Definitions.GroupKind().Group || group == "apiregistration.k8s.io"
}

// HoldsData reports whether deleting the object could destroy more than the object itself.
func (r Ref) HoldsData() bool {
	switch r.GroupKind().String() {
	case "PersistentVolumeClaim", "PersistentVolume", "Namespace", "CustomResourceDefinition.apiextensions.k8s.io":
		return true
	}
	return false
}
