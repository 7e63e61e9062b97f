package statefulset

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

func TestOnlyTheClustersOwnChangesAreNoEdits(t *testing.T) {
	g := NewWithT(t)
	const size, phase = `{"f:spec":{"f:resources":{"f:requests":{"f:storage":{}}}}}`, `{"f:status":{"f:phase":{}}}`
	editor := func(fields ...string) string {
		claim := &kube.Object{}
		var entries []metav1.ManagedFieldsEntry
		for i := 0; i < len(fields); i += 2 {
			entries = append(entries, metav1.ManagedFieldsEntry{Manager: fields[i], FieldsV1: metav1.NewFieldsV1(fields[i+1])})
		}
		claim.SetManagedFields(entries)
		return editorOf(claim, sizeField)
	}
	g.Expect(editor("k3s", size, "k3s", phase)).To(BeEmpty())
	g.Expect(editor("kubectl-patch", size, "k3s", phase)).To(Equal("kubectl-patch"))
	g.Expect(editor()).NotTo(BeEmpty(), "a claim without managers may have been grown by hand")
}
