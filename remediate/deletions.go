package remediate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/release"
)

const keepAdvice = "To keep it, first deploy it with the annotation helm.sh/resource-policy: keep."

func (p *planner) loses(format string, args ...any) {
	p.plan.Summary.Deletions = append(p.plan.Summary.Deletions, fmt.Sprintf(format, args...))
}

// findDeletions lists the data that the upgrade would delete or leave behind, with no failure to stop it.
func (p *planner) findDeletions(ctx context.Context) error {
	for _, old := range p.Target.Dropped {
		if err := p.drop(ctx, old, true); err != nil {
			return err
		}
	}
	for _, obj := range p.Target.Objects {
		if obj.New || !kube.RefTo(obj.Want).Is(kube.StatefulSets) {
			continue
		}
		old, set := kube.As[appsv1.StatefulSet](obj.Base), kube.As[appsv1.StatefulSet](obj.Want)
		policy := ptr.Deref(set.Spec.PersistentVolumeClaimRetentionPolicy, appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
		if set.Spec.Replicas == nil && old.Spec.Replicas != nil {
			// A size that the chart drops falls back to the default.
			set.Spec.Replicas = new(int32(1))
		}
		if policy.WhenScaled != appsv1.DeletePersistentVolumeClaimRetentionPolicyType || set.Spec.Replicas == nil {
			continue
		}
		claims, err := p.claimsOf(ctx, old)
		if err != nil {
			return err
		}
		first := int(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
		if claims = slices.DeleteFunc(claims, func(name string) bool {
			return kube.Ordinal(name) >= first && kube.Ordinal(name) < first+int(*set.Spec.Replicas)
		}); len(claims) > 0 {
			p.loses("%s would be scaled down, and has whenScaled: Delete, which deletes %s.", kube.RefTo(obj.Want), listClaims(claims))
		}
	}
	return nil
}

func (p *planner) foreseeUninstall(ctx context.Context, former release.Ref, next []*kube.Object) error {
	p.Target = &release.Target{}
	for _, obj := range next {
		p.Target.Objects = append(p.Target.Objects, release.Object{Want: obj})
	}
	p.note("The release's name, namespace, storage or chart name changes, so Flux would uninstall it and install it anew. No update is checked.")
	objects, err := release.Deployed(ctx, p.Client, former)
	for _, old := range objects {
		if err == nil {
			err = p.drop(ctx, old, false)
		}
	}
	return err
}

// drop looks at an object that Helm would delete. An upgrade takes the policy from the live object, and an uninstall from the manifest.
func (p *planner) drop(ctx context.Context, old *kube.Object, inUpgrade bool) error {
	ref := kube.RefTo(old)
	if !ref.HoldsData() && !ref.Is(kube.StatefulSets) {
		return nil
	}
	if !ref.Is(kube.Claims) && !ref.Is(kube.StatefulSets) {
		ref.Namespace = ""
	}
	live, err := ref.Get(ctx, p.Client)
	if apierrors.IsForbidden(err) {
		live = old
	} else if live == nil {
		return err
	}
	if inUpgrade && release.IsKeptInUpgrade(live) || !inUpgrade && release.IsKept(old) {
		return nil
	}
	switch {
	case ref.Is(kube.StatefulSets):
		return p.dropSet(ctx, ref, kube.As[appsv1.StatefulSet](live))
	case ref.Is(kube.Definitions):
		p.loses("%s would be deleted, and with it every object of its kind. %s", ref, keepAdvice)
	case ref.Kind == "Namespace":
		p.loses("%s would be deleted, with all that is in it. %s", ref, keepAdvice)
	default:
		p.loses("%s would be deleted. %s", ref, keepAdvice)
	}
	return nil
}

func (p *planner) dropSet(ctx context.Context, ref kube.Ref, set *appsv1.StatefulSet) error {
	claims, err := p.claimsOf(ctx, set)
	if len(claims) > 0 && kube.DeletesClaims(set) {
		p.loses("%s would be deleted, and has whenDeleted: Delete, which deletes %s.", ref, listClaims(claims))
	} else if claims = slices.DeleteFunc(claims, func(name string) bool { return p.isTakenUp(set.Namespace, name) }); len(claims) > 0 {
		p.loses("%s would be deleted, and nothing in the chart would use %s. The data stays, but a StatefulSet of another name starts empty.",
			ref, listClaims(claims))
	}
	return err
}

// isTakenUp reports whether a workload of the target would mount a claim.
func (p *planner) isTakenUp(namespace, claim string) bool {
	return slices.ContainsFunc(p.Target.Objects, func(obj release.Object) bool {
		if obj.Want.GetNamespace() != namespace || kube.Value(obj.Want, "spec.template.spec") == nil {
			return false
		}
		// The other workloads keep their pod template in the same place.
		set := kube.As[appsv1.StatefulSet](obj.Want)
		_, made := kube.TemplateOf(set, claim)
		return made || slices.ContainsFunc(set.Spec.Template.Spec.Volumes, func(v corev1.Volume) bool {
			return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim
		})
	})
}

func (p *planner) claimsOf(ctx context.Context, set *appsv1.StatefulSet) (names []string, _ error) {
	if len(set.Spec.VolumeClaimTemplates) == 0 {
		return nil, nil
	}
	var claims corev1.PersistentVolumeClaimList
	err := p.Client.List(ctx, &claims, client.InNamespace(set.Namespace))
	for _, claim := range claims.Items {
		if _, made := kube.TemplateOf(set, claim.Name); made {
			names = append(names, claim.Name)
		}
	}
	return names, err
}

func listClaims(names []string) string {
	return kube.Claims.Kind + " " + kube.Shorten(strings.Join(names, ", "), 300)
}
