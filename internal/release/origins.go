package release

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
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
}

// maxRenders bounds the work for a release that keeps a long history.
const maxRenders = 6

// Renders returns the newest revisions and the deployed one, newest first. With an error, it returns those that it could read.
func Renders(ctx context.Context, c client.Reader, ref Ref) (renders []Render, _ error) {
	records, err := history(ctx, c, ref)
	for i, r := range records {
		if i >= maxRenders && r != baseRecord(records) {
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
		if failed := decode(r.secret.Data["release"], &stored); failed != nil {
			err = UnusableError(fmt.Sprintf("Helm's record %s/%s cannot be read: %v", r.secret.Namespace, r.secret.Name, failed))
			continue
		}
		// Encoding what was decoded from JSON cannot fail.
		metadata, _ := json.Marshal(stored.Chart.Metadata)
		render := Render{Values: stored.Config, Defaults: stored.Chart.Values, Files: []string{string(metadata)}, Subcharts: stored.Chart.Metadata["dependencies"] != nil}
		for _, file := range slices.Concat(stored.Chart.Templates, stored.Chart.Files) {
			render.Files = append(render.Files, string(file.Data))
		}
		for _, part := range append(stored.Hooks, struct{ Manifest string }{stored.Manifest}) {
			objects, failed := Parse(part.Manifest, ref.Namespace)
			render.Objects = append(render.Objects, objects...)
			if failed != nil {
				err = failed
			}
		}
		renders = append(renders, render)
	}
	return renders, err
}
