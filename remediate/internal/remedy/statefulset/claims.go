package statefulset

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim"
)

const sizeField = "spec.resources.requests.storage"

// planTemplateClaims says how the existing claims differ from the new templates, and has them follow as far as the release asks.
func planTemplateClaims(ctx context.Context, d *remedy.Draft, set *remedy.Blocker, live, repaired, deployed *appsv1.StatefulSet) (string, error) {
	if len(live.Spec.VolumeClaimTemplates)+len(repaired.Spec.VolumeClaimTemplates) == 0 {
		return "", nil
	}
	// A set that was once larger has left claims of any ordinal, so only a list finds them all.
	claims, err := claimsIn(ctx, d, live.Namespace)
	if err != nil {
		return "", err
	}
	var kept, deferred, unused []string
	for _, existing := range claims {
		if d.Moves(kube.RefTo(existing)) {
			continue
		}
		name := existing.GetName()
		template, stays := kube.TemplateOf(repaired, name)
		if !stays {
			if _, was := kube.TemplateOf(live, name); was {
				unused = append(unused, name)
			}
			continue
		}
		b, err := templateBlocker(d, existing, template, live.Name)
		switch {
		case err != nil:
			return "", err
		case len(b.Fields) == 0 || d.Holds(b.Ref):
			// A claim that the chart itself holds follows the chart.
			continue
		case d.MigrateClaims:
			d.MigratesTemplateClaims = true
			if before, found := kube.TemplateOf(deployed, name); found {
				b.Deployed = &kube.Object{Object: map[string]any{}}
				kube.Set(b.Deployed, sizeField, before.Spec.Resources.Requests.Storage().String())
			}
			set.Further = append(set.Further, b)
			continue
		}
		grown := expansion(ctx, d, b)
		if grown == nil || len(b.Fields) > 1 {
			kept = append(kept, fmt.Sprintf("%s (%s)", name, kube.DescribeClaim(kube.As[corev1.PersistentVolumeClaim](existing))))
		}
		if grown != nil && d.DefersExpansion {
			deferred = append(deferred, name)
		} else if grown != nil {
			d.MayDeferExpansion, set.Further = true, append(set.Further, grown)
		}
	}
	var text string
	if len(kept) > 0 {
		how := "stay as they are, unlike the new template"
		if len(set.Further)+len(deferred) > 0 {
			how = "will still differ from the new template"
		}
		text = fmt.Sprintf("These claims %s: %s. To change them, set %s to %s, before or after this repair.",
			how, kube.Shorten(strings.Join(kept, ", "), 300), v1alpha1.StatefulSetClaimsAnnotation, v1alpha1.ClaimsMigrate)
	}
	if len(deferred) > 0 {
		text = kube.Sentences(text, fmt.Sprintf("These claims keep their size for now, and get a plan for %s once the release is Ready: %s.",
			v1alpha1.ExpandPVC, kube.Shorten(strings.Join(deferred, ", "), 200)))
	}
	if len(unused) > 0 {
		text = kube.Sentences(text, "These claims are kept, but no longer used: "+kube.Shorten(strings.Join(unused, ", "), 200)+".")
	}
	return text, nil
}

// claimsIn returns a namespace's claims, lowest ordinal first.
func claimsIn(ctx context.Context, d *remedy.Draft, namespace string) ([]*kube.Object, error) {
	claims, err := kube.Claims.In(namespace).List(ctx, d.Client)
	slices.SortStableFunc(claims, func(a, b *kube.Object) int { return cmp.Compare(kube.Ordinal(a.GetName()), kube.Ordinal(b.GetName())) })
	return claims, err
}

// expansion returns the blocker for growing a claim, or nil if it need not, cannot or may not grow.
func expansion(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) *remedy.Blocker {
	if d.KeepClaims || !d.Permits(v1alpha1.ExpandPVC) {
		return nil
	}
	return claim.Expansion(ctx, d, b)
}

// templateBlocker compares a claim with its template. It ignores the fields that the template leaves out.
func templateBlocker(d *remedy.Draft, live *kube.Object, template *corev1.PersistentVolumeClaim, statefulSet string) (*remedy.Blocker, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(template)
	if err != nil {
		return nil, err
	}
	b := d.Table.NewBlocker(live)
	b.Target, b.MadeBy = &kube.Object{Object: content}, statefulSet
	b.Target.SetGroupVersionKind(live.GroupVersionKind())
	for _, f := range b.Row.Fields {
		if (!f.Never || f.Path == "spec.volumeMode") && kube.Value(b.Target, f.Path) != nil && b.Changed(f) {
			b.Fields = append(b.Fields, f.Path)
			if f.Never {
				b.Advice = b.Row.Advice([]string{f.Path})
			}
		}
	}
	return b, nil
}

func showTemplates(value any) string {
	var parts []string
	for _, template := range kube.Items(value) {
		decoded := kube.Decode[corev1.PersistentVolumeClaim](template)
		parts = append(parts, decoded.Name+" ("+kube.DescribeClaim(decoded)+")")
	}
	return strings.Join(parts, ", ")
}
