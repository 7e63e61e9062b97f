package release

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

func TestAuthors(t *testing.T) {
	g := NewWithT(t)
	widget := func(rest string) *kube.Object {
		objects, err := Parse("{apiVersion: example.com/v1, kind: Widget, "+rest+"}", "a")
		g.Expect(err).NotTo(HaveOccurred())
		return objects[0]
	}
	obj := Object{Base: widget("spec: {size: 1, zone: a}"), Want: widget("spec: {size: 2, zone: a}")}
	live := widget(`metadata: {managedFields: [
		{manager: helm-controller, fieldsV1: {"f:spec": {"f:size": {}}}},
		{manager: operator, fieldsV1: {"f:status": {"f:zone": {}}, "f:metadata": {"f:finalizers": {}}}},
		{manager: kubectl-edit, fieldsV1: {"f:spec": {"f:zone": {}, "f:ports": {'k:{"name":"hunter2"}': {".": {}, "f:port": {}}}}}}]}`)
	for refused, want := range map[string]string{
		"spec.size":          "The chart has changed spec.size.",
		"spec.zone":          "On the live object, kubectl-edit has set spec.zone.",
		"spec.ports[1].port": "On the live object, kubectl-edit has set spec.ports[].port.",
		"spec.sizeLimit":     "",
		"<nil>":              "The chart has changed spec.size. On the live object, kubectl-edit has set spec.ports[].port, spec.zone.",
	} {
		authors := obj.AuthorsOf(live, []string{refused})
		g.Expect(kube.Sentences(authors.OfChart(), authors.OfOthers())).To(Equal(want), refused)
	}
}
