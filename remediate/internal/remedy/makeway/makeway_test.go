package makeway_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

var ports atomic.Int32

// nodePort is so low that the server would pick it last.
func nodePort() string {
	return fmt.Sprintf("type: NodePort, ports: [{port: 80, nodePort: %d}]", 30010+ports.Add(1))
}

func service(name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {%s}}\n", name, spec)
}

func TestRenamedServiceGetsItsNodePort(t *testing.T) {
	remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
		spec := nodePort()
		r := remedytest.Planned(t, service("old", spec), service("new", spec), method)
		r.ExpectCure(v1alpha1.MakeWay, "as the upgrade would")
		r.Expect(r.Status.Blockers[0]).To(And(HaveField("Name", "old"), HaveField("Cause", MatchRegexp(`holds node port 300\d\d, which Service .*/new needs`))))
		before := r.Live(kube.Services, "old")
		r.Do("make-way")
		r.Expect(r.Live(kube.Services, "old")).To(BeNil())
		r.Expect(r.Look()).To(BeNil())
		r.Undo("make-way")
		r.Expect(r.Live(kube.Services, "old").Object["spec"]).To(Equal(before.Object["spec"]))
		r.Look()
		r.Finish()
	})
}

func TestRenamedServiceGetsItsAddress(t *testing.T) {
	r := remedytest.Installed(t, service("old", "ports: [{port: 80}]"))
	ip := kube.Text(r.Live(kube.Services, "old"), "spec.clusterIP")
	r.Plan(service("new", "ports: [{port: 80}], clusterIP: "+ip))
	r.ExpectCure(v1alpha1.MakeWay)
	r.Finish()
	r.Expect(kube.Text(r.Live(kube.Services, "new"), "spec.clusterIP")).To(Equal(ip))
}

func TestPortMovesToAServiceThatExists(t *testing.T) {
	spec := nodePort()
	r := remedytest.Planned(t, service("old", spec)+service("new", "ports: [{port: 80}]"), service("new", spec))
	r.ExpectCure(v1alpha1.MakeWay)
	r.Finish()
}

func TestRenamedDefaultPriorityClass(t *testing.T) {
	r := remedytest.New(t)
	class := func(name string) string {
		return "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: " + r.NS.Name + name + "}, value: 0, globalDefault: true}"
	}
	r.Install(class("-old"))
	r.Plan(class("-new"))
	r.ExpectCure(v1alpha1.MakeWay)
	r.Finish()
	r.Release.Upgrade(service("none", "ports: [{port: 80}]"))
}

func TestHolderThatIsToStay(t *testing.T) {
	t.Parallel()
	for advice, change := range map[string]string{
		"resource-policy: keep": `{"op": "add", "path": "/metadata/annotations/helm.sh~1resource-policy", "value": "keep"}`,
		"not this release's":    `{"op": "add", "path": "/metadata/annotations/meta.helm.sh~1release-name", "value": "other"}`,
		"Thing t owns it":       `{"op": "add", "path": "/metadata/ownerReferences", "value": [{"apiVersion": "a.b/v1", "kind": "Thing", "name": "t", "uid": "1"}]}`,
	} {
		t.Run(advice, func(t *testing.T) {
			spec := nodePort()
			r := remedytest.Planned(t, service("old", spec), service("new", spec))
			r.ByHand(kube.Services, "old", change)
			if !strings.Contains(advice, "release's") {
				r.ExpectFailure("make-way", advice)
			}
			r.Look()
			r.ExpectBlocked(advice)
		})
	}
}

func TestHolderThatIsSomebodyElses(t *testing.T) {
	spec := nodePort()
	r := remedytest.Installed(t, service("old", "ports: [{port: 80}]"))
	r.NS.Create(service("theirs", spec))
	r.Expect(r.Plan(service("new", spec)).Blockers).To(ConsistOf(HaveField("Name", "theirs")))
	r.ExpectBlocked("not this release's")
}

func TestSuccessorThatIsInvalidAnyway(t *testing.T) {
	spec := nodePort()
	r := remedytest.Installed(t, service("old", spec))
	r.Plan(service("new", spec+", sessionAffinity: Sometimes"))
	r.ExpectBlocked("another reason too")
}

func TestHolderWithEndpointsOfItsOwn(t *testing.T) {
	spec := nodePort()
	r := remedytest.Installed(t, service("old", spec))
	r.NS.Create("{apiVersion: v1, kind: Endpoints, metadata: {name: old}}")
	r.Plan(service("new", spec))
	r.ExpectBlocked("its Endpoints")
}

// Helm gives up at the first create that is refused.
func TestBlockersThatHelmHasNotComeTo(t *testing.T) {
	spec := nodePort()
	r := remedytest.Installed(t, service("old", spec)+service("other", "ports: [{name: http, port: 80}]"))
	r.ByHand(kube.Services, "other", `{"op": "replace", "path": "/spec/ports/0/port", "value": 8080}`)
	r.Plan(service("new", spec) + service("other", "ports: [{name: http, port: 90}]"))
	r.Expect(r.Status.Remedies).To(Equal("drop-field,make-way"))
	r.Finish()
}

// A policy stands in for ingress-nginx's webhook, with its words.
func TestRenamedIngressGetsItsHost(t *testing.T) {
	ingress := func(name string) string {
		return "---\n{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: " + name + "}, spec: {rules: [{host: a.example.com}]}}\n"
	}
	r := remedytest.Installed(t, ingress("old"))
	r.NS.Create(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %[1]s}, spec: {
  paramKind: {apiVersion: networking.k8s.io/v1, kind: Ingress},
  matchConstraints: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}},
    resourceRules: [{apiGroups: [networking.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [ingresses]}]},
  validations: [{expression: "object.metadata.name == 'old'", message: 'host "a.example.com" and path "/" is already defined in ingress %[1]s/old'}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s}, spec: {
  policyName: %[1]s, validationActions: [Deny], paramRef: {name: old, parameterNotFoundAction: Allow}}}`, r.NS.Name))
	r.NS.Eventually("the policy to hold", func(g Gomega) {
		second := kube.Fresh(r.Live(kube.Ref{APIVersion: "networking.k8s.io/v1", Kind: "Ingress"}, "old"))
		second.SetName("second")
		g.Expect(r.NS.Client.Create(t.Context(), second, client.DryRunAll)).To(MatchError(ContainSubstring("already defined")))
	})
	r.Plan(ingress("new"))
	r.ExpectCure(v1alpha1.MakeWay)
	r.Finish()
}
