package claim

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// definition is what a release says of one of its claims.
type definition struct {
	// claim is the claim as Helm or the StatefulSet would create it, or nil if neither would.
	claim *kube.Object
	// statefulSet is set if the claim is the release's only through that StatefulSet's template.
	statefulSet string
}

// definitionOf looks for a claim in the manifest, and then in the StatefulSets' templates. The live claim may be nil.
func definitionOf(ctx context.Context, d *remedy.Draft, ref kube.Ref, live *kube.Object) (found definition, _ error) {
	if i := slices.IndexFunc(d.Target.Objects, func(o release.Object) bool { return kube.RefTo(o.Want) == ref }); i >= 0 {
		found.claim = d.Target.Objects[i].Want
	}
	if found.claim != nil && (live == nil || d.Owner.Owns(live)) {
		return found, nil
	}
	var sets appsv1.StatefulSetList
	if err := d.Client.List(ctx, &sets, client.InNamespace(ref.Namespace), client.MatchingLabels(d.Owner.Labels())); err != nil {
		return found, err
	}
	for _, set := range sets.Items {
		template, made := kube.TemplateOf(&set, ref.Name)
		if !made {
			continue
		}
		if live == nil || !d.Owner.Owns(live) {
			found.statefulSet = set.Name
		}
		if found.claim != nil {
			break
		}
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(template)
		if err != nil {
			return found, err
		}
		found.claim = kube.Fresh(&kube.Object{Object: content})
		found.claim.SetGroupVersionKind(ref.GroupVersionKind())
		found.claim.SetNamespace(ref.Namespace)
		found.claim.SetName(ref.Name)
		found.claim.SetLabels(labels.Merge(template.Labels, set.Spec.Selector.MatchLabels))
	}
	return found, nil
}

// recreated returns a deleted claim as the server would create it now, with its default class and its field managers.
func (d definition) recreated(ctx context.Context, c client.Writer) (_ *kube.Object, err error) {
	claim := d.claim.DeepCopy()
	if d.statefulSet != "" {
		err = c.Create(ctx, claim, client.DryRunAll)
	} else {
		err = c.Apply(ctx, client.ApplyConfigurationFromUnstructured(claim), client.FieldOwner("helm-controller"), client.DryRunAll)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is gone, and cannot be created again: %w", kube.RefTo(d.claim), err)
	}
	// A dry run makes these up, and a plan's ID must not change with them.
	kube.Unset(claim, "metadata.uid", "metadata.creationTimestamp")
	return claim, nil
}
