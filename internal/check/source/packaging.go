package source

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"sigs.k8s.io/yaml"
)

// inFiles finds a chart that source-controller packages from a Git repository or a bucket.
func (h helmChart) inFiles(ctx context.Context) (*Chart, error) {
	source, spec := sourceOf(h.wanted), h.wanted.Spec
	name, version := h.packaged()
	moves, err := h.Moves(ctx, source)
	if err != nil {
		return nil, err
	}
	if !moves && h.keepsVersion() && version != "" && isDeployed(h.last, name, version) {
		found := &Chart{Deployed: true, isKept: h.isKept(), Fetch: func() (*chart.Chart, error) {
			files, err := h.walk().serve(ctx, source, "")
			if err != nil {
				return nil, orPath(err)
			}
			return h.pack(ctx, files.tree)
		}}
		if spec.ReconcileStrategy == sourcev1.ReconcileStrategyRevision || h.generation() != "" {
			_, found.Build, _ = strings.Cut(version, "+")
		}
		return found, nil
	}
	files, err := h.walk().serve(ctx, source, "")
	if err != nil {
		return nil, err
	}
	next, err := h.headOf(files.tree, spec.Chart)
	if err != nil {
		return nil, about(source, err)
	}
	found := &Chart{Build: h.generation(), Fetch: func() (*chart.Chart, error) { return h.pack(ctx, files.tree) }}
	if spec.ReconcileStrategy == sourcev1.ReconcileStrategyRevision {
		found.Build = strings.TrimSuffix(short(files.revision)+"."+found.Build, ".")
	}
	isPackaged := func(c *chart.Chart) bool {
		return c.Name() == name && WithBuild(c.Metadata.Version, found.Build) == version
	}
	found.Deployed = isDeployed(h.last, next.Name(), WithBuild(next.Metadata.Version, found.Build))
	if moves && h.keepsSpec() && isPackaged(next) {
		// source-controller keeps the package that it has, whatever else has changed in the chart's files.
		found.isKept = h.isKept()
		found.Fetch = func() (*chart.Chart, error) {
			old, err := h.walk().inThePast().serve(ctx, source, "")
			if err != nil {
				return nil, fmt.Errorf("the chart keeps its version, so Flux keeps its old files: %w", err)
			}
			if before, err := h.headOf(old.tree, spec.Chart); err != nil || !isPackaged(before) {
				// The commit takes back a change that source-controller has not been able to package.
				return h.pack(ctx, files.tree)
			}
			return h.pack(ctx, old.tree)
		}
	}
	return found, nil
}

// packaged returns the name and the version of the chart that the HelmChart serves now. One that does not say is taken
// to serve what the release has.
func (h helmChart) packaged() (name, version string) {
	return cmp.Or(h.live.Status.ObservedChartName, h.last.ChartName), cmp.Or(revisionOf(&h.live), h.last.ChartVersion)
}

// keepsVersion reports whether the HelmChart would give the same files the same version as before.
func (h helmChart) keepsVersion() bool {
	next, live := h.wanted.Spec, h.live.Spec
	return h.keepsSpec() || h.generation() == "" && slices.Equal(next.ValuesFiles, live.ValuesFiles) &&
		next.Chart == live.Chart && next.SourceRef == live.SourceRef && next.ReconcileStrategy == live.ReconcileStrategy
}

func (h helmChart) pack(ctx context.Context, files *tree) (*chart.Chart, error) {
	dir := confined(h.wanted.Spec.Chart)
	loaded, err := h.chartAt(files, dir)
	if err == nil && !files.files[dir].isRegular() {
		loaded, err = h.withDependencies(ctx, loaded, files, dir)
	}
	if err == nil {
		loaded, err = h.withValuesFiles(loaded, files.contents)
	}
	return loaded, about(sourceOf(h.wanted), err)
}

// headOf returns a chart with at least its metadata. source-controller too reads no more of one that keeps its version.
func (f *Finder) headOf(files *tree, name string) (*chart.Chart, error) {
	head := &chart.Chart{}
	if text, err := files.contents(confined(name + "/Chart.yaml")); err == nil && yaml.Unmarshal(text, &head.Metadata) == nil && head.Validate() == nil {
		return head, nil
	}
	return f.chartAt(files, name)
}

// chartAt loads a chart's folder or archive.
func (f *Finder) chartAt(files *tree, name string) (*chart.Chart, error) {
	name = confined(name)
	return once(f, "load "+files.id()+name, func() (*chart.Chart, error) {
		if _, exists := files.files[name]; !exists {
			return nil, fmt.Errorf("there is no chart at %s", name)
		}
		dir, err := f.unpack(files)
		if err != nil {
			return nil, err
		}
		loaded, err := loader.Load(filepath.Join(dir, name))
		if err != nil {
			return nil, fmt.Errorf("reading the chart %s: %s", name, strings.ReplaceAll(err.Error(), dir+"/", ""))
		}
		return loaded, nil
	})()
}

// asChart loads a whole artifact as helm-controller does, which expects one folder at its top.
func (f *Finder) asChart(files *tree) (*chart.Chart, error) {
	return once(f, "whole "+files.id(), func() (*chart.Chart, error) {
		var buffered []*loader.BufferedFile
		for _, name := range files.names() {
			if !files.files[name].isRegular() {
				continue
			}
			_, rest, inFolder := strings.Cut(name, "/")
			if !inFolder {
				return nil, errors.New("the artifact is no chart, because " + name + " is not in the chart's folder")
			}
			data, err := files.contents(name)
			if err != nil {
				return nil, err
			}
			buffered = append(buffered, &loader.BufferedFile{Name: rest, Data: bytes.TrimPrefix(data, []byte("\ufeff"))})
		}
		return loader.LoadFiles(buffered)
	})()
}

func (f *Finder) inExternalArtifact(ctx context.Context, ref Ref, last helmv2.Snapshot) (*Chart, error) {
	moves, err := f.Moves(ctx, ref)
	if err != nil {
		return nil, err
	}
	live, err := f.live(ctx, ref)
	if err != nil {
		return nil, err
	}
	revision := revisionOf(live)
	if moves || revision == "" {
		next, err := f.walk().serve(ctx, ref, "")
		if err != nil {
			return nil, err
		}
		revision = next.revision
	}
	found := &Chart{BuildIsDigest: true, Fetch: func() (*chart.Chart, error) {
		files, err := f.walk().serve(ctx, ref, "")
		if err != nil {
			return nil, orPath(err)
		}
		loaded, err := f.asChart(files.tree)
		return loaded, about(ref, err)
	}}
	if strings.Contains(revision, ":") {
		found.Build = short(revision)
		found.Deployed = checksum(last.OCIDigest) == checksum(revision)
	} else {
		found.Deployed = !moves && revision == last.ChartVersion
	}
	return found, nil
}
