package check_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

const first = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: first}\n"

// bomb expands to 2 GB.
var bomb = first + "data:\n  a: &a " + strings.Repeat("x", 1<<19) + "\n  b: [" + strings.Repeat("*a, ", 4000) + "]\n"

func TestManifestIsReadToItsEnd(t *testing.T) {
	s := installed(t, first+service)
	second := strings.TrimPrefix(headless, "---\n")
	asJSON := func(text string) string {
		converted, err := yaml.YAMLToJSON([]byte(text))
		s.Expect(err).NotTo(HaveOccurred())
		return string(converted)
	}
	for name, manifest := range map[string]string{
		"JSON stream":       asJSON(first) + "\n" + asJSON(second),
		"document end":      first + "...\n" + second,
		"both marks":        first + "...\n" + headless + "...\n",
		"CR":                strings.ReplaceAll(first+headless, "\n", "\r"),
		"content after ---": first + "--- " + second,
	} {
		s.Expect(s.run(manifest, "plan", "app", "-f", "-")).To(exits(3, "recreate-service"), name)
	}
	s.Expect(s.run(first+strings.Replace(headless, "name: peers", "", 1), "plan", "app", "-f", "-")).To(exits(4, "A Service has no name"))
	for cause, manifest := range map[string]string{
		"put --- between":         first + first,
		"is not valid YAML":       second + second,
		"aliases written out":     bomb,
		"the HelmRelease itself":  helmRelease(""),
		"none of the deployed":    strings.ReplaceAll(headless, "peers", "other-peers"),
		"is not a YAML mapping":   first + "---\nwords",
		"lacks a kind or an apiV": first + "---\nError: no such chart\n",
	} {
		s.Expect(s.run(manifest, "plan", "app", "-f", "-")).To(exits(1, cause))
	}
}

func TestRenderUnderAnotherName(t *testing.T) {
	named := func(name string) string { return first + strings.Replace(service, "peers", name+"-peers", 1) }
	labelled := func(name string) string {
		return strings.Replace(first, "first", "first, labels: {app.kubernetes.io/instance: "+name+"}", 1)
	}
	for cause, render := range map[string]func(string) string{"release-name-peers in place of app-peers": named, `instance is "release-name"`: labelled} {
		t.Run("", func(t *testing.T) {
			s := installed(t, render("app"))
			s.Expect(s.run(render("app"), "plan", "app", "-f", "-")).To(exits(0))
			s.Expect(s.run(render("release-name"), "plan", "app", "-f", "-")).To(exits(1, "not to be a render of release app", cause))
		})
	}
}

func TestFolders(t *testing.T) {
	s := installed(t, service)
	s.Create("{apiVersion: v1, kind: ConfigMap, metadata: {name: values}, data: {values.yaml: 'ip: \"\"'}}")
	chart := s.chart(remedytest.Service("{{ with .Values.ip }}clusterIP: {{ . }}{{ end }}"))
	hr := helmRelease("valuesFrom: [{kind: ConfigMap, name: values}]")
	check := func(files ...string) result { return s.run("", "check", "-f", s.folder(files...), "--chart", chart) }

	s.Expect(check("a/hr.yml", hr, "notes.yaml", "- a list", "README.md", "{", "chart/Chart.yaml", "", "chart/t.yaml", "{{", ".git/x.yaml", "{")).To(exits(0, "1 clear"))
	s.Expect(check("hr.yaml", hr, "v.yaml", "ip: None", "kustomization.yaml",
		"{resources: [hr.yaml], configMapGenerator: [{name: values, files: [values.yaml=v.yaml], options: {disableNameSuffixHash: true}}]}")).To(exits(3))
	s.Expect(check("a.yaml", hr, "b.yaml", helmRelease(""))).To(exits(1, "a.yaml, and differently in"))
	s.Expect(check("a.yaml", hr, "b.yaml", "{")).To(exits(1, "b.yaml: document 1 is not valid YAML"))
	s.Expect(check("a.yaml", first)).To(exits(1, "holds no HelmRelease"))
	s.Expect(check("a.yaml", strings.Replace(hr, "chartRef", "values", 1))).To(exits(1, "is a patch"))
	s.Expect(check("a.yaml", helmRelease("values: {ip: '${IP}'}"))).To(exits(1, "flux build"))
	s.Expect(check("a.yaml", hr, "b.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: values}, data: {values.yaml: 'ip: ${IP}'}}")).To(exits(1, "flux build"))
	const apps = "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: apps}, spec: {path: ./apps}}"
	s.Expect(check("a.yaml", hr, "b.yaml", apps)).To(exits(0, "were not followed", "(./apps)"))
	s.Expect(check("b.yaml", apps)).To(exits(1, "pass the path of"))
	s.Expect(check("b.yaml", bomb, "kustomization.yaml", "resources: [b.yaml]")).To(exits(1, "aliases written out"))
}

func TestValuesFrom(t *testing.T) {
	s := installed(t, service)
	s.Create("{apiVersion: v1, kind: Secret, metadata: {name: both}, stringData: {values.yaml: 'a: cluster'}}\n---\n" +
		"{apiVersion: v1, kind: Secret, metadata: {name: live}, stringData: {one: hunter2}}")
	hr := helmRelease("values: {c: inline}, valuesFrom: [{kind: Secret, name: both}, {kind: Secret, name: live, valuesKey: one, targetPath: b}, " +
		"{kind: ConfigMap, name: absent, optional: true}]")
	const secret = "---\n{apiVersion: v1, kind: Secret, metadata: {name: both}, stringData: {values.yaml: '{a: input, c: input}'}"
	// Secrets' values are hidden in a render, so this chart shows only their first letters.
	const initials = "{ {{ range $key, $value := .Values }}{{ $key }}: {{ trunc 3 $value }}, {{ end }} }"
	s.Expect(s.data(hr+secret+"}", initials)).To(Equal(map[string]string{"a": "inp", "b": "hun", "c": "inl"}))
	s.Expect(s.data(hr+secret+"}", "{{ toJson .Values }}")).To(Equal(map[string]string{"a": "(hidden)", "b": "(hidden)", "c": "inline"}))
	s.Expect(s.data(hr+secret+", sops: {}}", initials)).To(HaveKeyWithValue("a", "clu"))
	s.Expect(s.check(hr+secret+", sops: {}}", s.chart(service))).To(exits(0, "is encrypted or hidden in the input"))
	for _, masked := range []string{"(hidden)", "a: ENC[AES256_GCM,data:x]"} {
		s.Expect(s.data(hr+strings.Replace(secret, "{a: input, c: input}", masked, 1)+"}", initials)).To(HaveKeyWithValue("a", "clu"))
	}
	s.Expect(s.check(hr+"---\n{apiVersion: v1, kind: Secret, metadata: {name: live}, stringData: {one: 'abc,hunter2'}}", s.chart(service))).To(
		And(exits(1, "/live"), Not(exits(1, "hunter2"))))
	s.Expect(s.check(hr, s.chart(remedytest.Service("type: {{ .Values.b }} ")))).To(And(exits(4, "spec.type"), Not(exits(4, "hunter2"))))
	s.Expect(s.check(hr, s.chart(`{{ fail (print "bad " .Values.b) }}`))).To(exits(1, "bad (hidden)"))
	s.Expect(s.check(helmRelease("valuesFrom: [{kind: Secret, name: absent}]"), s.chart(service))).To(exits(1, "absent"))
}
