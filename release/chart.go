package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/chartutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// writeChart packages the chart in dir with the release's version and image.
func writeChart(r release, dir, out string) error {
	c, err := loader.LoadDir(dir)
	if err != nil {
		return err
	}
	c.Metadata.Version, c.Metadata.AppVersion = r.Version, r.Version
	c.Metadata.Home, c.Metadata.Sources = r.Source, []string{r.Source}
	values := slices.IndexFunc(c.Raw, func(f *chart.File) bool { return f.Name == chartutil.ValuesfileName })
	if values < 0 {
		return fmt.Errorf("%s has no %s", dir, chartutil.ValuesfileName)
	}
	if c.Raw[values].Data, err = withRepository(c.Raw[values].Data, r.imageRepository()); err != nil {
		return err
	}
	_, err = chartutil.Save(c, out)
	return err
}

// withRepository changes one line: users read the rest with helm show values, and encoding it again would drop its blank lines.
func withRepository(values []byte, repository string) ([]byte, error) {
	root, err := yaml.Parse(string(values))
	if err != nil {
		return nil, err
	}
	field, err := root.Pipe(yaml.Lookup("image", "repository"))
	if err != nil {
		return nil, err
	}
	lines := strings.Split(string(values), "\n")
	if field != nil {
		node := field.YNode()
		if key := lines[node.Line-1][:node.Column-1]; strings.TrimSpace(key) == "repository:" {
			lines[node.Line-1] = key + strconv.Quote(repository)
			return []byte(strings.Join(lines, "\n")), nil
		}
	}
	return nil, errors.New("the chart's values need image.repository, on a line of its own")
}
