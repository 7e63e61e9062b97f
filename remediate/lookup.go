package remediate

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/remediate/release"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// listAbove is the number of objects of one kind above which one list is cheaper than a request for each.
const listAbove = 4

// lookup reads a target's live objects.
type lookup struct {
	client client.Client
	owner  step.Owner
	// unlisted counts the objects of each kind and namespace that has not been listed.
	unlisted map[replace.Ref]int
	listed   map[replace.Ref]*unstructured.Unstructured
}

func newLookup(c client.Client, owner step.Owner, objects []release.Object) *lookup {
	l := &lookup{client: c, owner: owner, unlisted: map[replace.Ref]int{}, listed: map[replace.Ref]*unstructured.Unstructured{}}
	for _, obj := range objects {
		l.unlisted[collectionOf(obj.Want)]++
	}
	return l
}

func collectionOf(obj *unstructured.Unstructured) replace.Ref {
	ref := replace.RefTo(obj)
	ref.Name = ""
	return ref
}

// live returns nil for an object that does not exist. It also takes the namespace off an object that has none.
func (l *lookup) live(ctx context.Context, obj release.Object) (*unstructured.Unstructured, error) {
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
		list := &unstructured.UnstructuredList{}
		list.SetAPIVersion(collection.APIVersion)
		list.SetKind(collection.Kind + "List")
		// Whatever the list misses, for want of a label or a right, is read by name.
		if l.client.List(ctx, list, client.InNamespace(obj.Want.GetNamespace()), client.MatchingLabels(l.owner.Labels())) == nil {
			for i := range list.Items {
				l.listed[replace.RefTo(&list.Items[i])] = &list.Items[i]
			}
		}
	}
	if live := l.listed[replace.RefTo(obj.Want)]; live != nil {
		return live, nil
	}
	return replace.RefTo(obj.Want).Get(ctx, l.client)
}
