package apitest

import (
	"fmt"

	"github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// refusal also refuses a ConfigMap of its own name, which shows when it has taken effect.
const refusal = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}
    - {apiGroups: ["*"], apiVersions: ["*"], operations: [%[4]s], resources: [%[2]s]}
  validations:
  - {expression: "request.name != '%[1]s'"}
  - {expression: "request.resource.resource != '%[2]s' || !(%[3]s)", message: the test's policy says no}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`

// RefuseToCreate has a ValidatingAdmissionPolicy deny the namespace's new objects of a resource for which a CEL
// expression holds. A namespace can have one such policy.
func (n *Namespace) RefuseToCreate(resource, expression string) {
	n.t.Helper()
	n.refuse("CREATE", resource, expression)
}

// RefuseToDelete is RefuseToCreate for deletions, until lift is called. The expression finds the object in oldObject.
func (n *Namespace) RefuseToDelete(resource, expression string) (lift func()) {
	n.t.Helper()
	n.refuse("DELETE", resource, expression)
	return func() {
		binding := &admissionregistrationv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: n.Name}}
		gomega.NewWithT(n.t).Expect(n.Client.Delete(n.t.Context(), binding)).To(gomega.Succeed())
		n.Eventually("the policy to be lifted", func(g gomega.Gomega) { g.Expect(n.probePolicy()).To(gomega.Succeed()) })
	}
}

func (n *Namespace) probePolicy() error {
	return n.Client.Create(n.t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, Name: n.Name}}, client.DryRunAll)
}

func (n *Namespace) refuse(operation, resource, expression string) {
	n.t.Helper()
	n.Create(fmt.Sprintf(refusal, n.Name, resource, expression, operation))
	n.Eventually("the policy to take effect", func(g gomega.Gomega) {
		g.Expect(n.probePolicy()).To(gomega.MatchError(gomega.ContainSubstring("ValidatingAdmissionPolicy")))
	})
}

// BreakWebhook sends the namespace's creations of a resource to a webhook that does not exist. That takes effect after a moment.
func (n *Namespace) BreakWebhook(group, resource string) {
	n.t.Helper()
	n.Create(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: %[1]s}, webhooks: [{
		name: down.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: %[1]s, name: absent}},
		namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}},
		rules: [{apiGroups: [%[2]q], apiVersions: ["*"], resources: [%[3]s], operations: [CREATE]}]}]}`, n.Name, group, resource))
}
