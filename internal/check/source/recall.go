package source

import (
	"reflect"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/chartutil"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"

	"github.com/helm-remediator/helm-remediator/internal/release"
)

// Recall makes Fetch prefer Helm's copy of a chart that source-controller does not package again. Git may have changes
// from earlier commits that left the version as it was, and so have never reached the package.
func (c *Chart) Recall(read func() (release.Chart, error)) {
	if !c.isKept {
		return
	}
	fetch := c.Fetch
	c.Fetch = func() (*chart.Chart, error) {
		inGit, err := fetch()
		if err != nil {
			return nil, err
		}
		stored, err := read()
		if err != nil || stored.Metadata.Name != inGit.Name() || stored.Metadata.Version != WithBuild(inGit.Metadata.Version, c.Build) {
			return inGit, err
		}
		return asStored(inGit, stored)
	}
}

// isKept reports whether the release was made from the package that the HelmChart will go on serving.
func (h helmChart) isKept() bool {
	name, version := h.packaged()
	artifact := h.live.GetArtifact()
	return h.keepsSpec() && isDeployed(h.last, name, version) && artifact != nil && !artifact.LastUpdateTime.After(h.last.LastDeployed.Time)
}

func asStored(inGit *chart.Chart, stored release.Chart) (*chart.Chart, error) {
	// Helm's record lacks the subcharts, and has the other files only in its own form.
	fromGit := func(name string) bool {
		return strings.HasPrefix(name, "charts/") || slices.Contains([]string{"Chart.yaml", "Chart.lock", "requirements.yaml", "requirements.lock"}, name)
	}
	var files []*loader.BufferedFile
	for _, file := range inGit.Raw {
		if fromGit(file.Name) {
			files = append(files, &loader.BufferedFile{Name: file.Name, Data: file.Data})
		}
	}
	for _, file := range slices.Concat(stored.Templates, stored.Files) {
		if !fromGit(file.Name) {
			files = append(files, &loader.BufferedFile{Name: file.Name, Data: file.Data})
		}
	}
	if len(stored.Schema) > 0 {
		files = append(files, &loader.BufferedFile{Name: "values.schema.json", Data: stored.Schema})
	}
	recalled, err := loader.LoadFiles(files)
	if err != nil {
		return nil, err
	}
	// Helm has added the subcharts' defaults to those that it stores, so Git's are better as long as they agree with them.
	if recalled.Values = stored.Values; len(inGit.Dependencies()) > 0 && reflect.DeepEqual(chartutil.MergeMaps(stored.Values, inGit.Values), stored.Values) {
		recalled.Values = inGit.Values
	}
	return recalled, nil
}
