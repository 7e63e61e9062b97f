package controller

import (
	"context"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// This test is not parallel, since all tests share the CRD.
func TestNothingStartsUnderAnOlderCRD(t *testing.T) {
	r := newSerialRig(t).fail(withAddress, headless)
	r.reconcile()
	crd := &kube.Object{}
	crd.SetAPIVersion("apiextensions.k8s.io/v1")
	crd.SetKind("CustomResourceDefinition")
	crd.SetName("remediations." + v1alpha1.GroupVersion.Group)
	const id = `"/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/steps/items/properties/id"`
	change := func(operation string) {
		r.Expect(r.ns.Client.Patch(context.Background(), crd, client.RawPatch(types.JSONPatchType, []byte("[{"+operation+"}]")))).To(Succeed())
		r.ns.Eventually("the schema to be served", func(g Gomega) {
			rem := r.plan()
			rem.Status.Steps[0].ID = "probe"
			err := client.WithFieldValidation(r.ns.Client, "Strict").Status().Update(context.Background(), rem, client.DryRunAll)
			g.Expect(err != nil).To(Equal(strings.Contains(operation, "remove")))
		})
	}
	upgrade := func() { change(`"op":"add","value":{"type":"string"},"path":` + id) }
	change(`"op":"remove","path":` + id)
	defer upgrade()

	r.release.Update(allowAll)
	r.restart()
	r.failToReconcile()
	r.Expect(r.events()).To(ContainElement(And(HaveField("Reason", v1alpha1.ReasonStuck), saying(v1alpha1.StuckOutdatedCRD.Runbook()))))
	r.Expect(r.plan().Status).To(inPhase(v1alpha1.PhaseAwaitingApproval))
	r.Expect(r.release.Get().Spec.Suspend).To(BeFalse())

	upgrade()
	r.start()
	r.succeed()
}
