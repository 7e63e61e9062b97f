package custom

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// dependents are the objects that name one as their owner.
type dependents struct {
	// names holds the dependents' names by kind.
	names map[string][]string
	// unseen counts the kinds that we may not list.
	unseen int
}

func (d dependents) String() string {
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(d.names)) {
		kinds = append(kinds, kind+" "+kube.Shorten(strings.Join(d.names[kind], ", "), 120))
	}
	text := "It owns nothing."
	if len(kinds) > 0 {
		text = "It owns " + kube.Shorten(strings.Join(kinds, "; "), 500) + ". They lose their owner, and stay unless its controller deletes them."
	}
	if d.unseen > 0 {
		text += fmt.Sprintf(" That leaves out %d kinds which we may not list.", d.unseen)
	}
	return text
}

// ownedBy finds an object's dependents. It looks through every kind, since the API cannot be asked for them.
func ownedBy(ctx context.Context, d *remedy.Draft, owner *kube.Object) (dependents, error) {
	found := dependents{names: map[string][]string{}}
	kinds, err := d.Kinds()
	for _, kind := range kinds {
		if kind.Kind == "Event" || owner.GetNamespace() != "" && !kind.Namespaced || !slices.Contains(kind.Verbs, "list") || !slices.Contains(kind.Verbs, "delete") {
			continue
		}
		err := kube.KindOf(kind).In(owner.GetNamespace()).Each(ctx, d.Client, func(item *metav1.PartialObjectMetadata) bool {
			if slices.ContainsFunc(item.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.UID == owner.GetUID() }) {
				found.names[kind.Kind] = append(found.names[kind.Kind], item.Name)
			}
			return true
		})
		if apierrors.IsForbidden(err) {
			found.unseen++
		} else if err != nil {
			return found, err
		}
	}
	return found, err
}
