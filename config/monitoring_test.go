package config

import (
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"
)

const partOf = "app.kubernetes.io/part-of"

// expectAlerts runs a file of promtool's tests on the rules among the objects.
func expectAlerts(t *testing.T, all objects, tests string) {
	t.Helper()
	g, dir := NewWithT(t), t.TempDir()
	rules, err := yaml.Marshal(all["PrometheusRule/helm-remediator"].Object["spec"])
	g.Expect(err).NotTo(HaveOccurred())
	write(t, filepath.Join(dir, "rules.yaml"), string(rules))
	write(t, filepath.Join(dir, "tests.yaml"), read(t, tests))
	g.Expect(tool(t, "", "promtool", "test", "rules", filepath.Join(dir, "tests.yaml"))).To(ContainSubstring("SUCCESS"))
}

func TestAlertRules(t *testing.T) {
	expectAlerts(t, build(t, "monitoring"), "testdata/alerts.yaml")
}

func TestPodMonitorFindsTheController(t *testing.T) {
	g, pod := NewWithT(t), podOf(t, build(t, "default"))
	monitor := typed[struct {
		APIVersion string         `json:"apiVersion"`
		Kind       string         `json:"kind"`
		Metadata   map[string]any `json:"metadata"`
		Spec       struct {
			Selector  map[string]map[string]string `json:"selector"`
			Endpoints []map[string]string          `json:"podMetricsEndpoints"`
		} `json:"spec"`
	}](t, build(t, "monitoring"), "PodMonitor/helm-remediator").Spec
	g.Expect(monitor.Selector["matchLabels"]).To(Equal(map[string]string{partOf: pod.Labels[partOf]}))
	g.Expect(pod.Spec.Containers[0].Ports).To(ContainElement(And(
		HaveField("Name", monitor.Endpoints[0]["port"]), HaveField("ContainerPort", int32(8080)))))
}
