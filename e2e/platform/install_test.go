//go:build e2e

package platform

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

func TestInstallExplainsEveryField(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	var crd apiextensionsv1.CustomResourceDefinition
	g.Expect(yaml.Unmarshal([]byte(harness.Kubectl(t, "get", "crd", "remediations.helm-remediator.dev", "-o=json")), &crd)).To(Succeed())
	root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
	// The server puts its own words on these.
	for _, name := range []string{"apiVersion", "kind", "metadata"} {
		delete(root.Properties, name)
	}
	g.Expect(root.Properties).To(HaveKey("status"))
	harness.Eventually(t, "the CRD's schema to be published", func(g Gomega) {
		g.Expect(harness.TryKubectl("explain", "remediations")).NotTo(BeEmpty())
	})
	expectExplained(t, "remediations", root)
}

func expectExplained(t *testing.T, path string, schema *apiextensionsv1.JSONSchemaProps) {
	if schema.Items != nil {
		schema = schema.Items.Schema
	}
	if len(schema.Properties) == 0 {
		return
	}
	unwrapped := func(text string) string { return strings.Join(strings.Fields(text), "") }
	shown := unwrapped(harness.Kubectl(t, "explain", path))
	for name, field := range schema.Properties {
		if field.Description == "" || !strings.Contains(shown, unwrapped(field.Description)) {
			t.Errorf("kubectl explain does not describe %s.%s", path, name)
		}
		expectExplained(t, path+"."+name, &field)
	}
}

func TestInstallPassesDryRun(t *testing.T) {
	t.Parallel()
	g, dir := NewWithT(t), t.TempDir()
	config := filepath.Join(dir, "config")
	g.Expect(os.CopyFS(config, os.DirFS(filepath.Join(harness.ProjectDir, "config")))).To(Succeed())
	optIn := `{resources: [config/default], components: [config/components/rbac-objects, config/components/all-kinds,
  config/components/workload-identity, config/components/approvers, config/components/network-policy]}`
	g.Expect(os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(optIn), 0o600)).To(Succeed())
	dryRun := func(source string) {
		g.Expect(harness.Kubectl(t, "apply", "--dry-run=server", "--server-side", "--force-conflicts", "--validate=strict", source)).
			To(ContainSubstring("deployment.apps/helm-remediator"))
	}
	for _, overlay := range []string{"default", "lockdown", "namespaced"} {
		dryRun("--kustomize=" + filepath.Join(config, overlay))
	}

	// An empty namespace, so that the chart's objects are checked as new ones.
	namespace, rendered := harness.NewNamespace(t), filepath.Join(dir, "chart.yaml")
	for _, values := range []string{"rbacObjects=true,imagePullSecrets[0].name=registry,nodeSelector.pool=system", "lockdown.enabled=true"} {
		out, err := exec.CommandContext(t.Context(), "helm4", "template", "any", filepath.Join(config, "chart"), "-n", namespace, "--set", values).Output()
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(os.WriteFile(rendered, out, 0o600)).To(Succeed())
		dryRun("--filename=" + rendered)
	}

	fixture.NeedsPolicies(t)
	for _, overlay := range []string{"diagnose", "diagnose-lockdown", ".."} {
		dryRun("--kustomize=" + filepath.Join(config, overlay))
	}
}

func TestInstallRunsRestricted(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	var deployment appsv1.Deployment
	key := client.ObjectKey{Namespace: harness.ControllerNamespace, Name: harness.ControllerDeployment}
	g.Expect(harness.Client.Get(t.Context(), key, &deployment)).To(Succeed())
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: "dry-run"}, Spec: deployment.Spec.Template.Spec}
	g.Expect(harness.Client.Create(t.Context(), pod.DeepCopy(), client.DryRunAll)).To(Succeed())

	pod.Spec.SecurityContext = nil
	g.Expect(harness.Client.Create(t.Context(), pod, client.DryRunAll)).To(MatchError(ContainSubstring(`violates PodSecurity "restricted`)))
}
