package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"
	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Chart is a chart that has been found, and perhaps not fetched.
type Chart struct {
	// Deployed is set if the chart is known to have the name and the version that the release has now.
	Deployed bool
	// Build is what Flux puts after a + in the chart's version.
	Build string
	// BuildIsDigest is set if helm-controller adds Build, which one of its feature gates turns off.
	BuildIsDigest bool
	// Fetch returns the chart with its dependencies, and with its valuesFiles as its default values.
	// The chart is shared with other releases, so the caller must not change it.
	Fetch func() (*chart.Chart, error)

	// isKept is set if the chart is the very package that the release was made from.
	isKept bool
}

// Override is a chart path or version from the command line, which replaces the HelmRelease's.
type Override struct{ Path, Version string }

// Find returns the chart of a release. The HelmRelease must carry its status from the cluster.
func (f *Finder) Find(ctx context.Context, hr *helmv2.HelmRelease, override Override) (found *Chart, err error) {
	wanted, last := &sourcev1.HelmChart{}, ptr.Deref(hr.Status.History.Latest(), helmv2.Snapshot{})
	switch ref := chartSource(hr); {
	case !hr.HasChartRef():
		wanted = fromTemplate(hr)
	case ref.Kind == sourcev1.HelmChartKind:
		if err := f.get(ctx, ref, wanted); err != nil {
			return nil, err
		}
	case override.Path != "":
		return &Chart{Fetch: f.local(override.Path)}, nil
	case ref.Kind == sourcev1.OCIRepositoryKind:
		return f.inOCIRepository(ctx, ref, last, override.Version)
	default:
		found, err = f.inExternalArtifact(ctx, ref, last)
		return found, orPath(err)
	}
	wanted.Spec.Version = cmp.Or(override.Version, wanted.Spec.Version)
	h := helmChart{Finder: f, wanted: wanted, last: last}
	if f.state().checkout != nil && wanted.Spec.SourceRef.Kind != sourcev1.HelmRepositoryKind {
		// Any commit reaches all charts in the checkout, so one list saves a request for each. If it fails, each is read alone.
		_, _ = f.Cluster.AllLive(ctx, sourcev1.GroupVersion.WithKind(sourcev1.HelmChartKind).GroupKind())
	}
	if err := f.Cluster.Live(ctx, client.ObjectKeyFromObject(wanted), &h.live); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	if !hr.HasChartRef() {
		// helm-controller leaves this field to others.
		wanted.Spec.Suspend = h.live.Spec.Suspend
	}
	wanted.Spec, h.live.Spec = withDefaults(wanted.Spec), withDefaults(h.live.Spec)
	switch {
	case override.Path != "":
		return h.atPath(ctx, override.Path), nil
	case wanted.Spec.SourceRef.Kind == sourcev1.HelmRepositoryKind:
		return h.inHelmRepository(ctx)
	}
	found, err = h.inFiles(ctx)
	return found, orPath(err)
}

// ChartMoves reports whether what a release's chart comes from may be another after the merge. It downloads nothing.
func (f *Finder) ChartMoves(ctx context.Context, hr *helmv2.HelmRelease) (bool, error) {
	if !hr.HasChartRef() && !hr.HasChartTemplate() {
		return false, errors.New("the HelmRelease has neither spec.chart nor spec.chartRef")
	}
	return f.Moves(ctx, chartSource(hr))
}

func chartSource(hr *helmv2.HelmRelease) Ref {
	if ref := hr.Spec.ChartRef; ref != nil {
		return Ref{ref.Kind, cmp.Or(ref.Namespace, hr.Namespace), ref.Name}
	}
	return sourceOf(fromTemplate(hr))
}

func sourceOf(c *sourcev1.HelmChart) Ref {
	return Ref{c.Spec.SourceRef.Kind, c.Namespace, c.Spec.SourceRef.Name}
}

// fromTemplate returns the HelmChart that helm-controller makes for a release.
func fromTemplate(hr *helmv2.HelmRelease) *sourcev1.HelmChart {
	spec, made := hr.Spec.Chart.Spec, &sourcev1.HelmChart{}
	made.Namespace, made.Name = hr.Spec.Chart.GetNamespace(hr.Namespace), hr.GetHelmChartName()
	made.Spec = sourcev1.HelmChartSpec{
		Chart: spec.Chart, Version: spec.Version, ValuesFiles: spec.ValuesFiles, IgnoreMissingValuesFiles: spec.IgnoreMissingValuesFiles,
		SourceRef: sourcev1.LocalHelmChartSourceReference{Kind: spec.SourceRef.Kind, Name: spec.SourceRef.Name},
		Interval:  hr.Spec.Chart.GetInterval(hr.Spec.Interval), ReconcileStrategy: spec.ReconcileStrategy,
	}
	if spec.Verify != nil {
		made.Spec.Verify = &sourcev1.HelmChartVerification{Provider: spec.Verify.Provider, SecretRef: spec.Verify.SecretRef}
	}
	return made
}

