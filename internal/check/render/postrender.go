package render

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/provider"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// postRender returns the manifest and the hooks. The release's strategy says whether the hooks are post-rendered too.
func (j Job) postRender(documents []string) (objects, hooks []*kube.Object, _ error) {
	// This also bounds what aliases expand to, which kustomize does not.
	raw, err := release.Parse(strings.Join(documents, "\n---\n"), j.Ref.Namespace)
	if err != nil {
		return nil, nil, fmt.Errorf("reading the rendered objects: %w", err)
	}
	strategy := cmp.Or(j.Release.GetPostRenderStrategy(), helmv2.PostRenderStrategyCombined)
	if j.Past.Helm3 || j.Renderer.Helm3Defaults && j.Release.GetPostRenderStrategy() == "" {
		strategy = helmv2.PostRenderStrategyNoHooks
	}
	var together, apart []*yaml.RNode
	for _, document := range documents {
		parsed, err := kio.ParseAll(document)
		if err != nil {
			return nil, nil, fmt.Errorf("reading the rendered objects: %w", err)
		}
		for _, node := range parsed {
			if _, isHook := node.GetAnnotations()[release.HookAnnotation]; isHook && strategy != helmv2.PostRenderStrategyCombined {
				apart = append(apart, node)
			} else {
				together = append(together, node)
			}
		}
	}
	if objects, err = j.runPostRenderers(together); err != nil {
		return nil, nil, err
	}
	switch strategy {
	case helmv2.PostRenderStrategyNoHooks:
		hooks = slices.DeleteFunc(raw, func(obj *kube.Object) bool { return !release.IsHook(obj) })
	case helmv2.PostRenderStrategySeparate:
		hooks, err = j.runPostRenderers(apart)
	}
	// Helm tells hooks from the rest only now, so a post-renderer can turn one into the other.
	all := slices.Concat(objects, hooks)
	hooks = slices.DeleteFunc(slices.Clone(all), func(obj *kube.Object) bool { return !release.IsHook(obj) })
	return slices.DeleteFunc(all, release.IsHook), hooks, err
}

// runPostRenderers passes documents through kustomize even with no post-renderer, as Flux does. That makes a plain yes a string.
func (j Job) runPostRenderers(nodes []*yaml.RNode) ([]*kube.Object, error) {
	text, err := kio.StringAll(nodes)
	if err != nil || len(nodes) == 0 {
		return nil, err
	}
	for i, step := range j.Release.Spec.PostRenderers {
		if step.Kustomize != nil {
			if text, err = kustomize(text, *step.Kustomize); err != nil {
				return nil, fmt.Errorf("post-renderer %d: %w", i+1, err)
			}
		}
	}
	resources, err := resmap.NewFactory(provider.NewDefaultDepProvider().GetResourceFactory()).NewResMapFromBytes([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("reading the rendered objects: %w", err)
	}
	final, err := resources.AsYaml()
	if err != nil {
		return nil, fmt.Errorf("reading the rendered objects: %w", err)
	}
	objects, err := release.Parse(string(final), j.Ref.Namespace)
	common := ptr.Deref(j.Release.Spec.CommonMetadata, helmv2.CommonMetadata{})
	for _, obj := range objects {
		merge(obj, "metadata.labels", labels.Merge(common.Labels, flux.Owner(j.Release).Labels()))
		merge(obj, "metadata.annotations", common.Annotations)
	}
	return objects, err
}

// merge keeps entries that are not strings, so that the API server can refuse them.
func merge(obj *kube.Object, path string, entries map[string]string) {
	for key, value := range entries {
		if kube.Value(obj, path) == nil {
			kube.Set(obj, path, map[string]any{})
		}
		if all, ok := kube.Value(obj, path).(map[string]any); ok {
			all[key] = value
		}
	}
}

func kustomize(manifest string, step helmv2.Kustomize) (string, error) {
	const rendered = "rendered.yaml"
	// Flux's types encode to the same JSON as kustomize's own.
	kustomization, err := json.Marshal(map[string]any{"resources": []string{rendered}, "patches": step.Patches, "images": step.Images})
	files := filesys.MakeFsInMemory()
	if err := errors.Join(err, files.WriteFile(rendered, []byte(manifest)), files.WriteFile(konfig.DefaultKustomizationFileName(), kustomization)); err != nil {
		return "", err
	}
	return input.Build(files, ".")
}
