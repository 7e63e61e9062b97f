// Package source gets a release's chart from where source-controller would.
package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
)

// Chart is a chart that has been found, and perhaps not fetched.
type Chart struct {
	// Deployed is set if the chart is known to be the one that the release has now.
	Deployed bool
	// Build is what Flux puts after a + in the chart's version.
	Build string
	// ValuesFiles replace the chart's default values.
	ValuesFiles   []string
	IgnoreMissing bool
	// Dir is the chart's folder in a Git repository or a bucket. The paths of ValuesFiles start at the top of that source.
	Dir string
	// Fetch returns a chart that is shared with other releases, so the caller must not change it.
	Fetch func() (*chart.Chart, error)
}

// Finder asks each repository once, and fetches each chart once.
type Finder struct {
	Cluster *input.Merged
	// Scratch is a directory for Helm's clients.
	Scratch string
	known   map[string]func() (any, error)
}

// once caches by key. It returns a function that runs get at most once.
func once[T any](f *Finder, key string, get func() (T, error)) func() (T, error) {
	if f.known == nil {
		f.known = map[string]func() (any, error){}
	}
	if f.known[key] == nil {
		f.known[key] = sync.OnceValues(func() (any, error) { return get() })
	}
	return func() (T, error) {
		value, err := f.known[key]()
		return value.(T), err
	}
}

// Override is a chart path or version from the command line, which replaces the HelmRelease's.
type Override struct{ Path, Version string }

// Find returns the chart of a release. The HelmRelease must carry its status from the cluster.
func (f *Finder) Find(ctx context.Context, hr *helmv2.HelmRelease, override Override) (*Chart, error) {
	wanted := &sourcev1.HelmChart{}
	switch ref := hr.Spec.ChartRef; {
	case ref == nil:
		spec := hr.Spec.Chart.Spec
		wanted.Namespace, wanted.Name = hr.Spec.Chart.GetNamespace(hr.Namespace), hr.GetHelmChartName()
		wanted.Spec = sourcev1.HelmChartSpec{
			Chart: spec.Chart, Version: spec.Version, ValuesFiles: spec.ValuesFiles, IgnoreMissingValuesFiles: spec.IgnoreMissingValuesFiles,
			SourceRef: sourcev1.LocalHelmChartSourceReference{Kind: spec.SourceRef.Kind, Name: spec.SourceRef.Name},
		}
	case ref.Kind == sourcev1.HelmChartKind:
		if err := f.get(ctx, ref.Kind, cmp.Or(ref.Namespace, hr.Namespace), ref.Name, wanted); err != nil {
			return nil, err
		}
	case override.Path != "":
		return f.local(override.Path), nil
	case ref.Kind == sourcev1.OCIRepositoryKind:
		return f.artifact(ctx, hr, override.Version)
	default:
		return nil, needsPath(ref.Kind)
	}
	wanted.Spec.Version = cmp.Or(override.Version, wanted.Spec.Version, "*")
	return f.helmChart(ctx, hr, wanted, override.Path)
}

func needsPath(kind string) error {
	return fmt.Errorf("the chart comes from a source of the kind %s, which check does not fetch: pass it with --chart", kind)
}

func (f *Finder) get(ctx context.Context, kind, namespace, name string, into client.Object) error {
	err := f.Cluster.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, into)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("%s %s/%s is neither in the input nor in the cluster", kind, namespace, name)
	}
	return err
}

func (f *Finder) local(path string) *Chart {
	return &Chart{Fetch: once(f, "path "+path, func() (*chart.Chart, error) {
		loaded, err := loader.Load(path)
		if err != nil {
			return nil, fmt.Errorf("reading the chart %s: %w", path, err)
		}
		return loaded, nil
	})}
}

func (f *Finder) helmChart(ctx context.Context, hr *helmv2.HelmRelease, wanted *sourcev1.HelmChart, path string) (found *Chart, err error) {
	var live sourcev1.HelmChart
	if err := f.Cluster.Live(ctx, client.ObjectKeyFromObject(wanted), &live); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	spec, last := wanted.Spec, ptr.Deref(hr.Status.History.Latest(), helmv2.Snapshot{})
	same := spec.Chart == live.Spec.Chart && spec.Version == cmp.Or(live.Spec.Version, "*") && slices.Equal(spec.ValuesFiles, live.Spec.ValuesFiles) &&
		spec.SourceRef.Kind == live.Spec.SourceRef.Kind && spec.SourceRef.Name == live.Spec.SourceRef.Name
	var build string
	if len(spec.ValuesFiles) > 0 && !slices.Equal(spec.ValuesFiles, []string{"values.yaml"}) {
		// source-controller packs such a chart again, and adds the HelmChart's generation to its version.
		build = strconv.FormatInt(live.Generation+1, 10)
		if same {
			build = strconv.FormatInt(live.Generation, 10)
		}
	}
	switch {
	case path != "":
		found = f.local(path)
	case spec.SourceRef.Kind == sourcev1.HelmRepositoryKind:
		isDeployed := func(version string) bool {
			return spec.Chart == last.ChartName && strings.TrimPrefix(WithBuild(version, build), "v") == strings.TrimPrefix(last.ChartVersion, "v")
		}
		found = &Chart{Deployed: isDeployed(spec.Version), Fetch: func() (*chart.Chart, error) {
			picked, _, err := f.inRepository(ctx, wanted)
			if err != nil {
				return nil, err
			}
			return picked.Fetch()
		}}
		// The repository of an exact version that is deployed may not be needed at all.
		if !found.Deployed {
			var version string
			_, version, err = f.inRepository(ctx, wanted)
			found.Deployed = isDeployed(version)
		}
	default:
		found = &Chart{Fetch: func() (*chart.Chart, error) { return nil, needsPath(spec.SourceRef.Kind) }}
		if same && spec.SourceRef.Kind == sourcev1.GitRepositoryKind {
			found.Deployed, err = f.isPinned(ctx, client.ObjectKey{Namespace: wanted.Namespace, Name: spec.SourceRef.Name})
		}
	}
	if spec.SourceRef.Kind != sourcev1.HelmRepositoryKind {
		found.Dir = spec.Chart
	}
	found.Build, found.ValuesFiles, found.IgnoreMissing = build, spec.ValuesFiles, spec.IgnoreMissingValuesFiles
	return found, err
}

// WithBuild returns a version with other build metadata, if there is any.
func WithBuild(version, build string) string {
	if build == "" {
		return version
	}
	version, _, _ = strings.Cut(strings.TrimPrefix(version, "v"), "+")
	return version + "+" + build
}

// isPinned reports whether a GitRepository stays at its tag or commit. A branch may be the very one that is merged into.
func (f *Finder) isPinned(ctx context.Context, key client.ObjectKey) (bool, error) {
	var next, live sourcev1.GitRepository
	err := errors.Join(client.IgnoreNotFound(f.Cluster.Get(ctx, key, &next)), client.IgnoreNotFound(f.Cluster.Live(ctx, key, &live)))
	ref := ptr.Deref(next.Spec.Reference, sourcev1.GitRepositoryRef{})
	return (ref.Commit != "" || ref.Tag != "" && ref.SemVer == "" && ref.Name == "") && next.Spec.URL == live.Spec.URL &&
		equality.Semantic.DeepEqual(next.Spec.Reference, live.Spec.Reference), err
}
