package config

import (
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"
)

func TestAlertRules(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	rules, err := yaml.Marshal(build(t, "monitoring")["PrometheusRule/helm-remediator"].Object["spec"])
	g.Expect(err).NotTo(HaveOccurred())
	write(t, filepath.Join(dir, "rules.yaml"), string(rules))
	write(t, filepath.Join(dir, "alerts.yaml"), read(t, "testdata/alerts.yaml"))
	g.Expect(tool(t, "", "promtool", "test", "rules", filepath.Join(dir, "alerts.yaml"))).To(ContainSubstring("SUCCESS"))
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
	g.Expect(monitor.Selector["matchLabels"]).To(Equal(pod.Labels))
	g.Expect(pod.Spec.Containers[0].Ports).To(ContainElement(And(
		HaveField("Name", monitor.Endpoints[0]["port"]), HaveField("ContainerPort", int32(8080)))))
}
