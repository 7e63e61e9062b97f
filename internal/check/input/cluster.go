package input

import (
	"context"
	"reflect"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Cluster is the cluster as it is. It reads each object only once, in whichever version the cluster serves.
type Cluster struct {
	client.Client
	// objects holds nil for one that does not exist.
	objects map[ID]*kube.Object
	lists   map[schema.GroupKind]listing
	decoded map[decoding]runtime.Object
}

type decoding struct {
	from *kube.Object
	to   reflect.Type
}

type listing struct {
	objects []*kube.Object
	err     error
}

// NewCluster makes no request.
func NewCluster(c client.Client) *Cluster {
	return &Cluster{Client: c, objects: map[ID]*kube.Object{}, lists: map[schema.GroupKind]listing{}, decoded: map[decoding]runtime.Object{}}
}

func notFound(id ID) error {
	resource, _ := meta.UnsafeGuessKindToResource(id.Kind.WithVersion(""))
	return apierrors.NewNotFound(resource.GroupResource(), id.Name)
}

func (c *Cluster) served(kind schema.GroupKind) (kube.Ref, error) {
	mapping, err := c.RESTMapper().RESTMapping(kind)
	if err != nil {
		return kube.Ref{}, err
	}
	return kube.Ref{APIVersion: mapping.GroupVersionKind.GroupVersion().String(), Kind: kind.Kind}, nil
}

// Find returns an object, or nil if the cluster has none. The caller must not change it.
func (c *Cluster) Find(ctx context.Context, id ID) (*kube.Object, error) {
	live, known := c.objects[id]
	if all, listed := c.lists[id.Kind]; known || listed && all.err == nil {
		return live, nil
	}
	kind, err := c.served(id.Kind)
	if err != nil {
		return nil, err
	}
	if live, err = kind.In(id.Namespace).Named(id.Name).Get(ctx, c.Client); err == nil {
		c.objects[id] = live
	}
	return live, err
}

// Live is Find for a typed object. It fails if the cluster has none.
func (c *Cluster) Live(ctx context.Context, key client.ObjectKey, into client.Object) error {
	kind, err := c.GroupVersionKindFor(into)
	if err != nil {
		return err
	}
	id := ID{kind.GroupKind(), key}
	live, err := c.Find(ctx, id)
	switch {
	case err != nil:
		return err
	case live == nil:
		return notFound(id)
	}
	return c.Typed(live, into)
}

// Typed is Decode for an object that nobody changes any more. Copying the first result is far quicker than decoding again.
func (c *Cluster) Typed(obj *kube.Object, into runtime.Object) error {
	key := decoding{obj, reflect.TypeOf(into)}
	if c.decoded[key] == nil {
		first := reflect.New(key.to.Elem()).Interface().(runtime.Object)
		if err := Decode(obj, first); err != nil {
			return err
		}
		c.decoded[key] = first
	}
	reflect.ValueOf(into).Elem().Set(reflect.ValueOf(c.decoded[key].DeepCopyObject()).Elem())
	return nil
}

// AllLive returns the objects of a kind in all namespaces, or none if the cluster does not serve the kind.
// Once it has succeeded, Find makes no more requests for that kind.
func (c *Cluster) AllLive(ctx context.Context, kind schema.GroupKind) ([]*kube.Object, error) {
	all, listed := c.lists[kind]
	if !listed {
		ref, err := c.served(kind)
		if err == nil {
			all.objects, err = ref.List(ctx, c.Client)
		}
		if !meta.IsNoMatchError(err) {
			all.err = err
		}
		for _, obj := range all.objects {
			c.objects[IDOf(obj)] = obj
		}
		c.lists[kind] = all
	}
	return all.objects, all.err
}

// LiveLike returns the cluster's object of the same kind and name as another.
func (c *Cluster) LiveLike(ctx context.Context, obj client.Object) (*kube.Object, error) {
	kind, err := c.GroupVersionKindFor(obj)
	if err != nil {
		return nil, err
	}
	live := &kube.Object{}
	live.SetGroupVersionKind(kind)
	return live, c.Live(ctx, client.ObjectKeyFromObject(obj), live)
}

// LiveSources lists the cluster's sources of a kind in one namespace.
func (c *Cluster) LiveSources(ctx context.Context, kind, namespace string) ([]kube.Object, error) {
	ref, err := c.served(schema.GroupKind{Group: sourcev1.GroupVersion.Group, Kind: kind})
	if meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(ref.GroupVersionKind())
	err = c.List(ctx, &list, client.InNamespace(namespace))
	return list.Items, err
}
