package loss

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// describeDeletion returns the start of the message about an object that Helm deletes.
func (s *survey) describeDeletion(ref kube.Ref) string {
	if s.unknown {
		return fmt.Sprintf("Helm has stored nothing of this upgrade, so it cannot be told whether the chart still has %s. If not, it would be deleted", ref)
	}
	return ref.String() + " would be deleted"
}

// adviceToKeep says how to stop Helm from deleting an object.
func (s *survey) adviceToKeep(ref kube.Ref) string {
	const policy = "helm.sh/resource-policy: keep"
	switch {
	case s.removal != nil:
		return s.removal.Advice(ref)
	case !s.upgrade:
		return "To keep it, first deploy it with the annotation " + policy + "."
	case s.unknown:
		return fmt.Sprintf("To keep it in any case, give the live %s the annotation %s.", ref.Kind, policy)
	}
	return fmt.Sprintf("To keep it, keep the old name in the chart, or give the live %s the annotation %s.", ref.Kind, policy)
}

// toBeDeleted returns the live object that Helm would delete, or nil.
// An upgrade reads the resource policy from the live object, and an uninstall reads it from the manifest.
func (s *survey) toBeDeleted(ctx context.Context, ref kube.Ref, old *kube.Object) (*kube.Object, error) {
	live, err := ref.Get(ctx, s.Client)
	if apierrors.IsForbidden(err) {
		live, err = old, nil
	}
	if live == nil || s.upgrade && release.IsKeptInUpgrade(live) || !s.upgrade && release.IsKept(old) {
		return nil, err
	}
	return live, nil
}

// drop records what would be lost with an object that Helm would delete.
func (s *survey) drop(ctx context.Context, old *kube.Object) error {
	ref := kube.RefTo(old)
	if !ref.HoldsData() && !ref.Is(kube.StatefulSets) {
		return nil
	}
	if !ref.Is(kube.Claims) && !ref.Is(kube.StatefulSets) {
		ref.Namespace = ""
	}
	live, err := s.toBeDeleted(ctx, ref, old)
	switch {
	case live == nil:
		return err
	case ref.Is(kube.StatefulSets):
		return s.dropSet(ctx, ref, kube.As[appsv1.StatefulSet](live))
	case ref.Is(kube.Definitions):
		held, err := s.objectsOf(ctx, live)
		s.addHolder(ref, "and with it every object of its kind", held)
		return err
	case ref.Kind == "Namespace":
		held, err := s.objectsIn(ctx, ref.Name)
		s.addHolder(ref, "with all that is in it", held)
		return err
	}
	s.add(ref, Deleted, s.adviceToKeep(ref), "%s.", s.describeDeletion(ref))
	return nil
}

func (s *survey) addHolder(ref kube.Ref, along string, held contents) {
	fate := Deleted
	if held.empty {
		fate = DeletedEmpty
	}
	s.add(ref, fate, s.adviceToKeep(ref), "%s, %s. %s", s.describeDeletion(ref), along, held.text)
}

func (s *survey) dropSet(ctx context.Context, ref kube.Ref, set *appsv1.StatefulSet) error {
	mayShrink := s.unknown && kube.DeletesClaimsWhenScaled(set)
	if !kube.DeletesClaims(set) && !mayShrink {
		return nil
	}
	claims, err := s.claimsOf(ctx, set)
	for _, claim := range claims {
		if kube.DeletesClaims(set) {
			s.add(claim, Deleted, s.adviceToKeep(ref), "%s, and has whenDeleted: Delete, which deletes %s %s.", s.describeDeletion(ref), claim.Kind, claim.Name)
		} else {
			s.add(claim, Deleted, "To keep it, first deploy whenScaled: Retain.",
				"Helm has stored nothing of this upgrade, so it cannot be told whether it scales %s down. That has whenScaled: Delete, which deletes %s %s.",
				ref, claim.Kind, claim.Name)
		}
	}
	return err
}

// scale records the claims that a StatefulSet would delete because the upgrade scales it down.
func (s *survey) scale(ctx context.Context, obj release.Object) error {
	ref := kube.RefTo(obj.Want)
	if !ref.Is(kube.StatefulSets) {
		return nil
	}
	old, set := kube.As[appsv1.StatefulSet](obj.Base), kube.As[appsv1.StatefulSet](obj.Want)
	if set.Spec.Replicas == nil && old.Spec.Replicas != nil {
		// If the chart no longer sets the replicas, they fall back to 1.
		set.Spec.Replicas = new(int32(1))
	}
	if !kube.DeletesClaimsWhenScaled(set) || set.Spec.Replicas == nil {
		return nil
	}
	claims, err := s.claimsOf(ctx, old)
	for _, claim := range claims {
		if place := kube.Ordinal(claim.Name) - kube.FirstOrdinal(set); place < 0 || place >= int(*set.Spec.Replicas) {
			s.add(claim, Deleted, "To keep it, keep the old size in the chart, or set whenScaled to Retain.",
				"%s would be scaled down, and has whenScaled: Delete, which deletes %s %s.", ref, claim.Kind, claim.Name)
		}
	}
	return err
}

func (s *survey) claimsOf(ctx context.Context, set *appsv1.StatefulSet) (made []kube.Ref, _ error) {
	if len(set.Spec.VolumeClaimTemplates) == 0 {
		return nil, nil
	}
	claims, err := s.claimsIn(ctx, set.Namespace)
	for _, claim := range claims {
		if _, its := kube.TemplateOf(set, claim.Name); its {
			made = append(made, kube.Claims.In(set.Namespace).Named(claim.Name))
		}
	}
	return made, err
}

func examples(names []string) string {
	return kube.Shorten(strings.Join(names[:min(len(names), 3)], ", "), 200)
}
