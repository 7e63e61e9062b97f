package render

import (
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/engine"
)

func (p engineInput) withHelm3() (map[string]string, error) {
	var files []*loader.BufferedFile
	for _, file := range p.files {
		files = append(files, &loader.BufferedFile{Name: file.Name, Data: file.Data})
	}
	chart, err := loader.LoadFiles(files)
	if err != nil {
		return nil, err
	}
	chart.Metadata.Version, chart.Values = p.version, p.defaults
	if err := chartutil.ProcessDependenciesWithMerge(chart, p.values); err != nil {
		return nil, err
	}
	var folder [][]byte
	for _, crd := range chart.CRDObjects() {
		folder = append(folder, crd.File.Data)
	}
	capabilities, server := chartutil.DefaultCapabilities.Copy(), p.Cluster.version
	capabilities.KubeVersion = chartutil.KubeVersion{Version: server.GitVersion, Major: server.Major, Minor: server.Minor}
	if capabilities.APIVersions, err = p.apiVersions(folder); err != nil {
		return nil, err
	}
	values, err := chartutil.ToRenderValuesWithSchemaValidation(chart, p.values, chartutil.ReleaseOptions{
		Name: p.Ref.Name, Namespace: p.Ref.Namespace, Revision: p.Past.Latest + 1, IsUpgrade: p.Past.Latest > 0, IsInstall: p.Past.Latest == 0,
	}, capabilities, p.skipsSchema())
	if err != nil {
		return nil, err
	}
	return engine.RenderWithClientProvider(chart, values, p.Cluster)
}
