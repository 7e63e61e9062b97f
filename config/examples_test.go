package config

import (
	"path/filepath"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	notificationv1 "github.com/fluxcd/notification-controller/api/v1beta3"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	. "github.com/onsi/gomega"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

const exampleImage = "registry.example.com/helm-remediator:v0.1.0"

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

	policy := typed[networkingv1.NetworkPolicy](t, parse(t, read(t, "examples/flux/network-policy.yaml")), "NetworkPolicy/allow-helm-remediator-events")
	g.Expect(policy.Spec.Ingress[0].From[0].NamespaceSelector.MatchLabels).To(ConsistOf(namespace))
}

func TestSylvaExample(t *testing.T) {
	var values struct {
		Sources map[string]struct {
			Kind string                     `json:"kind"`
			Spec sourcev1.GitRepositorySpec `json:"spec"`
		} `json:"source_templates"`
		Units map[string]struct {
			Info        map[string]string      `json:"info"`
			Enabled     bool                   `json:"enabled"`
			Templates   []string               `json:"unit_templates"`
			Repo        string                 `json:"repo"`
			Release     helmv2.HelmReleaseSpec `json:"helmrelease_spec"`
			Annotations map[string]string      `json:"annotations"`
		} `json:"units"`
	}
	g := NewWithT(t)
	g.Expect(yaml.UnmarshalStrict([]byte(read(t, "examples/sylva/values.yaml")), &values)).To(Succeed())

	unit := values.Units["helm-remediator"]
	g.Expect(values.Sources).To(HaveKey(unit.Repo))
	g.Expect(filepath.Join("..", unit.Release.Chart.Spec.Chart, "Chart.yaml")).To(BeARegularFile())
	expectImage(t, chart(t, "helm3", unit.Release.TargetNamespace, string(unit.Release.Values.Raw)), exampleImage)

	for entry := range strings.SplitSeq(values.Units["harbor"].Annotations[v1alpha1.AllowAnnotation], ",") {
		remedy, _, _ := strings.Cut(strings.TrimSpace(entry), "=")
		g.Expect(v1alpha1.Remedies()).To(ContainElement(v1alpha1.Remedy(remedy)))
	}
}
