package release

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Render is a stored revision's objects, with what they were rendered from.
type Render struct {
	// Objects include the hooks.
	Objects []*unstructured.Unstructured
	// Values are the release's values, and Defaults are the chart's.
	Values, Defaults map[string]any
	// Files are the chart's templates, files and metadata.
	Files []string
	// Subcharts is set if the chart has dependencies, whose files Helm does not store.
	Subcharts bool
	// RecordVersion is the resource version of Helm's record, which was written after the render.
	RecordVersion string
}

// maxRenders bounds the work for a release that keeps a long history.
const maxRenders = 6

// Renders returns the newest revisions and the deployed one, newest first. With an error, it returns those that it could read.
func (h *History) Renders() (renders []Render, err error) {
	for i, r := range h.records {
		if i >= maxRenders && r != h.base() {
			continue
		}
		var stored struct {
			Manifest string
			Hooks    []struct{ Manifest string }
			Config   map[string]any
			Chart    struct {
				Metadata, Values map[string]any
				Templates, Files []struct{ Data []byte }
			}
		}
		if failed := r.decode(&stored); failed != nil {
			err = failed
			continue
		}
		render := Render{Values: stored.Config, Defaults: stored.Chart.Values, Files: []string{kube.JSON(stored.Chart.Metadata)}, Subcharts: stored.Chart.Metadata["dependencies"] != nil}
		render.RecordVersion = r.secret.ResourceVersion
		for _, file := range slices.Concat(stored.Chart.Templates, stored.Chart.Files) {
			render.Files = append(render.Files, string(file.Data))
		}
		for _, part := range append(stored.Hooks, struct{ Manifest string }{stored.Manifest}) {
			objects, failed := h.parse(part.Manifest)
			render.Objects = append(render.Objects, objects...)
			if failed != nil {
				err = failed
			}
		}
		renders = append(renders, render)
	}
	return renders, err
}
