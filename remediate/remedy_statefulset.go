package remediate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/release"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
	"github.com/helm-remediator/helm-remediator/remediate/volume"
)

func statefulSetSteps(change *replace.Change, into *stages) {
	into.replacements = append(into.replacements, change.RecreateStatefulSet()...)
}

func planStatefulSet(ctx context.Context, p *planner, b *blocker) (string, error) {
	live, graft := replace.As[appsv1.StatefulSet](b.live), replace.As[appsv1.StatefulSet](b.graft())
	if err := p.replacement(ctx, b); err != nil {
		return "", err
	}
	p.needs = append(p.needs, step.Needs(b.Namespace, "pods", "list", "watch")...)
	replicas, err := replace.Replicas(ctx, p.Cluster.Client, live)
	if err != nil {
		return "", err
	}
	var misfits []string
	for _, replica := range replicas {
		if replica.Misfit(graft) {
			misfits = append(misfits, replica.Name)
		}
	}
	pods := "Its pods keep running."
	if len(misfits) > 0 && graft.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
		pods = "Its strategy is OnDelete, so you have to delete these pods afterwards, in this order: " + strings.Join(misfits, ", ") + "."
	} else if len(misfits) > 0 {
		pods = "These pods are replaced one by one: " + strings.Join(misfits, ", ") + "."
		p.needs = append(p.needs, step.Needs(b.Namespace, "pods", "delete")...)
	}
	claims, err := planTemplateClaims(ctx, p, live, graft)
	return sentences(pods, claims, deselected(ctx, p, b)), err
}

// planTemplateClaims says how the existing claims differ from the new templates, and migrates them if asked to.
func planTemplateClaims(ctx context.Context, p *planner, live, graft *appsv1.StatefulSet) (string, error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaimList"))
	if err := p.Cluster.Client.List(ctx, list, client.InNamespace(live.Namespace)); err != nil {
		return "", err
	}
	slices.SortStableFunc(list.Items, func(a, b unstructured.Unstructured) int {
		return cmp.Compare(volume.Ordinal(a.GetName()), volume.Ordinal(b.GetName()))
	})
	var kept, unused []string
	for i := range list.Items {
		claim := &list.Items[i]
		template, stays := volume.TemplateOf(graft, claim.GetName())
		if !stays {
			if _, was := volume.TemplateOf(live, claim.GetName()); was {
				unused = append(unused, claim.GetName())
			}
			continue
		}
		b, err := templateBlocker(claim, template, live.Name)
		switch {
		case err != nil:
			return "", err
		case len(b.Fields) == 0 || p.holds(claim):
		case p.MigrateClaims:
			if claim.GetLabels()[step.NameLabel] != "" {
				b.advice = cmp.Or(p.ownershipAdvice(b), b.advice)
			}
			if err := p.prescribe(ctx, b); err != nil {
				return "", err
			}
		default:
			kept = append(kept, fmt.Sprintf("%s (%s)", claim.GetName(), volume.Describe(replace.As[corev1.PersistentVolumeClaim](claim))))
		}
	}
	var text string
	if len(kept) > 0 {
		text = fmt.Sprintf("These claims stay as they are, unlike the new template: %s. To change them, set %s to %s.",
			step.Shorten(strings.Join(kept, ", "), 300), v1alpha1.StatefulSetClaimsAnnotation, v1alpha1.ClaimsMigrate)
	}
	if len(unused) > 0 {
		text = sentences(text, "These claims are kept, but no longer used: "+step.Shorten(strings.Join(unused, ", "), 200)+".")
	}
	return text, nil
}

// holds reports whether the chart itself holds an object, which then follows the chart and not a template.
func (p *planner) holds(obj *unstructured.Unstructured) bool {
	return slices.ContainsFunc(p.target.Objects, func(o release.Object) bool { return replace.RefTo(o.Want) == replace.RefTo(obj) })
}

// templateBlocker compares a claim with its template. What the template leaves out may be anything.
func templateBlocker(claim *unstructured.Unstructured, template *corev1.PersistentVolumeClaim, statefulSet string) (*blocker, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(template)
	if err != nil {
		return nil, err
	}
	b := &blocker{
		Change: replace.Change{Ref: replace.RefTo(claim), UID: claim.GetUID(), Target: &unstructured.Unstructured{Object: content}},
		live:   claim, kind: kindOf(claim.GroupVersionKind()), statefulSet: statefulSet,
	}
	b.Target.SetGroupVersionKind(claim.GroupVersionKind())
	for _, f := range b.kind.fields {
		if (f.remedy != "" || f.path == "spec.volumeMode") && replace.Value(b.Target, f.path) != nil && b.changed(f) {
			if b.Fields = append(b.Fields, f.path); f.remedy == "" {
				b.advice = adviceFor(b.Kind, []string{f.path})
			}
		}
	}
	return b, nil
}
