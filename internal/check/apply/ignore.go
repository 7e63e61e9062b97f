package apply

import (
	"fmt"

	"github.com/fluxcd/pkg/apis/kustomize"
	"github.com/fluxcd/pkg/ssa/jsondiff"
	"github.com/go-openapi/jsonpointer"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// keepIgnored gives an object the live values of the fields in the Kustomization's spec.ignore.
func (a *Applier) keepIgnored(next, live *kube.Object) error {
	for _, rule := range a.Kustomization.Spec.Ignore {
		target := ptr.Deref(rule.Target, kustomize.Selector{})
		selector, err := jsondiff.NewSelectorRegex(&jsondiff.Selector{
			Group: target.Group, Version: target.Version, Kind: target.Kind, Namespace: target.Namespace, Name: target.Name,
			AnnotationSelector: target.AnnotationSelector, LabelSelector: target.LabelSelector,
		})
		if err != nil {
			return fmt.Errorf("spec.ignore: %w", err)
		}
		if !selector.MatchUnstructured(next) {
			continue
		}
		for _, path := range rule.Paths {
			pointer, err := jsonpointer.New(path)
			if err != nil {
				return fmt.Errorf("spec.ignore: %w", err)
			}
			if value, _, err := pointer.Get(live.Object); err == nil {
				// If the field's parent is gone, Flux cannot put it back either.
				_, _ = pointer.Set(next.Object, value)
			} else if err := jsondiff.ApplyPatchToUnstructured(next, jsondiff.GenerateRemovePatch(path)); err != nil {
				return fmt.Errorf("spec.ignore: %w", err)
			}
		}
	}
	return nil
}
