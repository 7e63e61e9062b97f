package source

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/fluxcd/pkg/apis/meta"
	fluxchartutil "github.com/fluxcd/pkg/chartutil"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/repo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/e2e/standin/artifact"
)

func (r *reconciler) index(ctx context.Context, repository *sourcev1.HelmRepository) error {
	status := &repository.Status
	return r.update(ctx, repository, &status.ReconcileRequestStatus, &status.ObservedGeneration, func() error {
		index, err := artifact.Download(repository.Spec.URL + "/index.yaml")
		if err != nil {
			return err
		}
		return r.store(&status.Artifact, fmt.Sprintf("sha256:%x", sha256.Sum256(index)), ".yaml", index)
	})
}

func (r *reconciler) chart(ctx context.Context, c *sourcev1.HelmChart) error {
	return r.update(ctx, c, &c.Status.ReconcileRequestStatus, &c.Status.ObservedGeneration, func() error {
		var source interface {
			client.Object
			GetArtifact() *meta.Artifact
		} = &sourcev1.GitRepository{}
		if c.Spec.SourceRef.Kind == sourcev1.HelmRepositoryKind {
			source = &sourcev1.HelmRepository{}
		}
		if err := r.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: c.Spec.SourceRef.Name}, source); err != nil {
			return err
		}
		from := source.GetArtifact()
		if from == nil {
			return errors.New("the source has no artifact")
		}
		c.Status.ObservedSourceArtifactRevision = from.Revision
		if repository, ok := source.(*sourcev1.HelmRepository); ok {
			return r.pull(c, repository)
		}
		return artifact.Use(from.URL, func(root string) error { return r.build(c, root, from.Revision) })
	})
}

func (r *reconciler) pull(c *sourcev1.HelmChart, repository *sourcev1.HelmRepository) error {
	index, err := repo.LoadIndexFile(filepath.Join(r.dir, repository.Status.Artifact.Path))
	if err != nil {
		return err
	}
	entry, err := index.Get(c.Spec.Chart, c.Spec.Version)
	if err != nil {
		return err
	}
	url, err := repo.ResolveReferenceURL(repository.Spec.URL, entry.URLs[0])
	if err != nil {
		return err
	}
	archive, err := artifact.Download(url)
	if err != nil {
		return err
	}
	pulled, err := loader.LoadArchive(bytes.NewReader(archive))
	if err != nil {
		return err
	}
	return r.publish(c, pulled)
}

// build packages a folder. Of the dependencies that are not in its charts/, it knows those at file:// addresses.
func (r *reconciler) build(c *sourcev1.HelmChart, root, revision string) error {
	dir := filepath.Join(root, c.Spec.Chart)
	built, err := loader.LoadDir(dir)
	if err != nil {
		return err
	}
	for _, dependency := range built.Metadata.Dependencies {
		if path, local := strings.CutPrefix(dependency.Repository, "file://"); local {
			loaded, err := loader.LoadDir(filepath.Join(dir, path))
			if err != nil {
				return err
			}
			built.AddDependency(loaded)
		}
	}
	var build []string
	if _, commit, _ := strings.Cut(revision, ":"); c.Spec.ReconcileStrategy == sourcev1.ReconcileStrategyRevision {
		build = append(build, commit[:12])
	}
	if len(c.Spec.ValuesFiles) > 0 {
		build = append(build, fmt.Sprint(c.Generation))
		if err := replaceValues(built, root, c.Spec.ValuesFiles); err != nil {
			return err
		}
	}
	if len(build) > 0 {
		built.Metadata.Version += "+" + strings.Join(build, ".")
	}
	return r.publish(c, built)
}

func replaceValues(built *chart.Chart, root string, files []string) error {
	merged := map[string]any{}
	for _, name := range files {
		values, err := chartutil.ReadValuesFile(filepath.Join(root, name))
		if err != nil {
			return err
		}
		merged = fluxchartutil.MergeMaps(merged, values)
	}
	text, err := yaml.Marshal(merged)
	for _, file := range built.Raw {
		if file.Name == chartutil.ValuesfileName {
			file.Data = text
		}
	}
	return err
}

// publish keeps the last artifact if neither the chart's version nor the HelmChart's spec has changed.
func (r *reconciler) publish(c *sourcev1.HelmChart, next *chart.Chart) error {
	status := &c.Status
	if status.Artifact != nil && status.ObservedGeneration == c.Generation && status.Artifact.Revision == next.Metadata.Version && status.ObservedChartName == next.Name() {
		return nil
	}
	dir, err := os.MkdirTemp(r.dir, "package")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path, err := chartutil.Save(next, dir)
	if err != nil {
		return err
	}
	archive, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	status.ObservedChartName, status.ObservedValuesFiles = next.Name(), c.Spec.ValuesFiles
	return r.store(&status.Artifact, next.Metadata.Version, ".tgz", archive)
}
