package check_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/e2e/apitest"
)

func TestLookedUpSecretsAreHidden(t *testing.T) {
	s := installed(t, service)
	s.Create("{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: letmein}}")
	const one = `(lookup "v1" "Secret" .Release.Namespace "db").data.password`
	s.Expect(s.data(helmRelease(""), "{raw: {{ "+one+" }}, url: 'db://app:{{ "+one+" | b64dec }}@db', other: shown}")).To(
		Equal(map[string]string{"raw": "(hidden)", "url": "db://app:(hidden)@db", "other": "shown"}))
	s.Expect(s.data(helmRelease(""), `{all: '{{ range (lookup "v1" "Secret" .Release.Namespace "").items }}{{ .data.password | default "" | b64dec }}{{ end }}'}`)).To(
		HaveKeyWithValue("all", "(hidden)"))
	s.Expect(s.check(helmRelease(""), s.chart("{{ fail (print \"bad \" ("+one+" | b64dec)) }}"), "--show-render")).To(exits(1, "bad (hidden)"))
}

func TestValueThatAParentsRenderHidesIsTheClusters(t *testing.T) {
	s := installed(t, service, apitest.Values(`{"db": {"login": "letmein"}}`))
	child := helmRelease("values: {db: {login: (hidden)}}")
	s.Expect(s.check(child, s.chart(service))).To(exits(0, "or hidden in the input, so the cluster's was used"))
	s.Expect(s.data(child, "{start: {{ trunc 3 .Values.db.login }}, whole: {{ .Values.db.login }} }")).To(Equal(map[string]string{"start": "let", "whole": "(hidden)"}))
	s.Expect(s.check(strings.Replace(child, "login", "other", 1), s.chart(service))).To(exits(1, "spec.values.db.other is hidden in the input"))
}
