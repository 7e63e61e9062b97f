package remedytest

import (
	"fmt"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// UnderBothMethods runs a test with Helm's three-way patch, and with server-side apply.
func UnderBothMethods(t *testing.T, test func(t *testing.T, method apitest.Edit)) {
	t.Parallel()
	t.Run("client-side", func(t *testing.T) { test(t, func(*helmv2.HelmRelease) {}) })
	t.Run("server-side", func(t *testing.T) { test(t, apitest.ServerSide) })
}

// Group is the run's own API group.
func (r *Run) Group() string { return r.NS.Name + ".example.com" }

// Version returns a served version of a definition. Spec is the rest of the schema of its spec, after the type.
func Version(name string, storage bool, spec string) string {
	return fmt.Sprintf("{name: %s, served: true, storage: %v, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, %s}}}}}",
		name, storage, spec)
}

// Definition returns the CustomResourceDefinition of the kind Widget.
func (r *Run) Definition(versions ...string) string {
	return document("apiextensions.k8s.io/v1", kube.Definitions.Kind, "widgets."+r.Group(), fmt.Sprintf(
		"spec: {group: %s, scope: Namespaced, names: {plural: widgets, kind: Widget}, versions: [%s]}", r.Group(), strings.Join(versions, ", ")))
}

// Widget returns the manifest of a Widget.
func (r *Run) Widget(version, name, spec string) string {
	return document(r.Group()+"/"+version, "Widget", name, "spec: {"+spec+"}")
}

// Widgets waits until a version is served.
func (r *Run) Widgets(version string) kube.Ref {
	ref := kube.Ref{APIVersion: r.Group() + "/" + version, Kind: "Widget", Namespace: r.NS.Name}
	r.NS.Eventually("widgets to be served", func(g gomega.Gomega) { g.Expect(ref.List(r.t.Context(), r.NS.Client)).Error().To(gomega.Succeed()) })
	return ref
}

// Live reads an object, or returns nil. Its namespace is the run's.
func (r *Run) Live(kind kube.Ref, name string) *kube.Object {
	r.t.Helper()
	live, err := kind.In(r.NS.Name).Named(name).Get(r.t.Context(), r.NS.Client)
	r.Expect(err).NotTo(gomega.HaveOccurred())
	return live
}

// ByHand sends a JSON patch as kubectl would.
func (r *Run) ByHand(kind kube.Ref, name, operations string) {
	r.t.Helper()
	r.Expect(r.NS.Client.Patch(r.t.Context(), r.Live(kind, name), client.RawPatch(types.JSONPatchType, []byte("["+operations+"]")),
		client.FieldOwner("kubectl-patch"))).To(gomega.Succeed())
}
