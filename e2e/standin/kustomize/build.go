package kustomize

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	generator "github.com/fluxcd/pkg/kustomize"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/kustomize/api/resmap"

	"github.com/helm-remediator/helm-remediator/e2e/standin/artifact"
)

// build returns the manifests with their variables filled in.
func (r *reconciler) build(ctx context.Context, k *kustomizev1.Kustomization, from *meta.Artifact) ([]byte, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(k)
	if err != nil {
		return nil, err
	}
	settings := unstructured.Unstructured{Object: content}
	// Some tests ask for a reconcile twice a second, so a build is made only once.
	key := fmt.Sprint(k.UID, k.Generation, from.Digest)
	built, known := r.builds.Load(key)
	if !known {
		err := artifact.Use(from.URL, func(root string) (err error) {
			built, err = kustomize(root, k.Spec.Path, settings)
			return err
		})
		if err != nil {
			return nil, err
		}
		r.builds.Store(key, built)
	}
	resources := built.(resmap.ResMap).DeepCopy()
	if k.Spec.PostBuild != nil {
		for _, resource := range resources.Resources() {
			if _, err := generator.SubstituteVariables(ctx, r.client, settings, resource, generator.SubstituteWithStrict(true)); err != nil {
				return nil, fmt.Errorf("post build failed for '%s': %w", resource.GetName(), err)
			}
		}
	}
	return resources.AsYaml()
}

func kustomize(root, path string, settings unstructured.Unstructured) (resmap.ResMap, error) {
	dir := filepath.Join(root, path)
	if _, err := os.Stat(dir); err != nil {
		return nil, fmt.Errorf("kustomization path not found: %s", path)
	}
	if _, err := generator.NewGenerator(root, settings).WriteFile(dir); err != nil {
		return nil, err
	}
	return generator.SecureBuild(root, dir, false)
}
