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
)

// planTemplateClaims says how the existing claims differ from the new templates, and migrates them if asked to.
func planTemplateClaims(ctx context.Context, d *remedy.Draft, set *remedy.Blocker, live, repaired, deployed *appsv1.StatefulSet) (string, error) {
	claims, err := kube.Claims.In(live.Namespace).List(ctx, d.Client)
	if err != nil {
		return "", err
	}
	slices.SortStableFunc(claims, func(a, b *kube.Object) int { return cmp.Compare(kube.Ordinal(a.GetName()), kube.Ordinal(b.GetName())) })
	var kept, unused []string
	for _, claim := range claims {
		template, stays := kube.TemplateOf(repaired, claim.GetName())
		if !stays {
			if _, was := kube.TemplateOf(live, claim.GetName()); was {
				unused = append(unused, claim.GetName())
			}
			continue
		}
		b, err := templateBlocker(d, claim, template, live.Name)
		switch {
		case err != nil:
			return "", err
		case len(b.Fields) == 0 || d.Holds(b.Ref):
			// A claim that the chart itself holds follows the chart.
		case d.MigrateClaims:
			d.MigratesTemplateClaims = true
			if before, found := kube.TemplateOf(deployed, claim.GetName()); found {
				b.Deployed = &kube.Object{Object: map[string]any{}}
				kube.Set(b.Deployed, "spec.resources.requests.storage", before.Spec.Resources.Requests.Storage().String())
			}
			set.Further = append(set.Further, b)
		default:
			kept = append(kept, fmt.Sprintf("%s (%s)", claim.GetName(), kube.DescribeClaim(kube.As[corev1.PersistentVolumeClaim](claim))))
		}
	}
	var text string
	if len(kept) > 0 {
		text = fmt.Sprintf("These claims stay as they are, unlike the new template: %s. To change them, set %s to %s.",
			kube.Shorten(strings.Join(kept, ", "), 300), v1alpha1.StatefulSetClaimsAnnotation, v1alpha1.ClaimsMigrate)
	}
	if len(unused) > 0 {
		text = kube.Sentences(text, "These claims are kept, but no longer used: "+kube.Shorten(strings.Join(unused, ", "), 200)+".")
	}
	return text, nil
}

// templateBlocker compares a claim with its template. It ignores the fields that the template leaves out.
func templateBlocker(d *remedy.Draft, claim *kube.Object, template *corev1.PersistentVolumeClaim, statefulSet string) (*remedy.Blocker, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(template)
	if err != nil {
		return nil, err
	}
	b := d.Table.NewBlocker(claim)
	b.Target, b.MadeBy = &kube.Object{Object: content}, statefulSet
	b.Target.SetGroupVersionKind(claim.GroupVersionKind())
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
		claim := kube.Decode[corev1.PersistentVolumeClaim](template)
		parts = append(parts, claim.Name+" ("+kube.DescribeClaim(claim)+")")
	}
	return strings.Join(parts, ", ")
}
