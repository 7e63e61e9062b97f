package harness

import (
	"os"
	"testing"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/onsi/gomega"
	"helm.sh/helm/v3/pkg/repo"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/e2e/standin/artifact"
)

// FetchChart does source-controller's job for the next HelmChart with these labels: it takes the chart from its HelmRepository.
// With SOURCE_CONTROLLER_BIN it starts the real one instead, for such objects alone and until the test ends.
func FetchChart(t *testing.T, set labels.Set) {
	t.Helper()
	if program := os.Getenv("SOURCE_CONTROLLER_BIN"); program != "" {
		const artifacts = "127.0.0.1:9795"
		must(t, startReal(t.Context(), "source-controller", program, "--storage-addr="+artifacts, "--storage-adv-addr="+artifacts,
			"--storage-path="+t.TempDir(), "--watch-label-selector="+set.String()))
		return
	}
	Eventually(t, "a chart in a HelmRepository", func(g gomega.Gomega) {
		var charts sourcev1.HelmChartList
		g.Expect(Client.List(t.Context(), &charts, client.MatchingLabels(set))).To(gomega.Succeed())
		g.Expect(charts.Items).To(gomega.HaveLen(1))
		chart, repository := &charts.Items[0], &sourcev1.HelmRepository{}
		g.Expect(Client.Get(t.Context(), client.ObjectKey{Namespace: chart.Namespace, Name: chart.Spec.SourceRef.Name}, repository)).To(gomega.Succeed())
		version, archive, err := newestChart(repository.Spec.URL, chart.Spec.Chart)
		g.Expect(err).NotTo(gomega.HaveOccurred())
		chart.Status.ObservedGeneration = chart.Generation
		chart.Status.Artifact = store(t, chart.Namespace+"_"+chart.Name, version, archive)
		conditions.MarkTrue(chart, meta.ReadyCondition, meta.SucceededReason, "pulled version %s", version)
		g.Expect(Client.Status().Update(t.Context(), chart)).To(gomega.Succeed())
	})
}

func newestChart(url, name string) (version string, archive []byte, err error) {
	text, err := artifact.Download(url + "/index.yaml")
	if err != nil {
		return "", nil, err
	}
	var index repo.IndexFile
	if err := yaml.UnmarshalStrict(text, &index); err != nil {
		return "", nil, err
	}
	chart, err := index.Get(name, "")
	if err != nil {
		return "", nil, err
	}
	archive, err = artifact.Download(url + "/" + chart.URLs[0])
	return chart.Version, archive, err
}
