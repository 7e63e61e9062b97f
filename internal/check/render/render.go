// Package render turns a HelmRelease into objects as helm-controller does, with the same major version of Helm.
package render

import (
	"fmt"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	fluxutil "github.com/fluxcd/pkg/chartutil"
	"github.com/mitchellh/copystructure"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/helm-remediator/helm-remediator/internal/check/source"
	"github.com/helm-remediator/helm-remediator/internal/flux/flags"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// Job holds everything that a render depends on.
type Job struct {
	Release *helmv2.HelmRelease
	Ref     release.Ref
	Past    release.Past
	Chart   *source.Chart
	Values  map[string]any
	Cluster *Cluster
	// Renderer describes the helm-controller that serves the release.
	Renderer flags.Renderer
}

// Result is a render.
type Result struct {
	// Objects are the manifest, and Hooks are the hooks of all events.
	Objects, Hooks []*kube.Object
	// Record is what else Helm would store.
	Record release.Record
	// Definitions are those of the crds folder, unless the release skips them.
	Definitions []*kube.Object
	// Values are the chart's defaults with the release's values.
	Values map[string]any
}

// Policy returns what the release does with the crds folder.
func (j Job) Policy() helmv2.CRDsPolicy {
	if j.Past.Latest > 0 {
		return j.Release.GetUpgrade().CRDs
	}
	if install := j.Release.GetInstall(); install.CRDs != "" || !install.SkipCRDs { //nolint:staticcheck // helm-controller still reads it.
		return install.CRDs
	}
	return helmv2.Skip
}

// Run renders the chart. It may ask the cluster, for the chart's lookups.
func (j Job) Run() (*Result, error) {
	j.Past.Helm3 = j.Renderer.IsHelm3(j.Past.Helm3)
	fetched, err := j.Chart.Fetch()
	if err != nil {
		return nil, err
	}
	for _, needed := range fetched.Metadata.Dependencies {
		if !slices.ContainsFunc(fetched.Dependencies(), func(has *chart.Chart) bool { return has.Name() == needed.Name || has.Name() == needed.Alias }) {
			return nil, fmt.Errorf("the chart lacks its dependency %s: run helm dependency build", needed.Name)
		}
	}
	if needed, has := fetched.Metadata.KubeVersion, j.Cluster.version.GitVersion; needed != "" && !chartutil.IsCompatibleRange(needed, has) {
		return nil, fmt.Errorf("the chart needs Kubernetes %s, and the cluster has %s", needed, has)
	}
	defaults, values := clone(fetched.Values), clone(j.Values)
	if j.Past.Latest > 0 && j.Release.GetUpgrade().PreserveValues {
		values = chartutil.CoalesceTables(values, clone(j.Past.Values))
		defaults = chartutil.CoalesceTables(clone(j.Past.Values), clone(j.Past.Defaults))
	}
	result := &Result{Values: fluxutil.MergeMaps(clone(defaults), clone(values))}
	result.Record = release.Record{Files: map[string][]byte{"values.schema.json": fetched.Schema}, Defaults: defaults, Values: values}
	for _, file := range slices.Concat(fetched.Templates, fetched.Files) {
		result.Record.Files[file.Name] = file.Data
	}
	run := engineInput{Job: j, files: fetched.Raw, version: source.WithBuild(fetched.Metadata.Version, j.Chart.Build), defaults: defaults, values: values, result: result}
	engine := run.withHelm4
	if j.Past.Helm3 {
		engine = run.withHelm3
	}
	files, err := engine()
	if err != nil {
		return nil, err
	}
	result.Objects, result.Hooks, err = j.postRender(j.documents(files))
	return result, err
}

func clone(values map[string]any) map[string]any {
	// Values that were set by a path may hold types that JSON does not decode to.
	copied, _ := copystructure.Must(copystructure.Copy(values)).(map[string]any)
	if copied == nil {
		return map[string]any{}
	}
	return copied
}

// engineInput is what either Helm version is given. Both change the chart that they load, so each render loads its own.
type engineInput struct {
	Job
	files            []*chart.File
	version          string
	defaults, values map[string]any
	result           *Result
}

func (p engineInput) skipsSchema() bool {
	if p.Past.Latest == 0 {
		return p.Release.GetInstall().DisableSchemaValidation
	}
	return p.Release.GetUpgrade().DisableSchemaValidation
}

// apiVersions records the definitions in the crds folder, and returns what the cluster serves once they are applied.
func (p engineInput) apiVersions(folder [][]byte) ([]string, error) {
	versions := slices.Clone(p.Cluster.apiVersions)
	if p.Policy() == helmv2.Skip {
		return versions, nil
	}
	for _, file := range folder {
		objects, err := release.Parse(string(file), "")
		if err != nil {
			return nil, fmt.Errorf("the chart's crds folder: %w", err)
		}
		for _, obj := range objects {
			if !kube.RefTo(obj).Is(kube.Definitions) {
				continue
			}
			p.result.Definitions = append(p.result.Definitions, obj)
			for _, version := range kube.Items(kube.Value(obj, "spec.versions")) {
				if served := fmt.Sprint(kube.Text(obj, "spec.group"), "/", version["name"]); version["served"] == true {
					versions = append(versions, served, served+"/"+kube.Text(obj, "spec.names.kind"))
				}
			}
		}
	}
	return versions, nil
}
