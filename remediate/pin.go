package remediate

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/apis/kustomize"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// Pin is the alternative to repairing a blocker: it keeps the refused fields as they are.
type Pin struct {
	Object string `json:"object"`
	// Patches are for a post-renderer, and the server has accepted their result in a dry run.
	Patches []kustomize.Patch `json:"patches,omitempty"`
	// Values are lines such as "a.b: c". A render has shown that each has the same effect as the patches.
	Values []string `json:"values,omitempty"`
	// Obstacle says why there is no patch.
	Obstacle string `json:"obstacle,omitempty"`

	// Kept is the chart's object with the patches, which change it at Paths.
	Kept  *kube.Object `json:"-"`
	Paths []string     `json:"-"`
}

const podLabels = "spec.template.metadata.labels"

// pin returns a blocker's Pin. It prefers the deployed revision's values, which are as the user wrote them, to the live object's.
func (p *planner) pin(ctx context.Context, b *remedy.Blocker) (Pin, error) {
	pin := Pin{Object: b.String(), Obstacle: "No patch of its refused fields makes the server accept it."}
	i := slices.IndexFunc(p.Target.Objects, func(obj release.Object) bool { return kube.RefTo(obj.Want).ID() == b.ID() })
	switch {
	case b.Kind == "Secret":
		pin.Obstacle = "A patch would hold the Secret's values."
		return pin, nil
	case i < 0 || b.Shown != nil || len(b.Fields) == 0:
		pin.Obstacle = "A patch cannot help, because no field that the chart changes is the cause."
		return pin, nil
	}
	obj := p.Target.Objects[i]
	for _, paths := range pinnable(b, obj.Want) {
		for _, from := range []*kube.Object{obj.Base, b.Live} {
			kept := obj.Want.DeepCopy()
			kube.Take(kept, from, paths...)
			if selector, ok := kube.Value(kept, "spec.selector.matchLabels").(map[string]any); ok && slices.Contains(paths, "spec.selector") {
				if now, ok := kube.Value(kept, podLabels).(map[string]any); ok {
					maps.Copy(now, selector)
				}
			}
			changed := slices.DeleteFunc(append(slices.Clone(paths), podLabels), func(path string) bool { return kube.Same(kept, obj.Want, path) })
			if len(changed) == 0 {
				continue
			}
			if err := p.Target.Method.DryRun(ctx, p.Client, release.Object{Want: kept, Base: obj.Base}, b.Live); kube.IsAnswer(err) {
				continue
			} else if err != nil {
				return pin, kube.Redact(b.Kind, err)
			}
			pin.Obstacle = p.dangling(obj.Want, kept, changed)
			if pin.Obstacle != "" {
				return pin, nil
			}
			patches := append([]kustomize.Patch{p.patchFor(obj.Want, kept, changed...)}, p.reselect(obj.Want, kept)...)
			return Pin{Object: pin.Object, Patches: patches, Kept: kept, Paths: changed}, nil
		}
	}
	return pin, nil
}

// dangling says why a kept value would refer to something that the upgrade removes, or returns "". A dry run does not show that.
func (p *planner) dangling(want, kept *kube.Object, paths []string) string {
	templates := func(obj *kube.Object) (names []string) {
		for _, template := range kube.As[appsv1.StatefulSet](obj).Spec.VolumeClaimTemplates {
			names = append(names, template.Name)
		}
		return names
	}
	if kube.RefTo(want).Is(kube.StatefulSets) && !slices.Equal(templates(want), templates(kept)) {
		return "The chart adds, removes or renames a claim template, so with the old templates its pods would mount the wrong claims."
	}
	for _, path := range paths {
		for _, old := range p.Target.Dropped {
			name := kube.JSON(old.GetName())
			if !strings.Contains(strings.ToLower(path), "selector") && path != podLabels &&
				strings.Contains(kube.JSON(kube.Value(kept, path)), name) && !strings.Contains(kube.JSON(kube.Value(want, path)), name) {
				return fmt.Sprintf("Its %s would go on naming %s %s, which the upgrade deletes.", path, old.GetKind(), old.GetName())
			}
		}
	}
	return ""
}

// pinnable returns the sets of paths that are worth trying to keep, smallest first.
func pinnable(b *remedy.Blocker, want *kube.Object) [][]string {
	var fields []string
	for _, path := range b.Fields {
		if b.Row != nil {
			if f, listed := b.Row.Field(path); listed {
				fields = append(fields, f.Paths()...)
				continue
			}
		}
		path, _, _ = strings.Cut(path, "[")
		if strings.Contains(path, ".") {
			fields = append(fields, path)
		}
	}
	sets := [][]string{fields}
	if b.Row != nil && len(b.Row.Fields) > 0 {
		if b.Row.Pins != nil && b.Target != nil {
			sets = append(sets, slices.Concat(fields, []string{"spec.type"}))
		}
		return sets
	}
	// A custom kind's rule may name no field, so each field of the spec is tried.
	spec, _ := kube.Value(want, "spec").(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(spec)) {
		sets = slices.Insert(sets, 0, []string{"spec." + key})
	}
	return sets
}

// reselect returns the patches that keep the chart's Services selecting pods whose labels a pin has changed.
func (p *planner) reselect(want, kept *kube.Object) (patches []kustomize.Patch) {
	labelsOf := func(obj *kube.Object) labels.Set {
		set, _, _ := unstructured.NestedStringMap(obj.Object, strings.Split(podLabels, ".")...)
		return set
	}
	for _, obj := range p.Target.Objects {
		if !kube.RefTo(obj.Want).Is(kube.Services) || obj.Want.GetNamespace() != want.GetNamespace() {
			continue
		}
		keys := kube.As[corev1.Service](obj.Want).Spec.Selector
		if selector := labels.SelectorFromSet(keys); selector.Matches(labelsOf(want)) && !selector.Matches(labelsOf(kept)) {
			following, selector := obj.Want.DeepCopy(), map[string]any{}
			for key := range keys {
				selector[key] = labelsOf(kept)[key]
			}
			kube.Set(following, "spec.selector", selector)
			patches = append(patches, p.patchFor(obj.Want, following, "spec.selector"))
		}
	}
	return patches
}

// patchFor returns the JSON patch that gives an object another's values at some paths.
func (p *planner) patchFor(want, kept *kube.Object, paths ...string) kustomize.Patch {
	var operations []map[string]any
	patched := want.DeepCopy()
	for _, path := range paths {
		// A JSON patch can add a field only if its parent exists.
		for i := strings.LastIndex(path, "."); i > 0 && kube.Value(patched, path[:i]) == nil; i = strings.LastIndex(path, ".") {
			path = path[:i]
		}
		if kube.Same(patched, kept, path) {
			continue
		}
		operation := map[string]any{"op": "remove", "path": "/" + strings.ReplaceAll(path, ".", "/")}
		if value := kube.Value(kept, path); value != nil {
			operation["op"], operation["value"] = "add", value
		}
		kube.Take(patched, kept, path)
		operations = append(operations, operation)
	}
	// Encoding what was decoded from JSON cannot fail.
	text, _ := yaml.Marshal(operations)
	kind := want.GroupVersionKind()
	target := &kustomize.Selector{Group: kind.Group, Kind: kind.Kind, Name: regexp.QuoteMeta(want.GetName())}
	// The release's own namespace is left out of the target, since the rendered object may not name it.
	if namespace := want.GetNamespace(); namespace != p.Release.Namespace {
		target.Namespace = namespace
	}
	return kustomize.Patch{Patch: string(text), Target: target}
}
