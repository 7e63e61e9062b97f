package check

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/internal/check/build"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
)

const useCheckout = "use check --checkout, which builds the repository as Flux does"

// checkApplied fails if Flux would not apply one of the files that a check has read as it is written.
func (c *Checker) checkApplied(ctx context.Context, secrets *mask.Mask, read []input.ID) error {
	for i, id := range read {
		file, given := c.Cluster.Change(id)
		if !given || id.Name == "" || slices.Contains(read[:i], id) || !file.IsUnbuilt() || input.IsEncrypted(file.Object) {
			continue
		}
		live, err := c.Cluster.Find(ctx, id)
		switch {
		case apimeta.IsNoMatchError(err):
		case err != nil:
			return err
		case live != nil:
			err = c.checkWriter(ctx, secrets, file, live)
		case id.Kind == input.Releases:
			err = c.checkNew(ctx, file)
		}
		if err != nil && !apimeta.IsNoMatchError(err) {
			return err
		}
	}
	return nil
}

// writerOf returns the Kustomization that applies a live object, or nil.
func (c *Checker) writerOf(ctx context.Context, live *kube.Object) (*kustomizev1.Kustomization, error) {
	writer, labelled := input.LabelledWriter(live)
	if !labelled {
		return nil, nil
	}
	k, err := kustomizationIn(ctx, c.Cluster, writer)
	if err != nil {
		return nil, fmt.Errorf("%s may change %s, and cannot be read: %w", writer, input.IDOf(live), err)
	}
	return k, nil
}

func (c *Checker) checkWriter(ctx context.Context, secrets *mask.Mask, file input.Object, live *kube.Object) error {
	k, err := c.writerOf(ctx, live)
	if k == nil {
		return err
	}
	spec, id := k.Spec, input.IDOf(live)
	if len(spec.Patches)+len(spec.Components)+len(spec.Images) == 0 && spec.TargetNamespace+spec.NamePrefix+spec.NameSuffix == "" && spec.PostBuild == nil {
		return nil
	}
	name := input.NewID(input.Kustomizations, k.Namespace, k.Name)
	if len(spec.Components) > 0 {
		return fmt.Errorf("%s has components, which may change %s: %s", name, id, useCheckout)
	}
	built, err := c.buildFiles(ctx, secrets, k)
	if err != nil {
		return fmt.Errorf("%s may change %s, and cannot be tried on the input alone (%w): %s", name, id, err, useCheckout)
	}
	written := file.DeepCopy()
	if err := build.Normalise(written); err != nil {
		return err
	}
	if built[id] == nil || !kube.Same(built[id], written, "spec", "data") || !kube.Contains(written.Object["metadata"], map[string]any{"annotations": ownAnnotations(built[id], k)}) {
		return fmt.Errorf("%s changes %s before it applies it, so %s is not what Flux would use: %s", name, id, file.Origin, useCheckout)
	}
	return nil
}

// ownAnnotations leaves out those that a Kustomization gives to all its objects.
func ownAnnotations(built *kube.Object, k *kustomizev1.Kustomization) any {
	own := map[string]any{}
	for key, value := range built.GetAnnotations() {
		if k.Spec.CommonMetadata == nil || k.Spec.CommonMetadata.Annotations[key] == "" {
			own[key] = value
		}
	}
	if len(own) == 0 {
		return nil
	}
	return own
}

// buildFiles builds a Kustomization as if the input were its folder.
func (c *Checker) buildFiles(ctx context.Context, secrets *mask.Mask, k *kustomizev1.Kustomization) (map[input.ID]*kube.Object, error) {
	key := client.ObjectKeyFromObject(k)
	variables, err := build.Variables(ctx, c.Cluster, k, secrets)
	if err != nil || c.built[key] != nil {
		return c.built[key], err
	}
	root, err := os.MkdirTemp(c.Charts.Scratch, "input")
	if err != nil {
		return nil, err
	}
	var text []byte
	seen := map[input.ID]bool{}
	for _, file := range c.Cluster.Files {
		if id := input.IDOf(file.Object); !seen[id] && id.Name != "" && id.Kind.Group != "kustomize.config.k8s.io" {
			// Encoding cannot fail, because the value was decoded from JSON.
			document, _ := yaml.Marshal(file.Object.Object)
			text, seen[id] = append(append(text, "---\n"...), document...), true
		}
	}
	if err := os.WriteFile(filepath.Join(root, "input.yaml"), text, 0o600); err != nil {
		return nil, err
	}
	k.Spec.Path, k.Spec.BuildMetadata = "", nil
	result, err := build.Run(ctx, k, root, variables, secrets)
	if err != nil {
		return nil, err
	}
	if c.built == nil {
		c.built = map[client.ObjectKey]map[input.ID]*kube.Object{}
	}
	c.built[key] = map[input.ID]*kube.Object{}
	for _, obj := range result.Objects {
		c.built[key][input.IDOf(obj)] = obj
	}
	return c.built[key], nil
}

// checkNew refuses a release that only seems new, because a kustomization gives it another namespace or name.
func (c *Checker) checkNew(ctx context.Context, file input.Object) error {
	// A caller who may not list the releases of all namespaces has none to be confused with.
	all, _ := c.Cluster.AllLive(ctx, input.Releases)
	for _, live := range all {
		if !strings.Contains(live.GetName(), file.GetName()) {
			continue
		}
		k, err := c.writerOf(ctx, live)
		switch {
		case err != nil:
			return err
		case k != nil && live.GetName() == k.Spec.NamePrefix+file.GetName()+k.Spec.NameSuffix && live.GetNamespace() == cmp.Or(k.Spec.TargetNamespace, file.GetNamespace()):
			return fmt.Errorf("Kustomization %s/%s may apply %s as %s: %s", k.Namespace, k.Name, file.Origin, input.IDOf(live), useCheckout) //nolint:staticcheck // It is the name of a kind.
		case file.Defaulted && live.GetName() == file.GetName():
			return fmt.Errorf("%s names no namespace, and the cluster has a HelmRelease of that name in %s: pass its namespace with -n", file.Origin, live.GetNamespace())
		}
	}
	return nil
}
