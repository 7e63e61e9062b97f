package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// withDependencies adds those that a chart's folder lacks. Like source-controller, it does not add theirs.
func (h helmChart) withDependencies(ctx context.Context, c *chart.Chart, files *tree, dir string) (*chart.Chart, error) {
	needed := c.Metadata.Dependencies
	if c.Lock != nil {
		needed = c.Lock.Dependencies
	}
	if len(needed) == len(c.Dependencies()) {
		return c, nil
	}
	// Each chart is loaded only once, so its address stands for its content.
	added, key := map[string]*chart.Chart{}, fmt.Sprintf("dependencies %p", c)
	for _, dependency := range needed {
		if dependency == nil {
			return nil, errors.New("the chart's lock file has an empty dependency")
		}
		name := cmp.Or(dependency.Alias, dependency.Name)
		if slices.ContainsFunc(c.Dependencies(), func(has *chart.Chart) bool { return has.Name() == name }) {
			continue
		}
		found, err := h.dependency(ctx, dependency, files, dir)
		if err != nil {
			return nil, fmt.Errorf("the chart's dependency %s: %w", name, err)
		}
		added[name], key = found, key+fmt.Sprintf(" %p", found)
	}
	return once(h.Finder, key, func() (*chart.Chart, error) {
		var all []*loader.BufferedFile
		for _, file := range c.Raw {
			all = append(all, &loader.BufferedFile{Name: file.Name, Data: file.Data})
		}
		for _, dependency := range needed {
			name := cmp.Or(dependency.Alias, dependency.Name)
			if found := added[name]; found != nil {
				all = append(all, asSubchart(found, cmp.Or(dependency.Alias, found.Name()))...)
				delete(added, name)
			}
		}
		return loader.LoadFiles(all)
	})()
}

// asSubchart renames a chart, as source-controller does for an alias.
func asSubchart(c *chart.Chart, name string) (files []*loader.BufferedFile) {
	metadata := *c.Metadata
	metadata.Name = name
	for _, file := range c.Raw {
		data := file.Data
		if file.Name == "Chart.yaml" {
			// Encoding cannot fail, because the value was decoded from YAML.
			data, _ = yaml.Marshal(metadata)
		}
		files = append(files, &loader.BufferedFile{Name: path.Join("charts", name, file.Name), Data: data})
	}
	return files
}

func (h helmChart) dependency(ctx context.Context, needed *chart.Dependency, files *tree, dir string) (*chart.Chart, error) {
	scheme, rest, _ := strings.Cut(cmp.Or(needed.Repository, "file://charts/"+needed.Name), "://")
	switch scheme {
	case "file":
		found, err := h.chartAt(files, path.Join(dir, rest))
		if err != nil {
			return nil, err
		}
		allowed, err := semver.NewConstraint(needed.Version)
		if version, malformed := semver.NewVersion(found.Metadata.Version); err != nil || malformed != nil || !allowed.Check(version) {
			return nil, fmt.Errorf("its version %s does not match %q", found.Metadata.Version, needed.Version)
		}
		return found, nil
	case "http", "https", "oci":
		source, err := h.repositoryAt(ctx, needed.Repository)
		if err != nil {
			return nil, err
		}
		found, err := h.inRepository(ctx, source, needed.Name, cmp.Or(needed.Version, "*"))
		if err != nil {
			return nil, err
		}
		return found.fetch()
	}
	return nil, fmt.Errorf("its repository %q is no URL that Flux can fetch from", needed.Repository)
}

// repositoryAt returns the HelmRepository beside the HelmChart that has a URL, for its credentials. Otherwise it makes one without any.
func (h helmChart) repositoryAt(ctx context.Context, address string) (*sourcev1.HelmRepository, error) {
	all, err := h.Cluster.All(ctx, sourcev1.GroupVersion.WithKind(sourcev1.HelmRepositoryKind).GroupKind())
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	source := &sourcev1.HelmRepository{Spec: sourcev1.HelmRepositorySpec{URL: address}}
	for _, obj := range all {
		if obj.GetNamespace() == h.wanted.Namespace && strings.TrimRight(kube.Text(obj, "spec.url"), "/") == strings.TrimRight(address, "/") {
			return source, input.Decode(obj, source)
		}
	}
	return source, nil
}