// withDefaults fills in what the API server would.
func withDefaults(spec sourcev1.HelmChartSpec) sourcev1.HelmChartSpec {
	spec.Version, spec.ReconcileStrategy = cmp.Or(spec.Version, "*"), cmp.Or(spec.ReconcileStrategy, sourcev1.ReconcileStrategyChartVersion)
	if spec.Verify = spec.Verify.DeepCopy(); spec.Verify != nil {
		spec.Verify.Provider = cmp.Or(spec.Verify.Provider, "cosign")
	}
	return spec
}

// orPath tells the way out if a chart's source is of a kind that is not fetched.
func orPath(err error) error {
	if errors.Is(err, errNotFetched) || errors.Is(err, errNoGenerator) {
		return fmt.Errorf("%w. If you have the chart, pass it with --chart", err)
	}
	return err
}

func (f *Finder) local(path string) func() (*chart.Chart, error) {
	return once(f, "path "+path, func() (*chart.Chart, error) {
		loaded, err := loader.Load(path)
		if err != nil {
			return nil, fmt.Errorf("reading the chart %s: %w", path, err)
		}
		return loaded, nil
	})
}

// helmChart is a HelmChart before and after the merge. The live one is empty if it is new.
type helmChart struct {
	*Finder
	wanted *sourcev1.HelmChart
	live   sourcev1.HelmChart
	last   helmv2.Snapshot
}

func (h helmChart) keepsSpec() bool { return equality.Semantic.DeepEqual(h.wanted.Spec, h.live.Spec) }

// valuesFiles is empty if they name only the chart's own default values.
func (h helmChart) valuesFiles() []string {
	if names := h.wanted.Spec.ValuesFiles; len(names) != 1 || path.Clean(names[0]) != "values.yaml" {
		return names
	}
	return nil
}

// generation is what source-controller adds to the version of a chart with valuesFiles.
func (h helmChart) generation() string {
	switch {
	case len(h.valuesFiles()) == 0:
		return ""
	case h.keepsSpec():
		return strconv.FormatInt(h.live.Generation, 10)
	}
	return strconv.FormatInt(h.live.Generation+1, 10)
}

func isDeployed(last helmv2.Snapshot, name, version string) bool {
	return name == last.ChartName && strings.TrimPrefix(version, "v") == strings.TrimPrefix(last.ChartVersion, "v")
}

func (h helmChart) inHelmRepository(ctx context.Context) (_ *Chart, err error) {
	spec, found := h.wanted.Spec, &Chart{Build: h.generation()}
	pick := func() (picked, error) {
		var source sourcev1.HelmRepository
		if err := h.get(ctx, sourceOf(h.wanted), &source); err != nil {
			return picked{}, err
		}
		return h.inRepository(ctx, &source, spec.Chart, spec.Version)
	}
	found.Fetch = func() (*chart.Chart, error) {
		p, err := pick()
		if err != nil {
			return nil, err
		}
		fetched, err := p.fetch()
		if err != nil {
			return nil, err
		}
		return h.withValuesFiles(fetched, inChart(fetched))
	}
	moves, err := h.Moves(ctx, sourceOf(h.wanted))
	if err != nil {
		return nil, err
	}
	// The repository of an exact version that is deployed is needed only if it is missing, or another one than before.
	moves = moves || h.live.Name != "" && h.live.Spec.SourceRef != spec.SourceRef || h.get(ctx, sourceOf(h.wanted), &sourcev1.HelmRepository{}) != nil
	if found.Deployed = !moves && isDeployed(h.last, spec.Chart, WithBuild(spec.Version, found.Build)); !found.Deployed {
		var p picked
		p, err = pick()
		found.Deployed = err == nil && isDeployed(h.last, spec.Chart, WithBuild(p.version, found.Build))
	}
	return found, err
}

// WithBuild returns a version with other build metadata, if there is any.
func WithBuild(version, build string) string {
	if build == "" {
		return version
	}
	if parsed, err := semver.NewVersion(version); err == nil {
		version = parsed.String()
	}
	version, _, _ = strings.Cut(version, "+")
	return version + "+" + build
}

// short returns as much of a revision's hash as Flux puts into a chart's version.
func short(revision string) string { return fmt.Sprintf("%.12s", checksum(revision)) }
