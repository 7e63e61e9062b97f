package statefulset

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// Lagging returns a blocker for each claim that is to follow the template of one of the release's live StatefulSets.
// A blocker has a Cause only if its repair would undo a change that was made by hand.
func Lagging(ctx context.Context, d *remedy.Draft) (found []*remedy.Blocker, _ error) {
	listed := map[string][]*kube.Object{}
	for _, obj := range d.Target.Objects {
		ref := kube.RefTo(obj.Want)
		if !ref.Is(kube.StatefulSets) || kube.IsBlank(kube.Value(obj.Want, "spec.volumeClaimTemplates")) {
			continue
		}
		live, err := ref.Get(ctx, d.Client)
		if err != nil {
			return nil, err
		}
		if live == nil || live.GetDeletionTimestamp() != nil || !d.Owner.Owns(live) {
			continue
		}
		if _, known := listed[ref.Namespace]; !known {
			if listed[ref.Namespace], err = claimsIn(ctx, d, ref.Namespace); err != nil {
				return nil, err
			}
		}
		set := kube.As[appsv1.StatefulSet](live)
		for _, existing := range listed[ref.Namespace] {
			if b, err := lagOf(ctx, d, set, existing); err != nil {
				return nil, err
			} else if b != nil {
				found = append(found, b)
			}
		}
	}
	return found, nil
}

// lagOf returns nil for a claim that is to stay as it is.
func lagOf(ctx context.Context, d *remedy.Draft, set *appsv1.StatefulSet, existing *kube.Object) (*remedy.Blocker, error) {
	template, made := kube.TemplateOf(set, existing.GetName())
	if !made || existing.GetDeletionTimestamp() != nil || d.Holds(kube.RefTo(existing)) {
		return nil, nil
	}
	b, err := templateBlocker(d, existing, template, set.Name)
	switch {
	case err != nil || len(b.Fields) == 0:
		return nil, err
	case !d.MigrateClaims:
		return expansion(ctx, d, b), nil
	}
	// No failed revision says what has changed. The field managers tell a changed template from a changed claim.
	larger := kube.As[corev1.PersistentVolumeClaim](existing).Spec.Resources.Requests.Storage().Cmp(*template.Spec.Resources.Requests.Storage()) > 0
	if editorOf(existing, sizeField) == "" {
		b.Deployed = existing
	} else if larger && len(b.Fields) == 1 {
		// A claim that was grown by hand is ahead of its template.
		return nil, nil
	}
	for _, field := range b.Fields {
		if editor := editorOf(existing, field); editor != "" && field != sizeField {
			b.Cause = fmt.Sprintf("The StatefulSet has not set %s: %s has.", field, editor)
		}
	}
	d.MigratesTemplateClaims = true
	return b, nil
}

// editorOf returns who has set a claim's field, unless that is known to be the StatefulSet's controller or one of our plans.
func editorOf(existing *kube.Object, field string) string {
	managers := kube.ManagersOf(existing, strings.Split(field, ".")...)
	if len(managers) == 0 {
		return "somebody else"
	}
	// Some distributions have their own name for kube-controller-manager, which also sets a claim's phase.
	own := append(kube.ManagersOf(existing, "status", "phase"), "kube-controller-manager", v1alpha1.Component)
	return strings.Join(slices.DeleteFunc(managers, func(manager string) bool { return slices.Contains(own, manager) }), ", ")
}
