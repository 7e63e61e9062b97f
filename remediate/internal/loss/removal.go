package loss

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// Removal is a change that no upgrade makes: an uninstall, or what a Kustomization applies and prunes.
type Removal struct {
	// Dropped are the objects that would be deleted. With ByHelm they come from a manifest, whose policy may keep them.
	Dropped []*kube.Object
	ByHelm  bool
	// Changed are the workloads that stay and change, and After are the workloads that are known to run afterwards.
	Changed []release.Object
	After   []*kube.Object
	// Replaced is set if something new may be meant to go on with the data of the dropped workloads.
	Replaced bool
	// Goes reports whether the commit deletes an object by some other way, which has its own report.
	Goes func(kube.Ref) bool
	// Advice says how to keep a dropped object.
	Advice func(kube.Ref) string
}

// InRemoval returns what a removal would lose, and the claims that it would merely leave without a user.
func InRemoval(ctx context.Context, cluster kube.Cluster, removal Removal) (losses []Loss, left []kube.Ref, _ error) {
	s := &survey{Cluster: cluster, removal: &removal}
	for _, obj := range removal.Dropped {
		if obj = obj.DeepCopy(); !removal.ByHelm {
			obj.SetAnnotations(nil)
		}
		s.dropped = append(s.dropped, obj)
	}
	if err := s.dropOwnedNamespaces(ctx); err != nil {
		return nil, nil, err
	}
	var before []*kube.Object
	for _, obj := range removal.Changed {
		before = append(before, obj.Base)
		if err := s.scale(ctx, obj); err != nil {
			return nil, nil, err
		}
	}
	if _, err := s.run(ctx, before, removal.After); err != nil {
		return nil, nil, err
	}
	if err := s.nameClaimsOfNamespaces(ctx); err != nil {
		return nil, nil, err
	}
	certain := len(s.found)
	if err := s.findUnmounted(ctx, s.dropped, removal.After); err != nil {
		return nil, nil, err
	}
	for i, l := range s.found {
		switch {
		case l.Fate == Unmounted && removal.Goes(l.Ref):
		case i >= certain && !removal.Replaced:
			left = append(left, l.Ref)
		default:
			losses = append(losses, l)
		}
	}
	return losses, left, nil
}

// nameClaimsOfNamespaces adds each claim that would go with a namespace, whatever its own annotations say.
func (s *survey) nameClaimsOfNamespaces(ctx context.Context) error {
	for _, l := range slices.Clone(s.found) {
		if l.Kind != "Namespace" {
			continue
		}
		claims, err := s.claimsIn(ctx, l.Name)
		if err != nil {
			return err
		}
		for _, claim := range claims {
			ref := kube.Claims.In(l.Name).Named(claim.Name)
			s.add(ref, Deleted, l.Advice, "%s would be deleted with its namespace.", ref)
		}
	}
	return nil
}

// goesWithOwners reports whether the commit deletes an object, or one of its owners.
func (s *survey) goesWithOwners(ref kube.Ref, obj metav1.Object) bool {
	return s.removal != nil && (s.removal.Goes(ref) || slices.ContainsFunc(obj.GetOwnerReferences(), func(owner metav1.OwnerReference) bool {
		return s.removal.Goes(kube.Ref{APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: ref.Namespace, Name: owner.Name})
	}))
}

// dropOwnedNamespaces adds the namespaces that a dropped object of a custom kind owns, as a tenant's object may.
func (s *survey) dropOwnedNamespaces(ctx context.Context) error {
	owners := map[types.UID]bool{}
	for _, obj := range s.dropped {
		if obj.GetNamespace() == "" && !kube.IsBuiltIn(obj.GroupVersionKind().Group) {
			owners[obj.GetUID()] = true
		}
	}
	if len(owners) == 0 {
		return nil
	}
	namespaces, err := kube.Ref{APIVersion: "v1", Kind: "Namespace"}.List(ctx, s.Client)
	for _, namespace := range namespaces {
		if slices.ContainsFunc(namespace.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owners[owner.UID] }) {
			namespace.SetAnnotations(nil)
			s.dropped = append(s.dropped, namespace)
		}
	}
	return err
}

// goesWithCommit reports whether an object in a namespace that goes is accounted for elsewhere: the commit deletes it, it follows an owner, or Flux
// keeps it for a release.
func (s *survey) goesWithCommit(ref kube.Ref, obj metav1.Object) bool {
	return s.removal != nil && (s.removal.Goes(ref) || len(obj.GetOwnerReferences()) > 0 ||
		ref.Kind == "Secret" && obj.GetLabels()["owner"] == "helm" || ref.GroupKind().String() == "HelmChart.source.toolkit.fluxcd.io")
}
