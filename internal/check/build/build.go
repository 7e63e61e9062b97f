// Package build turns a Flux Kustomization and its source's files into objects, as kustomize-controller does.
package build

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/kustomize"
	"github.com/fluxcd/pkg/ssa/normalize"
	ssautils "github.com/fluxcd/pkg/ssa/utils"
	"github.com/opencontainers/go-digest"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/resource"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// Result is what kustomize-controller would apply.
type Result struct {
	// Objects have the labels and annotations that kustomize-controller adds.
	Objects []*kube.Object
	// Digest is the one that kustomize-controller records in status.history, unless it has decrypted something.
	Digest    string
	Variables map[string]string
	// Undefined is set if a variable has neither a value nor a default. It is then empty in the Objects.
	Undefined error
}

// Error is a fault in the repository, on which kustomize-controller's build would fail too.
type Error struct{ Cause string }

func (e Error) Error() string { return e.Cause }

// timeout bounds a build, because kustomize itself waits for ever for a remote resource.
const timeout = 30 * time.Second

// ErrTooSlow says that a build was left behind, unfinished.
var ErrTooSlow = fmt.Errorf("has taken more than %s", timeout)

// Run builds a Kustomization from the files in root, which it does not change.
func Run(ctx context.Context, k *kustomizev1.Kustomization, root string, variables map[string]string, secrets *mask.Mask) (_ *Result, err error) {
	result := &Result{Variables: variables}
	// The library would read the variables again for each object.
	k = k.DeepCopy()
	if k.Spec.PostBuild != nil {
		k.Spec.PostBuild.Substitute, k.Spec.PostBuild.SubstituteFrom = result.Variables, nil
	}
	if root, err = filepath.EvalSymlinks(root); err != nil {
		return nil, err
	}
	resources, err := kustomizeInTime(ctx, k, root)
	if errors.Is(err, ErrTooSlow) || ctx.Err() != nil {
		return nil, cmp.Or(err, ctx.Err())
	}
	if err == nil {
		err = result.fill(ctx, k, resources)
	}
	if err != nil {
		text := strings.ReplaceAll(strings.ReplaceAll(err.Error(), root+string(filepath.Separator), ""), root, ".")
		return nil, Error{fmt.Sprintf("building %s: %s", pathOf(k), kube.Shorten(secrets.Text(withoutQuotes(text)), 1500))}
	}
	return result, nil
}

func pathOf(k *kustomizev1.Kustomization) string {
	return "." + filepath.ToSlash(filepath.Clean("/"+k.Spec.Path))
}

// withoutQuotes cuts an error where kustomize starts to print an object, which may be a Secret.
func withoutQuotes(text string) string {
	for _, start := range []string{"{", "map[", "literal sources", "\napiVersion:"} {
		text, _, _ = strings.Cut(text, start)
	}
	return text
}

func unstructuredOf(k *kustomizev1.Kustomization) kube.Object {
	// The conversion cannot fail, because the value was decoded from JSON.
	content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(k)
	return kube.Object{Object: content}
}

// Variables reads a Kustomization's variables, and teaches the mask those that come from Secrets.
func Variables(ctx context.Context, cluster client.Client, k *kustomizev1.Kustomization, secrets *mask.Mask) (map[string]string, error) {
	if k.Spec.PostBuild == nil {
		return nil, nil
	}
	ctx = kustomize.ContextWithSecretVarsCollector(ctx, func(fromSecrets map[string]string) {
		secrets.Add(slices.Collect(maps.Values(fromSecrets))...)
	})
	variables, err := kustomize.LoadVariables(ctx, cluster, unstructuredOf(k))
	if err == nil {
		maps.Copy(variables, k.Spec.PostBuild.Substitute)
	}
	return variables, err
}

// kustomizeInTime gives up only on a build that has remote resources, since any other is merely slow.
func kustomizeInTime(ctx context.Context, k *kustomizev1.Kustomization, root string) (resmap.ResMap, error) {
	remotes := &sync.Map{}
	run := sync.OnceValues(func() (resmap.ResMap, error) { return kustomizeAt(k, root, remotes) })
	for {
		resources, err := kube.Within(ctx, timeout, func(context.Context) (resmap.ResMap, error) { return run() })
		if !errors.Is(err, kube.ErrNoAnswer) || ctx.Err() != nil {
			return resources, err
		}
		var names []string
		for name := range remotes.Range {
			names = append(names, fmt.Sprint(name))
		}
		if slices.Sort(names); len(names) > 0 {
			return nil, fmt.Errorf("building %s %w: see whether these answer: %s", pathOf(k), ErrTooSlow, strings.Join(names, ", "))
		}
	}
}

