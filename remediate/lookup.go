package remediate

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// listAbove is the number of objects of one kind above which one list is cheaper than a request for each.
const listAbove = 4

// lookup reads a target's live objects.
type lookup struct {
	client client.Client
	owner  kube.Owner
	// unlisted counts the objects of each kind and namespace that has not been listed.
	unlisted map[kube.Ref]int
	listed   map[kube.Ref]*kube.Object
}

func newLookup(c client.Client, owner kube.Owner, objects []release.Object) *lookup {
	l := &lookup{client: c, owner: owner, unlisted: map[kube.Ref]int{}, listed: map[kube.Ref]*kube.Object{}}
	for _, obj := range objects {
		l.unlisted[collectionOf(obj.Want)]++
	}
	return l
}

func collectionOf(obj *kube.Object) kube.Ref {
	return kube.RefTo(obj).Named("")
}

// live reads an object, and returns nil if it does not exist. It also takes the namespace off a cluster-scoped object.
func (l *lookup) live(ctx context.Context, obj release.Object) (*kube.Object, error) {
	collection := collectionOf(obj.Want)
	namespaced, err := l.client.IsObjectNamespaced(obj.Want)
	if err != nil {
		return nil, err
	}
	if !namespaced {
		obj.Want.SetNamespace("")
		obj.Base.SetNamespace("")
	}
	if l.unlisted[collection] > listAbove {
		delete(l.unlisted, collection)
		// An error is ignored, since an object that the list misses is read by name.
		listed, _ := collectionOf(obj.Want).List(ctx, l.client, client.MatchingLabels(l.owner.Labels()))
		for _, live := range listed {
			l.listed[kube.RefTo(live)] = live
		}
	}
	if live := l.listed[kube.RefTo(obj.Want)]; live != nil {
		return live, nil
	}
	return kube.RefTo(obj.Want).Get(ctx, l.client)
}
