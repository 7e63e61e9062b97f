package loss

import (
	"cmp"
	"context"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// maxOwners bounds a chain of owners, which may be a loop.
const maxOwners = 5

// findOwnedClaims finds the claims that the garbage collector would take with a dropped object, such as an operator's database.
func (s *survey) findOwnedClaims(ctx context.Context) error {
	dropped, namespaces := map[string]*kube.Object{}, map[string]bool{}
	for _, old := range s.dropped {
		dropped[kube.RefTo(old).ID()], namespaces[old.GetNamespace()] = old, true
	}
	for _, namespace := range slices.Sorted(maps.Keys(namespaces)) {
		claims, err := s.claimsIn(ctx, namespace)
		// A release that may not list claims has none of its own, and must still be able to drop a ConfigMap.
		if err != nil && !apierrors.IsForbidden(err) {
			return err
		}
		for _, claim := range claims {
			owner, err := s.ownerToBeDeleted(ctx, &claim, dropped, maxOwners)
			if err != nil {
				return err
			}
			if ref := kube.Claims.In(claim.Namespace).Named(claim.Name); owner != nil {
				s.add(ref, Deleted, s.adviceToKeep(*owner), "%s, and with it %s, which it owns.", s.describeDeletion(*owner), ref)
			}
		}
	}
	return nil
}

// ownerToBeDeleted returns a direct or indirect owner of an object that Helm would delete, or nil.
func (s *survey) ownerToBeDeleted(ctx context.Context, obj metav1.Object, dropped map[string]*kube.Object, depth int) (*kube.Ref, error) {
	for _, owner := range obj.GetOwnerReferences() {
		ref := kube.Ref{APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: obj.GetNamespace(), Name: owner.Name}
		// A claim that a pod owns is scratch space, which every restart deletes.
		if ref.Is(kube.Pods) || depth == 0 {
			continue
		}
		if old := cmp.Or(dropped[ref.ID()], dropped[ref.In("").Named(ref.Name).ID()]); old != nil {
			ref.Namespace = old.GetNamespace()
			if live, err := s.toBeDeleted(ctx, ref, old); live != nil || err != nil {
				return &ref, err
			}
			continue
		}
		live, err := ref.Get(ctx, s.Client)
		if apierrors.IsForbidden(err) {
			if above, err := s.siblingToBeDeleted(ctx, ref); above != nil || err != nil {
				return above, err
			}
		} else if err != nil && !meta.IsNoMatchError(err) {
			return nil, err
		}
		if live != nil {
			if above, err := s.ownerToBeDeleted(ctx, live, dropped, depth-1); above != nil || err != nil {
				return above, err
			}
		}
	}
	return nil, nil
}

// siblingToBeDeleted is for an owner that we may not read. It returns a dropped object of the same API group, since that may own the owner.
func (s *survey) siblingToBeDeleted(ctx context.Context, owner kube.Ref) (*kube.Ref, error) {
	group := owner.GroupKind().Group
	for _, old := range s.dropped {
		if ref := kube.RefTo(old); ref.Namespace == owner.Namespace && ref.GroupKind().Group == group && !kube.IsBuiltIn(group) {
			if live, err := s.toBeDeleted(ctx, ref, old); live != nil || err != nil {
				return &ref, err
			}
		}
	}
	return nil, nil
}