func kustomizeAt(k *kustomizev1.Kustomization, root string, remotes *sync.Map) (resmap.ResMap, error) {
	dir := filepath.Join(root, pathOf(k))
	if _, err := os.Stat(dir); err != nil {
		return nil, errors.New("the source has no such folder")
	}
	generated, name, _, err := kustomize.NewGenerator(root, unstructuredOf(k)).GenerateManifest(dir)
	if err != nil {
		return nil, err
	}
	files, err := newFiles(root, name, generated, remotes)
	if err != nil {
		return nil, err
	}
	// kustomize.Build parses Kubernetes' whole schema anew each time, which takes longer than most builds. That only
	// matters for a kustomization that brings a schema of its own.
	resources, err := input.Kustomize(files, dir)
	if files.hasSchema {
		return kustomize.Build(files, dir)
	}
	return resources, err
}

func (r *Result) fill(ctx context.Context, k *kustomizev1.Kustomization, resources resmap.ResMap) error {
	settings := unstructuredOf(k)
	for _, res := range resources.Resources() {
		if res.GetName() == "" || res.GetKind() == "" || res.GetApiVersion() == "" {
			return fmt.Errorf("the object %q lacks an apiVersion, a kind or a name", res.GetKind()+" "+res.GetName())
		}
		if k.Spec.PostBuild == nil {
			continue
		}
		if err := r.substitute(ctx, k, settings, res); err != nil {
			return fmt.Errorf("%s %s: %w", res.GetKind(), res.GetName(), err)
		}
	}
	text, err := resources.AsYaml()
	if err != nil {
		return err
	}
	if len(text) > release.MaxManifestSize {
		return fmt.Errorf("the result is larger than the limit of %d MiB", release.MaxManifestSize>>20)
	}
	r.Digest = digest.FromBytes(text).String()
	if r.Objects, err = ssautils.ReadObjects(bytes.NewReader(text)); err != nil {
		return err
	}
	for _, obj := range r.Objects {
		obj.SetLabels(labels.Merge(obj.GetLabels(), OwnerLabels(k)))
		if IsEncrypted(k, obj) {
			continue
		}
		if err := Normalise(obj); err != nil {
			return err
		}
	}
	if common := k.Spec.CommonMetadata; common != nil {
		ssautils.SetCommonMetadata(r.Objects, common.Labels, common.Annotations)
	}
	return nil
}

func (r *Result) substitute(ctx context.Context, k *kustomizev1.Kustomization, settings kube.Object, res *resource.Resource) error {
	run := func(strict bool) error {
		_, err := kustomize.SubstituteVariables(ctx, nil, settings, res, kustomize.SubstituteWithDryRun(true), kustomize.SubstituteWithStrict(strict),
			kustomize.SubstituteWithAlways(k.GetSubstituteStrategy() == kustomizev1.SubstituteStrategyAlways))
		return err
	}
	strictErr := run(true)
	if strictErr == nil {
		return nil
	}
	if res.GetKind() == "Secret" {
		// The name of a variable is a part of a value there.
		strictErr = errors.New("a ${variable} in it is malformed, or has no value")
	}
	if run(false) != nil {
		return strictErr
	}
	if r.Undefined == nil {
		r.Undefined = fmt.Errorf("%s %s: %w", res.GetKind(), res.GetName(), strictErr)
	}
	return nil
}

// Normalise changes an object as kustomize-controller does before it applies it.
func Normalise(obj *kube.Object) error { return normalize.UnstructuredList([]*kube.Object{obj}) }

// OwnerLabels are the labels by which a Kustomization knows its objects.
func OwnerLabels(k *kustomizev1.Kustomization) labels.Set {
	return labels.Set{kube.KustomizationNameLabel: k.Name, kube.KustomizationNamespaceLabel: k.Namespace}
}
