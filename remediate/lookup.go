package remediate

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// listAbove is the number of objects of one kind above which one list is cheaper than a request for each.
const listAbove = 4

// lookup reads a target's live objects.
type lookup struct {
	client client.Client
	// lists read the kinds that have many objects in a namespace, each once and on first use.
	lists map[kube.Ref]func() map[kube.Ref]*kube.Object
	// unmapped remembers the kinds that the cluster lacks, since the client would ask again for each object.
	unmapped map[schema.GroupVersionKind]error
}

func newLookup(ctx context.Context, c client.Client, owner kube.Owner, objects []release.Object) *lookup {
	l := &lookup{client: c, lists: map[kube.Ref]func() map[kube.Ref]*kube.Object{}, unmapped: map[schema.GroupVersionKind]error{}}
	counts := map[kube.Ref]int{}
	for _, obj := range objects {
		collection := kube.RefTo(obj.Want).Named("")
		counts[collection]++
		if counts[collection] != listAbove+1 {
			continue
		}
		if namespaced, err := c.IsObjectNamespaced(obj.Want); err == nil && !namespaced {
			collection.Namespace = ""
		}
		l.lists[collection] = sync.OnceValue(func() map[kube.Ref]*kube.Object {
			// An error is ignored, since an object that the list misses is read by name.
			listed, _ := collection.List(ctx, c, client.MatchingLabels(owner.Labels()))
			byRef := map[kube.Ref]*kube.Object{}
			for _, live := range listed {
				byRef[kube.RefTo(live)] = live
			}
			return byRef
		})
	}
	return l
}

// scope takes the namespace off a cluster-scoped object. It fails if the cluster lacks the kind.
func (l *lookup) scope(obj release.Object) error {
	kind := obj.Want.GroupVersionKind()
	if err := l.unmapped[kind]; err != nil {
		return err
	}
	namespaced, err := l.client.IsObjectNamespaced(obj.Want)
	if err != nil {
		l.unmapped[kind] = err
	} else if !namespaced {
		obj.Want.SetNamespace("")
		obj.Base.SetNamespace("")
	}
	return err
}

// get reads an object, and returns nil if it does not exist. Several calls may run at once.
func (l *lookup) get(ctx context.Context, ref kube.Ref) (*kube.Object, error) {
	if list := l.lists[ref.Named("")]; list != nil && list()[ref] != nil {
		return list()[ref], nil
	}
	return ref.Get(ctx, l.client)
}

// live is scope followed by get.
func (l *lookup) live(ctx context.Context, obj release.Object) (*kube.Object, error) {
	if err := l.scope(obj); err != nil {
		return nil, err
	}
	return l.get(ctx, kube.RefTo(obj.Want))
}

// LiveReader returns a function that reads a target's objects in few requests. It returns nil for one that does not exist.
func LiveReader(ctx context.Context, c client.Client, owner kube.Owner, objects []release.Object) func(release.Object) (*kube.Object, error) {
	l := newLookup(ctx, c, owner, objects)
	return func(obj release.Object) (*kube.Object, error) { return l.live(ctx, obj) }
}
