//go:build e2e

package e2e

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// controllerHeldAt runs a controller that stands still just before a step. meanwhile waits for that, and then lets it go on.
func (f *fixture) controllerHeldAt(step string) (meanwhile func(do func())) {
	f.t.Helper()
	var reached atomic.Bool
	open := make(chan struct{})
	config := interceptWrites(harness.ControllerConfig(f.t, v1alpha1.Component), func(ctx context.Context, w *apiWrite, send sendFunc) (*http.Response, error) {
		if w.begins(step) {
			reached.Store(true)
			select {
			case <-open:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		return send()
	})
	startController(f.t, config, f.ownOptions())
	return func(do func()) {
		f.t.Helper()
		f.eventually("the step "+step, func(g Gomega) {
			f.await(v1alpha1.PhaseRunning)
			g.Expect(reached.Load()).To(BeTrue())
		})
		do()
		close(open)
	}
}

// webhook refuses the real creates in the release's namespace for which refuses returns true. Dry runs pass,
// so that the refusal comes only after our delete.
func (f *fixture) webhook(resource string, refuses func(object string) bool) {
	f.t.Helper()
	var called atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&review) != nil {
			return
		}
		called.Store(true)
		request := review.Request
		review.Response = &admissionv1.AdmissionResponse{
			UID: request.UID, Allowed: *request.DryRun || !refuses(string(request.Object.Raw)), Result: &metav1.Status{Message: "not today"},
		}
		_ = json.NewEncoder(w).Encode(review)
	}))
	f.t.Cleanup(server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	f.Apply(fmt.Sprintf(`apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
- name: test.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
  rules: [{operations: [CREATE], apiGroups: ["*"], apiVersions: [v1], resources: [%[2]s, configmaps]}]
  clientConfig: {url: %[3]q, caBundle: %[4]s}
`, f.Target, resource, server.URL, base64.StdEncoding.EncodeToString(authority)))
	f.t.Cleanup(func() { harness.Kubectl(f.t, "delete", "validatingwebhookconfiguration", f.Target) })
	f.eventually("the webhook to be in force", func(g Gomega) {
		probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: f.Target, Name: "probe"}}
		g.Expect(f.Client.Create(f.t.Context(), probe, client.DryRunAll)).To(Succeed())
		g.Expect(called.Load()).To(BeTrue())
	})
}
