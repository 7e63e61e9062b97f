// Package loss finds the data that an upgrade or an uninstall would delete or leave behind. It only reads.
package loss

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// Fate is what would become of an object.
type Fate int

// These are the possible fates.
const (
	// Deleted is for an object that holds data, or may hold some.
	Deleted Fate = iota
	// DeletedEmpty is for a namespace or a definition in which nothing was found.
	DeletedEmpty
	// Unmounted is for a claim that stays, and that the application would no longer use.
	Unmounted
)

// Loss is one object at stake.
type Loss struct {
	kube.Ref
	Fate Fate
	// What says what would happen, and Advice says how to prevent it.
	What, Advice string
	// Heir names the claim that evidently takes a lost claim's place in an upgrade, if there is one.
	Heir string
}

// InUpgrade returns what an upgrade to a target would lose. If Helm has not stored the target, it returns all that could be lost.
func InUpgrade(ctx context.Context, cluster kube.Cluster, target *release.Target) ([]Loss, error) {
	s := &survey{Cluster: cluster, dropped: target.Dropped, unknown: target.Unknown, upgrade: true}
	before, after := deployedOf(target), target.Wanted()
	for _, obj := range target.Objects {
		// This includes a StatefulSet that is new to the release, since Helm may take over one that exists.
		if err := s.scale(ctx, obj); err != nil {
			return nil, err
		}
	}
	_, err := s.run(ctx, before, after)
	s.findHeirs(before, after)
	return s.found, err
}

// deployedOf returns the objects that a release has before an upgrade.
func deployedOf(target *release.Target) []*kube.Object {
	before := slices.Clone(target.Dropped)
	for _, obj := range target.Objects {
		if !obj.New {
			before = append(before, obj.Base)
		}
	}
	return before
}

// InUninstall returns what uninstalling some objects would lose, if others are installed in their place.
func InUninstall(ctx context.Context, cluster kube.Cluster, before, after []*kube.Object) ([]Loss, error) {
	return (&survey{Cluster: cluster, dropped: before}).run(ctx, before, after)
}

// UninstallDeletesClaims reports whether uninstalling some objects would delete a claim. Unlike InUninstall,
// it goes by the manifest alone, and so it also counts the claims that an upgrade has yet to create.
func UninstallDeletesClaims(objects []*kube.Object) bool {
	namespaceGoes := func(namespace string) bool {
		return slices.ContainsFunc(objects, func(obj *kube.Object) bool {
			return obj.GetKind() == "Namespace" && obj.GetName() == namespace && !release.IsKept(obj)
		})
	}
	return slices.ContainsFunc(objects, func(obj *kube.Object) bool {
		switch ref := kube.RefTo(obj); {
		case ref.Is(kube.Claims):
			return !release.IsKept(obj) || namespaceGoes(ref.Namespace)
		case ref.Is(kube.StatefulSets) && len(kube.Items(kube.Value(obj, "spec.volumeClaimTemplates"))) > 0:
			// A manifest that the server has not accepted may not convert to a typed StatefulSet.
			policy := kube.Text(obj, "spec.persistentVolumeClaimRetentionPolicy.whenDeleted")
			return !release.IsKept(obj) && policy == string(appsv1.DeletePersistentVolumeClaimRetentionPolicyType) || namespaceGoes(ref.Namespace)
		}
		return false
	})
}

// survey collects losses.
type survey struct {
	kube.Cluster
	// dropped are the objects that Helm would delete, unless their policy keeps them.
	dropped          []*kube.Object
	upgrade, unknown bool
	// removal is set if no upgrade makes the change.
	removal *Removal

	found []Loss
	// claims caches the claims of each namespace.
	claims map[string][]corev1.PersistentVolumeClaim
}

func (s *survey) run(ctx context.Context, before, after []*kube.Object) ([]Loss, error) {
	for _, old := range s.dropped {
		if err := s.drop(ctx, old); err != nil {
			return nil, err
		}
	}
	if err := s.findOwnedClaims(ctx); err != nil || s.unknown {
		return s.found, err
	}
	err := s.findUnmounted(ctx, before, after)
	return s.found, err
}

// add records a loss, unless the object has one already.
func (s *survey) add(ref kube.Ref, fate Fate, advice, format string, args ...any) {
	if !slices.ContainsFunc(s.found, func(known Loss) bool { return known.ID() == ref.ID() }) {
		s.found = append(s.found, Loss{Ref: ref, Fate: fate, What: fmt.Sprintf(format, args...), Advice: advice})
	}
}

func (s *survey) claimsIn(ctx context.Context, namespace string) ([]corev1.PersistentVolumeClaim, error) {
	if claims, listed := s.claims[namespace]; listed {
		return claims, nil
	}
	var list corev1.PersistentVolumeClaimList
	if err := s.Client.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	if s.claims == nil {
		s.claims = map[string][]corev1.PersistentVolumeClaim{}
	}
	s.claims[namespace] = list.Items
	return list.Items, nil
}
