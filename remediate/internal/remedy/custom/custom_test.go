package custom_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

const fields = "properties: {zone: {type: string}, theirs: {type: string}}"

func installed(t *testing.T, rules string, edits ...apitest.Edit) (*remedytest.Run, kube.Ref) {
	r := remedytest.New(t)
	r.NS.Create(r.Definition(remedytest.Version("v1", true, fields+rules)))
	widgets := r.Widgets("v1")
	r.Install(r.Widget("v1", "w", "zone: a"), edits...)
	return r, widgets
}

const fixedZone = ", x-kubernetes-validations: [{rule: self.zone == oldSelf.zone}]"

func TestOnlyAListedKindIsRecreated(t *testing.T) {
	remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
		r, widgets := installed(t, fixedZone, method)
		r.ByHand(widgets, "w", `{"op": "add", "path": "/spec/theirs", "value": "stays"}`)
		r.Plan(r.Widget("v1", "w", "zone: b"))
		r.ExpectBlocked("list Widget." + r.Group() + " in --recreate-kinds")

		r.RecreateKinds = []schema.GroupKind{widgets.GroupKind()}
		r.Expect(r.Look().Blockers[0].Fields).To(ConsistOf("spec.zone"))
		r.ExpectCure(v1alpha1.RecreateCustom, "no finalizers", "owns nothing")
		r.Finish()
		r.Expect(r.Live(widgets, "w").Object["spec"]).To(Equal(map[string]any{"zone": "b", "theirs": "stays"}))
	})
}

func TestPlanShowsWhatADeleteSetsOff(t *testing.T) {
	r, widgets := installed(t, fixedZone)
	r.RecreateKinds = []schema.GroupKind{widgets.GroupKind()}
	bare := r.Plan(r.Widget("v1", "w", "zone: b")).PlanID
	r.ByHand(widgets, "w", `{"op": "add", "path": "/metadata/finalizers", "value": ["example.com/teardown"]}`)
	r.NS.Create(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: child, ownerReferences: [{apiVersion: %s, kind: Widget, name: w, uid: %s}]}}",
		widgets.APIVersion, r.Live(widgets, "w").GetUID()))
	r.Expect(r.Look().PlanID).NotTo(Equal(bare))
	r.ExpectCure(v1alpha1.RecreateCustom, "example.com/teardown", "owns ConfigMap child")

	r.NS.Eventually("the step to wait for the finalizer", func(g Gomega) {
		g.Expect(r.Try("recreate")).To(HaveField("Message", HaveSuffix("(finalizers: example.com/teardown)")))
	})
	r.ByHand(widgets, "w", `{"op": "remove", "path": "/metadata/finalizers"}`)
	r.Do("recreate")
	r.Abort()
	r.Expect(kube.Text(r.Live(widgets, "w"), "spec.zone")).To(Equal("a"))
	r.Expect(r.Live(kube.Ref{APIVersion: "v1", Kind: "ConfigMap"}, "child")).NotTo(BeNil())
}

// A policy answers as a webhook does.
func TestRefusalByAdmission(t *testing.T) {
	r, widgets := installed(t, "")
	r.NS.Create(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %[1]s}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [%[2]s], apiVersions: [v1], operations: [UPDATE], resources: [widgets]}]},
  validations: [{expression: object.spec.zone == oldObject.spec.zone, message: spec.zone is immutable}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s}, spec: {policyName: %[1]s, validationActions: [Deny]}}`,
		r.NS.Name, r.Group()))
	r.NS.Eventually("the policy to hold", func(g Gomega) {
		changed := r.Live(widgets, "w")
		kube.Set(changed, "spec.zone", "b")
		g.Expect(r.NS.Client.Update(t.Context(), changed, client.DryRunAll)).To(Satisfy(kube.IsDenial))
	})
	r.Plan(r.Widget("v1", "w", "zone: b"))
	r.ExpectBlocked("--recreate-kinds")
	r.RecreateKinds = []schema.GroupKind{widgets.GroupKind()}
	r.Look()
	r.Finish()
}

func TestWhatHasChangedSinceThePlanKeepsIt(t *testing.T) {
	t.Parallel()
	for why, patch := range map[string]string{
		"has got the finalizer": `{"op": "add", "path": "/metadata/finalizers", "value": ["example.com/teardown"]}`,
		"resource-policy: keep": `{"op": "add", "path": "/metadata/annotations/helm.sh~1resource-policy", "value": "keep"}`,
	} {
		t.Run(why, func(t *testing.T) {
			r, widgets := installed(t, fixedZone)
			r.RecreateKinds = []schema.GroupKind{widgets.GroupKind()}
			r.Plan(r.Widget("v1", "w", "zone: b"))
			r.ByHand(widgets, "w", patch)
			r.ExpectFailure("recreate", why)
		})
	}
}

func TestDriftIsNotUndoneByADelete(t *testing.T) {
	r, widgets := installed(t, ", x-kubernetes-validations: [{rule: self.zone >= oldSelf.zone}]", apitest.ServerSide)
	r.RecreateKinds = []schema.GroupKind{widgets.GroupKind()}
	r.ByHand(widgets, "w", `{"op": "add", "path": "/spec/zone", "value": "b"}`)
	r.Expect(r.Plan(r.Widget("v1", "w", "zone: a")).Blockers[0].Cause).To(ContainSubstring("kubectl-patch has"))
	r.ExpectBlocked("Set spec.zone in the chart's values")
}
