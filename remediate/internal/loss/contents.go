package loss

import (
	"context"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// contents describes what a kind or a namespace was found to hold.
type contents struct {
	empty bool
	text  string
}

// objectsOf looks for objects of the kind that a definition defines.
func (s *survey) objectsOf(ctx context.Context, obj *kube.Object) (contents, error) {
	spec := kube.As[apiextensionsv1.CustomResourceDefinition](obj).Spec
	i := slices.IndexFunc(spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Served })
	if i < 0 {
		return contents{text: "It serves no version, so its objects cannot be counted."}, nil
	}
	kind := kube.Ref{APIVersion: spec.Group + "/" + spec.Versions[i].Name, Kind: spec.Names.Kind}
	var names []string
	err := kind.Each(ctx, s.Client, func(obj *metav1.PartialObjectMetadata) bool {
		if ref := kind.In(obj.Namespace).Named(obj.Name); !s.goesWithOwners(ref, obj) {
			names = append(names, ref.String())
		}
		return len(names) == 0
	})
	switch {
	case apierrors.IsForbidden(err):
		return contents{text: "We may not list the objects of that kind, so there may be some. " + remedy.AllKindsOptIn}, nil
	case len(names) > 0:
		return contents{text: "One of them is " + names[0] + "."}, nil
	}
	return contents{true, "There is none at present."}, err
}

// objectsIn looks through a namespace. It counts as empty only if every kind that may hold data could be listed.
func (s *survey) objectsIn(ctx context.Context, namespace string) (contents, error) {
	kinds, err := s.Kinds()
	if err != nil {
		return contents{}, err
	}
	var names, unseen []string
	for _, resource := range kinds {
		if !resource.Namespaced || !slices.Contains(resource.Verbs, "list") || !slices.Contains(resource.Verbs, "delete") ||
			slices.Contains([]string{"Event", "Endpoints", "Lease"}, resource.Kind) {
			continue
		}
		kind := kube.KindOf(resource).In(namespace)
		err := kind.Each(ctx, s.Client, func(obj *metav1.PartialObjectMetadata) bool {
			ref := kind.Named(obj.Name)
			counts := ref.Is(kube.Claims) || !s.goesAnyway(ref, obj) && !s.goesWithCommit(ref, obj)
			if counts {
				names = append(names, ref.String())
			}
			return !counts
		})
		switch {
		case apierrors.IsForbidden(err):
			if mayHoldData(kind) {
				unseen = append(unseen, kind.GroupKind().String())
			}
		case client.IgnoreNotFound(err) != nil:
			return contents{}, err
		}
	}
	slices.Sort(names)
	if len(names) > 0 {
		return contents{text: "That includes " + examples(names) + "."}, nil
	}
	slices.Sort(unseen)
	if len(unseen) > 0 {
		return contents{text: fmt.Sprintf("It may not be empty: we may not list %d kinds, such as %s. %s", len(unseen), examples(unseen), remedy.AllKindsOptIn)}, nil
	}
	return contents{true, "It is empty at present."}, nil
}

// mayHoldData reports false only for kinds that are known to be configuration: most of Kubernetes' own, and those of Flux that deploy nothing.
func mayHoldData(kind kube.Ref) bool {
	group := kind.GroupKind().Group
	if kube.IsBuiltIn(group) {
		return slices.Contains([]string{kube.Claims.Kind, "Secret", "ConfigMap"}, kind.Kind)
	}
	return !slices.Contains([]string{"source.toolkit.fluxcd.io", "notification.toolkit.fluxcd.io", "image.toolkit.fluxcd.io"}, group)
}

// goesAnyway reports whether an object comes with every namespace, follows its owner, or is one that the chart drops.
func (s *survey) goesAnyway(ref kube.Ref, obj metav1.Object) bool {
	standard := []string{"ServiceAccount/default", "ConfigMap/kube-root-ca.crt", "ConfigMap/openshift-service-ca.crt"}
	return slices.Contains(standard, ref.Kind+"/"+ref.Name) || len(obj.GetOwnerReferences()) > 0 && kube.IsBuiltIn(ref.GroupKind().Group) && ref.Kind != "Secret" ||
		!release.IsKept(obj) && slices.ContainsFunc(s.dropped, func(old *kube.Object) bool { return kube.RefTo(old).ID() == ref.ID() })
}
