package check_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func TestWhatAChartSees(t *testing.T) {
	remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
		s := installed(t, service, method)
		s.Expect(s.data(helmRelease(""), `release: "{{ .Release.Name }} {{ .Release.Namespace }} {{ .Release.Revision }} {{ .Release.IsUpgrade }}"
  served: "{{ range list "apps/v1/Deployment" "seen.example.com/v1/Widget" "absent/v1" }}{{ $.Capabilities.APIVersions.Has . }} {{ end }}"
  server: "{{ .Capabilities.KubeVersion.Major }}"
  found: "{{ (lookup "v1" "Service" .Release.Namespace "peers").spec.type }} {{ empty (lookup "v1" "Absent" "" "") }}"
  word: yes`, "crds/w.yaml", definition("seen", "v1"))).To(Equal(map[string]string{
			"release": "app " + s.Name + " 2 true", "served": "true true false ", "server": "1", "found": "ClusterIP true", "word": "yes",
		}))
	})
}

func TestEachHelmRendersItsOwnReleases(t *testing.T) {
	const template = `a: "{{ hasKey .Values.a "b" }} {{ .Capabilities.HelmVersion.Version | trunc 2 }}"`
	for want, edits := range map[string][]apitest.Edit{"true v3": nil, "false v4": {apitest.ServerSide}} {
		t.Run(want, func(t *testing.T) {
			s := installed(t, service, edits...)
			s.Expect(s.data(helmRelease(""), template, "values.yaml", "a: {b: null}")).To(HaveKeyWithValue("a", want))
		})
	}
}

func TestPostRenderersAndMetadata(t *testing.T) {
	s := installed(t, service)
	hook := "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: hook, annotations: {helm.sh/hook: pre-upgrade}}}\n"
	r := s.check(helmRelease(`commonMetadata: {labels: {team: a, helm.toolkit.fluxcd.io/name: lost}, annotations: {note: b}}, postRenderers: [
  {kustomize: {images: [{name: main, newTag: "7"}]}}, {kustomize: {patches: [{target: {kind: Deployment}, patch: '- {op: add, path: /spec/replicas, value: 3}'}]}}]`),
		s.chart(remedytest.Web()+hook+remedytest.Sealed("Secret", "hunter2"), "templates/NOTES.txt", "{ not YAML"), "--show-render")
	s.Expect(r).To(exits(0, "image: main:7", "replicas: 3", "team: a", "note: b", "helm.toolkit.fluxcd.io/name: app", "key: (hidden)"))
	s.Expect(r.Out).NotTo(MatchRegexp("hook|hunter2"))
}

func TestValuesFilesAndPreservedValues(t *testing.T) {
	s := installed(t, service, apitest.Values(`{"old": "kept"}`))
	files := []string{"values.yaml", "{a: default, b: default}", "prod.yaml", "a: prod"}
	chart := func(more string) string {
		return helmRelease("") + "---\n{apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmChart, metadata: {name: app}, spec: {" +
			"chart: app, sourceRef: {kind: HelmRepository, name: charts}, " + more + "}}"
	}
	const values = `{{ toJson (set .Values "version" .Chart.Version) }}`
	s.Expect(s.data(chart("valuesFiles: [values.yaml, ./prod.yaml]"), values, files...)).To(Equal(map[string]string{"a": "prod", "b": "default", "version": "2.0.0+2"}))
	s.Expect(s.data(chart("valuesFiles: [prod.yaml, no.yaml], ignoreMissingValuesFiles: true"), values, files...)).NotTo(HaveKey("b"))
	s.Expect(s.check(chart("valuesFiles: [no.yaml]"), s.chart(service))).To(exits(1, "no values file no.yaml"))
	s.Expect(s.data(helmRelease("upgrade: {preserveValues: true}"), values)).To(HaveKeyWithValue("old", "kept"))
	s.Expect(s.data(helmRelease(""), values)).NotTo(HaveKey("old"))
}

func TestChartsThatCannotBeRendered(t *testing.T) {
	s := installed(t, service)
	with := func(more string) string {
		return s.chart(service, "Chart.yaml", "{apiVersion: v2, name: app, version: 2.0.0, "+more+"}")
	}
	strict := s.chart(service, "values.schema.json", `{"required": ["needed"]}`)
	for cause, chart := range map[string]string{
		"helm dependency build": with("dependencies: [{name: db, version: 1.0.0}]"), "needs Kubernetes <1.0": with("kubeVersion: <1.0"),
		"needed": strict, "reading the chart": t.TempDir(), "already registered": s.chart(strings.Repeat(service, 2)),
	} {
		s.Expect(s.check(helmRelease(""), chart)).To(exits(1, cause))
	}
	s.Expect(s.check(helmRelease("upgrade: {disableSchemaValidation: true}"), strict)).To(exits(0))
}
