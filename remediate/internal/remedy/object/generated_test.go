package object_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func b64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func secret(rest string) string {
	return "{apiVersion: v1, kind: Secret, metadata: {name: settings}, " + rest + "}"
}

func sealed(data string) string { return secret("immutable: true, stringData: {" + data + "}") }

func withTemplate(text string) string {
	return fmt.Sprintf(`{"chart": {"templates": [{"data": %q}]}}`, b64(text))
}

const reader = "\n---\n{apiVersion: v1, kind: Pod, metadata: {name: reader}, spec: {containers: [{name: main, image: main, envFrom: [{secretRef: {name: settings}}]}]}}"

var generating = withTemplate("key: {{ .Values.password | default (randAlphaNum 16) }}")

func TestGeneratedValueIsNotReplaced(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ from, to, chart string }{
		"password":     {sealed("key: hunterOne"), sealed("key: hunterTwo"), generating},
		"in a URL":     {sealed("key: 'db://app:hunterOne@db'"), sealed("key: 'db://app:hunterTwo@db'"), generating},
		"private key":  {sealed("key: hunterOne"), sealed("key: hunterTwo"), withTemplate(`{{ genPrivateKey "rsa" }}`)},
		"encoded":      {sealed("key: " + b64("hunterOne")), sealed("key: " + b64("hunterTwo")), generating},
		"subchart":     {sealed("key: hunterOne"), sealed("key: hunterTwo"), `{"chart": {"metadata": {"dependencies": [{"name": "db"}]}}}`},
		"renamed key":  {secret("immutable: true, data: {key: " + b64("hunterOne") + "}"), secret("immutable: true, data: {other: " + b64("hunterTwo") + "}"), generating},
		"another type": {secret("stringData: {key: hunterOne}"), secret("type: example.com/a, stringData: {key: hunterTwo}"), generating},
	} {
		t.Run(name, func(t *testing.T) {
			r := remedytest.Installed(t, c.from)
			r.Release.FailUpgrade(c.to)
			r.Release.Amend(c.chart)
			r.Look()
			r.ExpectCure(v1alpha1.RecreateObject)
			r.NS.Create(reader)
			plan := r.Look()
			r.ExpectBlocked("would lose the value of key", "lookup", "in the values")
			r.Expect(json.Marshal(plan)).NotTo(MatchRegexp("hunter|aHVudGVy"))
		})
	}
}

func TestDeliberateValueIsReplaced(t *testing.T) {
	t.Parallel()
	const binary, hash = "\xff\xfe\x80hunter", "$2a$10$N9qo8uLOickgx2ZMRZoMyeIjZAgcfl7p92ldGxad68LJZdL17lhW"
	registry := func(password string) string { return sealed(`key: '{"auth": "` + b64("app:"+password) + `"}'`) }
	pair := func(pem string) string { return "stringData: {tls.crt: " + pem + ", tls.key: " + pem + "}" }
	for name, c := range map[string]struct{ from, to, given, chart string }{
		"password":             {sealed("key: hunterOne"), sealed("key: hunterTwo"), "hunterTwo", generating},
		"escaped in JSON":      {sealed("key: hunterOne"), sealed(`key: "hunter<Two>\n\"Three\""`), "hunter<Two>\n\"Three\"", generating},
		"given in base64":      {sealed("key: hunterOne"), secret("immutable: true, data: {key: " + b64(binary) + "}"), b64(binary), generating},
		"in a URL":             {sealed("key: 'db://app:hunterOne@db'"), sealed("key: 'db://app:hunterTwo@db'"), "hunterTwo", generating},
		"registry login":       {registry("hunterOne"), registry("hunterTwo"), "app hunterTwo", generating},
		"htpasswd":             {sealed("key: 'app:" + hash + "a'"), sealed("key: 'app:" + hash + "b'"), "hunterTwo", generating},
		"beside one looked up": {sealed("key: hunterOne, kept: lookedUp"), sealed("key: hunterTwo, kept: lookedUp"), "hunterTwo", generating},
		"added key":            {sealed("key: hunterOne"), sealed("key: hunterOne, added: hunterTwo"), "", generating},
		"no generator":         {sealed("key: hunterOne"), sealed("key: hunterTwo"), "", withTemplate("{{ sha256sum .Values.password }}")},
		"mutable certificate":  {secret(pair("hunterOne")), secret("type: kubernetes.io/tls, " + pair("hunterTwo")), "", withTemplate(`{{ genCA "a" 1 }}`)},
	} {
		t.Run(name, func(t *testing.T) {
			r := remedytest.Installed(t, c.from)
			r.NS.Create(reader)
			values, err := json.Marshal(map[string]string{"password": c.given})
			r.Expect(err).NotTo(HaveOccurred())
			r.Release.Update(apitest.Values(string(values)))
			r.Release.FailUpgrade(c.to)
			r.Release.Amend(c.chart)
			r.Look()
			r.ExpectCure(v1alpha1.RecreateObject)
		})
	}
}

func TestPreviewJudgesTheProposedChart(t *testing.T) {
	r := remedytest.Installed(t, sealed("key: hunterOne"))
	r.Release.Amend(generating)
	for inputs, blocked := range map[string]bool{"{{ uuidv4 }}": true, "{{ uuidv4 }} hunterTwo": false, "{{ .Release.Revision }}": false, "": false} {
		r.Diagnose = func(ctx context.Context, request remediate.Request, _ string) (*remediate.Plan, error) {
			request.Release.Proposed = inputs
			return remediate.Preview(ctx, request, sealed("key: hunterTwo")+reader)
		}
		r.Expect(r.Look().Blocked()).To(Equal(blocked), inputs)
	}
}
