//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// gate holds a controller's request until the test has done something else.
type gate struct {
	next    http.RoundTripper
	matches func(*http.Request, string) bool
	once    *sync.Once
	reached chan struct{}
	opened  chan struct{}
}

func (g gate) RoundTrip(request *http.Request) (*http.Response, error) {
	var body []byte
	if request.GetBody != nil {
		if reader, err := request.GetBody(); err == nil {
			body, _ = io.ReadAll(reader)
		}
	}
	if !request.URL.Query().Has("dryRun") && g.matches(request, string(body)) {
		g.once.Do(func() {
			close(g.reached)
			<-g.opened
		})
	}
	return g.next.RoundTrip(request)
}

// The points at which a plan can be held.
func whenFenced(request *http.Request, body string) bool {
	return request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, "/jobs") && strings.Contains(body, "-final-")
}

func beforeFence(request *http.Request, body string) bool {
	return request.Method == http.MethodPatch && strings.Contains(request.URL.Path, "/persistentvolumes/") && strings.Contains(body, "-backup-")
}

func whenCutOver(request *http.Request, body string) bool {
	return request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, "/events") && strings.Contains(body, v1alpha1.ReasonCutOver)
}

// gatedController runs a controller for this release that stops at a point. at waits for it to get there,
// calls meanwhile, and lets it go on.
func (f *fixture) gatedController(point func(*http.Request, string) bool) (shard harness.Edit, at func(meanwhile func())) {
	f.t.Helper()
	g := gate{matches: point, once: &sync.Once{}, reached: make(chan struct{}), opened: make(chan struct{})}
	open := sync.OnceFunc(func() { close(g.opened) })
	config := harness.ControllerConfig(f.t, v1alpha1.Component)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		wrapped := g
		wrapped.next = next
		return wrapped
	})
	startController(f.t, config, f.ownOptions())
	f.t.Cleanup(open)
	return f.ownShard(), func(meanwhile func()) {
		f.t.Helper()
		f.Eventually(g.reached, harness.Timeout).Should(BeClosed(), "the plan did not get to the point")
		meanwhile()
		open()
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
