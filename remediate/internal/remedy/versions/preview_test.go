package versions_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

const (
	plain     = "{type: object, properties: {size: {type: integer}}}"
	defaulted = "{type: object, properties: {size: {type: integer, default: 1}}}"
)

func specOf(r *remedytest.Run, name string) any { return r.Live(r.Widgets("v1"), name).Object["spec"] }

func matchSpec(spec string) OmegaMatcher { return WithTransform(yaml.Marshal, MatchYAML("{"+spec+"}")) }

func TestPlanNamesWhatTheWriteChanges(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ old, next, before, after, named string }{
		"a default":           {"", "size: {type: integer, default: 1}", "", "size: 1", "adds spec.size."},
		"a field that is set": {"size: {type: integer}", "size: {type: integer, default: 1}", "size: 3", "size: 3", ""},
		"a nested default": {
			"", "tls: {type: object, default: {}, properties: {port: {type: integer, default: 443}, mode: {type: string, default: strict}}}",
			"", "tls: {port: 443, mode: strict}", "adds spec.tls.mode, spec.tls.port.",
		},
		"a default whose parent is absent": {"", "disk: " + defaulted, "", "", ""},
		"list items": {
			"disks: {type: array, items: " + plain + "}", "disks: {type: array, items: " + defaulted + "}",
			"disks: [{size: 3}, {}]", "disks: [{size: 3}, {size: 1}]", "adds spec.disks[].size.",
		},
		"a map": {
			"disks: {type: object, additionalProperties: " + plain + "}", "disks: {type: object, additionalProperties: " + defaulted + "}",
			"disks: {a: {}, b: {}}", "disks: {a: {size: 1}, b: {size: 1}}", "adds spec.disks.*.size.",
		},
		"nulls": {
			"a: {type: string, nullable: true}, b: {type: string, nullable: true}", "a: {type: string, default: x}, b: {type: string}",
			"a: null, b: null", "a: x", "changes spec.a; removes spec.b.",
		},
	} {
		t.Run(name, func(t *testing.T) {
			next := remedytest.Version("v1", true, "properties: {"+c.next+"}")
			r := withSchemas(t, "properties: {"+c.old+"}", next, []string{c.before})
			r.Plan(r.Definition(next))
			if c.named == "" {
				r.ExpectCure(v1alpha1.TrimStoredVersions, "with their contents unchanged")
			} else {
				r.ExpectCure(v1alpha1.TrimStoredVersions, "that write "+c.named)
				r.Expect(r.Status.Blockers[0].Impact).NotTo(ContainSubstring("unchanged"))
				r.Expect(specOf(r, "w0")).NotTo(matchSpec(c.after), "planning writes nothing")
			}
			r.Finish()
			r.Expect(specOf(r, "w0")).To(matchSpec(c.after))
		})
	}
}

// A write to the object leaves such a status alone, but every later read has the default.
func TestDefaultInTheStatusSubresource(t *testing.T) {
	next := strings.Replace(current, "properties: {spec:", "properties: {status: {type: object, default: {phase: New}, properties: {phase: {type: string}}}, spec:", 1)
	next = strings.Replace(next, "served: true", "served: true, subresources: {status: {}}", 1)
	r := withSchemas(t, sized, next, []string{"size: 3"})
	r.Plan(r.Definition(next))
	r.ExpectCure(v1alpha1.TrimStoredVersions, "adds status.phase.")
	r.Finish()
	r.Expect(r.Live(r.Widgets("v1"), "w0").Object).To(HaveKeyWithValue("status", HaveKeyWithValue("phase", "New")))
}

var withDefault = remedytest.Version("v1", true, "properties: {size: {type: integer, default: 1}}")

func TestIDCoversTheFieldsAndNotTheObjects(t *testing.T) {
	r := withSchemas(t, sized, withDefault, []string{"size: 3", "", ""})
	adding := r.Plan(r.Definition(withDefault)).PlanID
	r.Expect(r.NS.Client.Delete(t.Context(), r.Live(r.Widgets("v1"), "w1"))).To(Succeed())
	r.Expect(r.Look().PlanID).To(Equal(adding))
	r.Expect(r.NS.Client.Delete(t.Context(), r.Live(r.Widgets("v1"), "w2"))).To(Succeed())
	r.Expect(r.Look().PlanID).NotTo(Equal(adding))
}

// The server lists by name, so w99 comes after more objects than are previewed in full.
func TestLastOfManyObjects(t *testing.T) {
	specs := slices.Repeat([]string{"size: 3"}, 210)
	specs[99], specs[98] = "", "size: 3, colour: red"
	r := withSchemas(t, legacy, withDefault, specs)
	r.Plan(r.Definition(withDefault))
	r.ExpectBlocked("w98 has spec.colour in v1beta1")
	r.Expect(r.NS.Client.Delete(t.Context(), r.Live(r.Widgets("v1"), "w98"))).To(Succeed())
	r.Look()
	r.ExpectCure(v1alpha1.TrimStoredVersions, "(209, in all namespaces)", "adds spec.size.")
}

func TestEmptyMapThatTheNewVersionLacks(t *testing.T) {
	r := withSchemas(t, "properties: {selfSigned: {type: object}}", current, []string{"selfSigned: {}"})
	r.Plan(r.Definition(current))
	r.ExpectBlocked("w0 has spec.selfSigned in v1beta1, and would lose that")
}

// labelWidgets starts a mutating webhook, which gives the run's widgets a label.
func labelWidgets(t *testing.T, r *remedytest.Run) {
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		response := admission.Allowed("")
		response.Patch = []byte(`[{"op": "add", "path": "/metadata/labels", "value": {"team": "a"}}]`)
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		return response
	})})
	t.Cleanup(server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	r.NS.Create(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: %s}, webhooks: [{
  name: label.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: %q, caBundle: %q},
  rules: [{operations: [UPDATE], apiGroups: [%s], apiVersions: [v1], resources: [widgets]}]}]}`,
		r.NS.Name, server.URL, base64.StdEncoding.EncodeToString(authority), r.Group()))
	r.NS.Eventually("the webhook to be in force", func(g Gomega) {
		widget := r.Live(r.Widgets("v1"), "w0")
		g.Expect(r.NS.Client.Update(t.Context(), widget, client.DryRunAll)).To(Succeed())
		g.Expect(widget.GetLabels()).To(HaveKey("team"))
	})
}

func TestChangeThatThePlanHasNotNamedIsNotWritten(t *testing.T) {
	r := withOldObjects(t, 1, "size: 3")
	r.Plan(r.Definition(current))
	before := r.Live(r.Widgets("v1"), "w0")
	labelWidgets(t, r)
	r.ExpectFailure("store-anew", "adds metadata.labels.team, which the plan does not name")
	r.Expect(r.Live(r.Widgets("v1"), "w0")).To(Equal(before))
	r.Look()
	r.ExpectCure(v1alpha1.TrimStoredVersions, "adds metadata.labels.team")
	r.Finish()
}

func TestPlanFromBeforeFieldsWereNamedRunsToItsEnd(t *testing.T) {
	r := withSchemas(t, sized, withDefault, []string{""})
	r.Plan(r.Definition(withDefault))
	var work []map[string]any
	r.Expect(json.Unmarshal(r.Frozen.Parts[0].Work, &work)).To(Succeed())
	delete(work[0], "named")
	var err error
	r.Frozen.Parts[0].Work, err = json.Marshal(work)
	r.Expect(err).NotTo(HaveOccurred())
	r.Finish()
}
