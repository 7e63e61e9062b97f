package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/fluxcd/pkg/chartutil"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"helm.sh/helm/v3/pkg/chart"
	"sigs.k8s.io/yaml"
)

// reader returns a file, or fails with fs.ErrNotExist.
type reader func(name string) ([]byte, error)

func inChart(c *chart.Chart) reader {
	return func(name string) ([]byte, error) {
		i := slices.IndexFunc(c.Raw, func(file *chart.File) bool { return file.Name == path.Clean(name) })
		if i < 0 {
			return nil, fs.ErrNotExist
		}
		return c.Raw[i].Data, nil
	}
}

// withValuesFiles returns a copy of a chart whose default values are replaced. They are empty if every file is missing.
func (h helmChart) withValuesFiles(c *chart.Chart, read reader) (*chart.Chart, error) {
	if len(h.valuesFiles()) == 0 {
		return c, nil
	}
	packed := *c
	packed.Values = map[string]any{}
	for _, name := range h.valuesFiles() {
		text, err := read(name)
		if errors.Is(err, fs.ErrNotExist) && h.wanted.Spec.IgnoreMissingValuesFiles {
			continue
		} else if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("the chart has no values file %s", name)
		}
		var values map[string]any
		if err == nil {
			err = yaml.Unmarshal(text, &values)
		}
		if err != nil {
			return nil, fmt.Errorf("values file %s: %w", name, err)
		}
		packed.Values = chartutil.MergeMaps(packed.Values, values)
	}
	return &packed, nil
}

// atPath returns the chart that the user has passed. Values files outside its folder still come from the source.
func (h helmChart) atPath(ctx context.Context, dir string) *Chart {
	return &Chart{Build: h.generation(), Fetch: func() (*chart.Chart, error) {
		loaded, err := h.local(dir)()
		if err != nil {
			return nil, err
		}
		if h.wanted.Spec.SourceRef.Kind == sourcev1.HelmRepositoryKind {
			return h.withValuesFiles(loaded, inChart(loaded))
		}
		own := inChart(loaded)
		// A folder may also have values files that .helmignore keeps out of the chart.
		if root, err := os.OpenRoot(dir); err == nil {
			defer func() { _ = root.Close() }()
			own = root.ReadFile
		}
		return h.withValuesFiles(loaded, func(name string) ([]byte, error) {
			if rest, inside := below(confined(h.wanted.Spec.Chart), confined(name)); inside {
				return own(rest)
			}
			files, err := h.walk().serve(ctx, sourceOf(h.wanted), "")
			if err != nil {
				return nil, errors.New("it is outside the chart, and its source cannot be read: " + err.Error())
			}
			return files.contents(name)
		})
	}}
}
