package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	notificationv1 "github.com/fluxcd/notification-controller/api/v1beta3"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	. "github.com/onsi/gomega"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

const exampleImage = "registry.example.com/helm-remediator:0.1.0"

func TestFluxExampleInstalls(t *testing.T) {
	g, example := NewWithT(t), parse(t, read(t, "examples/flux/install.yaml"))
	source := typed[sourcev1.GitRepository](t, example, "GitRepository/helm-remediator")
	spec := typed[kustomizev1.Kustomization](t, example, "Kustomization/helm-remediator").Spec
	g.Expect(spec.SourceRef.Name).To(Equal(source.Name))

	// kustomize-controller adds its images and patches to the kustomization at the path.
	dir := filepath.Join(copyConfig(t), spec.Path)
	added, err := yaml.Marshal(map[string]any{"images": spec.Images, "patches": spec.Patches})
	g.Expect(err).NotTo(HaveOccurred())
	file := filepath.Join(dir, "kustomization.yaml")
	write(t, file, read(t, file)+string(added))
	all := build(t, dir)
	expectImage(t, all, exampleImage)
	args := podOf(t, all).Spec.Containers[0].Args
	g.Expect(args).To(ContainElement(HavePrefix("--events-addr=")))
	help(t, args...)
}

func TestFluxExampleAlerts(t *testing.T) {
	g := NewWithT(t)
	for file, name := range map[string]string{"alert.yaml": "helm-remediator", "pager.yaml": "pager"} {
		example := parse(t, read(t, "examples/flux/"+file))
		provider := typed[notificationv1.Provider](t, example, "Provider/"+name)
		for _, key := range []string{"Alert/" + name, "Alert/" + name + "-progress"} {
			alert := typed[notificationv1.Alert](t, example, key)
			g.Expect(alert.APIVersion).To(Equal(notificationv1.GroupVersion.String()))
			g.Expect(alert.Namespace + "/" + alert.Spec.ProviderRef.Name).To(Equal(provider.Namespace + "/" + provider.Name))
		}
	}

	admits := typed[networkingv1.NetworkPolicy](t, parse(t, read(t, "examples/flux/network-policy.yaml")), "NetworkPolicy/allow-helm-remediator-events")
	g.Expect(admits.Spec.Ingress[0].From[0].NamespaceSelector.MatchLabels).To(ConsistOf(namespace))
}

// sylvaValues is the part of sylva-units' values that the examples use.
type sylvaValues struct {
	Sources map[string]struct {
		Kind string                     `json:"kind"`
		Spec sourcev1.GitRepositorySpec `json:"spec"`
	} `json:"source_templates"`
	Units map[string]struct {
		Info          map[string]string             `json:"info"`
		Enabled       bool                          `json:"enabled"`
		Conditions    []string                      `json:"enabled_conditions"`
		Templates     []string                      `json:"unit_templates"`
		DependsOn     map[string]bool               `json:"depends_on"`
		Repo          string                        `json:"repo"`
		Release       helmv2.HelmReleaseSpec        `json:"helmrelease_spec"`
		Kustomization kustomizev1.KustomizationSpec `json:"kustomization_spec"`
		Annotations   map[string]string             `json:"annotations"`
	} `json:"units"`
}

func TestSylvaExampleInstalls(t *testing.T) {
	g, values := NewWithT(t), decode[sylvaValues](t, read(t, "examples/sylva/values.yaml"))
	unit, alerts := values.Units["helm-remediator"], values.Units["helm-remediator-alerts"]
	g.Expect(values.Sources).To(And(HaveKey(unit.Repo), HaveKey(alerts.Repo)))
	g.Expect(filepath.Join("..", unit.Release.Chart.Spec.Chart, "Chart.yaml")).To(BeARegularFile())
	expectImage(t, chart(t, "helm3", unit.Release.TargetNamespace, string(unit.Release.Values.Raw)), exampleImage)

	g.Expect(alerts.DependsOn).To(HaveKeyWithValue("helm-remediator", true), "that unit makes the namespace")
	monitoring := build(t, filepath.Join("..", alerts.Kustomization.Path))
	for _, kind := range []string{"PodMonitor", "PrometheusRule"} {
		g.Expect(monitoring[kind+"/helm-remediator"].GetNamespace()).To(Equal(unit.Release.TargetNamespace))
	}
}

func TestSylvaExampleConsents(t *testing.T) {
	g := NewWithT(t)
	for _, file := range []string{"values.yaml", "workload-cluster.yaml"} {
		harbor := &helmv2.HelmRelease{}
		harbor.Annotations = decode[sylvaValues](t, read(t, "examples/sylva/"+file)).Units["harbor"].Annotations
		g.Expect(harbor.Annotations).To(HaveKey(v1alpha1.AllowAnnotation))
		g.Expect(policy.AnnotationFaults(harbor)).To(BeEmpty(), file)
	}
}

// Not all examples are kustomizations, so kustomize is given the manifests of the others.
func TestEveryExampleBuilds(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	dirs, err := filepath.Glob("examples/*")
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(dirs).To(ContainElement("examples/shards"))
	for _, dir := range dirs {
		if dir == "examples/sylva" {
			continue // Helm values, which the tests above render.
		}
		resources := []string{"config/" + dir}
		if _, err := os.Stat(dir + "/kustomization.yaml"); err != nil {
			files, err := filepath.Glob(dir + "/*.yaml")
			g.Expect(err).NotTo(HaveOccurred())
			resources = nil
			for _, file := range files {
				resources = append(resources, "config/"+file)
			}
		}
		all := overlay(t, "resources: ["+strings.Join(resources, ", ")+"]")
		g.Expect(all).NotTo(BeEmpty(), dir)
		for key, obj := range all {
			if known, err := scheme.Scheme.New(obj.GroupVersionKind()); err == nil {
				g.Expect(runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(obj.Object, known, true)).To(Succeed(), "%s in %s", key, dir)
			}
		}
	}
}
