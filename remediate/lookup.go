package remediate

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// parallelReads keeps a large chart on a distant cluster quick.
const parallelReads = 8

// lookup reads a target's live objects by name. For a list by label, the API server would read those of every other release too.
type lookup struct {
	client client.Client
	// ahead has the objects that were read side by side.
	ahead map[kube.Ref]*answer
	// unmapped remembers the kinds that the cluster lacks, since the client would ask again for each object.
	unmapped map[schema.GroupVersionKind]error
}

type answer struct {
	live *kube.Object
	err  error
}

// newLookup reads some objects ahead. The others are read when they are asked for.
func newLookup(ctx context.Context, c client.Client, ahead []release.Object) *lookup {
	l := &lookup{client: c, ahead: map[kube.Ref]*answer{}, unmapped: map[schema.GroupVersionKind]error{}}
	var refs []kube.Ref
	for _, obj := range ahead {
		if l.scope(obj) == nil && l.ahead[kube.RefTo(obj.Want)] == nil {
			refs, l.ahead[kube.RefTo(obj.Want)] = append(refs, kube.RefTo(obj.Want)), &answer{}
		}
	}
	// Once ctx has ended, each read must still give its error.
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), parallelReads, len(refs), func(i int) {
		a := l.ahead[refs[i]]
		a.live, a.err = refs[i].Get(ctx, c)
	})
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

// live is scope followed by a read. It returns nil for an object that does not exist.
func (l *lookup) live(ctx context.Context, obj release.Object) (*kube.Object, error) {
	if err := l.scope(obj); err != nil {
		return nil, err
	}
	if a := l.ahead[kube.RefTo(obj.Want)]; a != nil {
		return a.live, a.err
	}
	return kube.RefTo(obj.Want).Get(ctx, l.client)
}

// LiveReader returns a function that reads a target's objects, and returns nil for one that does not exist.
// Those that are given here are read at once, side by side.
func LiveReader(ctx context.Context, c client.Client, ahead []release.Object) func(release.Object) (*kube.Object, error) {
	l := newLookup(ctx, c, ahead)
	return func(obj release.Object) (*kube.Object, error) { return l.live(ctx, obj) }
}
