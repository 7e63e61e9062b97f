//go:build e2e

package reports

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

type step func(*fixture.Fixture)

// installs waits for the release with the usual timeout.
func installs(templates ...string) step {
	return func(f *fixture.Fixture) { f.Install(harness.Templates(templates...)) }
}

// publishes offers a chart with a short timeout.
func publishes(templates ...string) step {
	return func(f *fixture.Fixture) { f.Publish(harness.Templates(templates...), hasty) }
}

func hasty(hr *helmv2.HelmRelease) { hr.Spec.Timeout = &metav1.Duration{Duration: 10 * time.Second} }

// rollsBack tries twice. Each attempt leaves its pod time to report, and the rollback is in no hurry.
func rollsBack(hr *helmv2.HelmRelease) {
	harness.Retries(1)(hr)
	hr.Spec.Upgrade.Timeout = &metav1.Duration{Duration: 20 * time.Second}
}

// web is a Deployment of one idle pod, edited by pairs of old and new text.
func web(pairs ...string) string {
	return charts.Edited(charts.Workload("Deployment", "web"), pairs...)
}

// Fields of the container and of the pod are added by replacing these.
const container, pod = "name: shell,", "restartPolicy: Always,"

// webWith adds fields to the container, and runs a script before it idles.
func webWith(fields, script string) string {
	return web(container, container+" "+fields+",", charts.IdleScript, script+charts.IdleScript)
}

// probe passes once the path exists.
func probe(kind, path string) string {
	return fmt.Sprintf("%sProbe: {exec: {command: [test, -e, %s]}, periodSeconds: 2, timeoutSeconds: 5}", kind, path)
}

func object(apiVersion, kind, metadata, rest string) string {
	return fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {%s}\n%s\n", apiVersion, kind, metadata, rest)
}

func settings(value string) string {
	return object("v1", "ConfigMap", "name: settings", fmt.Sprintf("data: {key: %q}", value))
}

func role(rules string) string {
	return object("rbac.authorization.k8s.io/v1", "Role", "name: agent", "rules: ["+rules+"]")
}

// withFile is a chart that has a file besides its templates.
func withFile(f *fixture.Fixture, name, content string, templates ...string) harness.Chart {
	dir := f.T.TempDir()
	path := filepath.Join(dir, name)
	f.Expect(os.MkdirAll(filepath.Dir(path), 0o755)).To(Succeed())
	f.Expect(os.WriteFile(path, []byte(content), 0o644)).To(Succeed())
	return harness.Chart{Dir: dir, Templates: templates}
}

// emptyRegistry returns the loopback address of a registry that has no image.
func emptyRegistry(f *fixture.Fixture) string {
	server := httptest.NewServer(http.NotFoundHandler())
	f.T.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// leaveWebhook guards the namespace's ConfigMaps with a webhook whose Service does not exist.
func leaveWebhook(f *fixture.Fixture) {
	const kind = "ValidatingWebhookConfiguration"
	name := "old-operator-" + f.Namespace
	f.T.Cleanup(func() { harness.Kubectl(f.T, "delete", kind, name, "--ignore-not-found") })
	f.Apply(object("admissionregistration.k8s.io/v1", kind, "name: "+name, fmt.Sprintf(`webhooks:
- name: validate.old-operator.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
  clientConfig: {service: {namespace: %[1]s, name: old-operator}}
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE]}]`, f.Namespace)))
	f.WaitUntil("the webhook to be called", func(g Gomega) {
		_, err := harness.TryKubectl("create", "configmap", "trial", "--dry-run=server", "--namespace", f.Namespace)
		g.Expect(err).To(MatchError(ContainSubstring("failed calling webhook")))
	})
}
