package render

import (
	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
)

// withHelm4 renders with Helm 4, which has more functions than Helm 3, and drops the nulls among a chart's defaults.
func (p engineInput) withHelm4() (map[string]string, error) {
	var files []*archive.BufferedFile
	for _, file := range p.files {
		files = append(files, &archive.BufferedFile{Name: file.Name, Data: file.Data})
	}
	chart, err := loader.LoadFiles(files)
	if err != nil {
		return nil, err
	}
	chart.Metadata.Version, chart.Values = p.version, p.defaults
	if err := chartutil.ProcessDependencies(chart, p.values); err != nil {
		return nil, err
	}
	var folder [][]byte
	for _, crd := range chart.CRDObjects() {
		folder = append(folder, crd.File.Data)
	}
	capabilities, server := common.DefaultCapabilities.Copy(), p.Cluster.version
	capabilities.KubeVersion = common.KubeVersion{Version: server.GitVersion, Major: server.Major, Minor: server.Minor}
	if capabilities.APIVersions, err = p.apiVersions(folder); err != nil {
		return nil, err
	}
	values, err := commonutil.ToRenderValuesWithSchemaValidation(chart, p.values, common.ReleaseOptions{
		Name: p.Ref.Name, Namespace: p.Ref.Namespace, Revision: p.Past.Latest + 1, IsUpgrade: p.Past.Latest > 0, IsInstall: p.Past.Latest == 0,
	}, capabilities, p.skipsSchema())
	if err != nil {
		return nil, err
	}
	return engine.RenderWithClientProvider(chart, values, p.Cluster)
}
