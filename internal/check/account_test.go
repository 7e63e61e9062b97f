package check_test

import (
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// exampleAccount installs the example's account under the site's name, with the rule for custom kinds filled in for the site's widgets.
func (s *site) exampleAccount() (user string, as client.Client) {
	example, err := os.ReadFile("../../config/examples/check/rbac.yaml")
	s.Expect(err).NotTo(HaveOccurred())
	s.Create(strings.NewReplacer(
		"helm-remediator-check", s.Name, "# - apiGroups: [cert-manager.io]", "- apiGroups: ["+s.Name+".example.com]",
		"#   resources: [certificates,", "  resources: [widgets,", "#   verbs:", "  verbs:",
	).Replace(string(example)))
	config := rest.CopyConfig(s.Config)
	config.Impersonate.UserName = "system:serviceaccount:flux-system:" + s.Name
	as, err = client.New(config, client.Options{})
	s.Expect(err).NotTo(HaveOccurred())
	s.Namespace.Eventually("the policy to hold", func(g Gomega) {
		written := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, GenerateName: "written-"}}
		g.Expect(as.Create(s.t.Context(), written)).To(MatchError(ContainSubstring("may only make dry runs")))
	})
	return config.Impersonate.UserName, as
}

func TestExampleAccountChecksACommit(t *testing.T) {
	s := installed(t, exclusive+service+remedytest.Web("data"), apitest.ServerSide)
	for _, group := range []string{s.Name, s.Name + "-other"} {
		s.Create(strings.Replace(definition(group, "v1"), "type: object, }", "type: object, properties: {size: {type: integer}}}", 1))
		s.Namespace.Eventually("the kind to be served", func(g Gomega) {
			g.Expect(s.Client.RESTMapper().RESTMapping(schema.GroupKind{Group: group + ".example.com", Kind: "Widget"})).Error().NotTo(HaveOccurred())
		})
	}
	user, _ := s.exampleAccount()
	binding := func(role, subject string) string {
		return "---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: b}, " +
			"roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: " + role + "}, subjects: [{kind: User, name: " + subject + "}]}\n"
	}
	widget := func(group, spec string) string {
		return "---\n{apiVersion: " + group + ".example.com/v1, kind: Widget, metadata: {name: w}, spec: {" + spec + "}}\n"
	}
	namespace := func(name string) string {
		return "---\n{apiVersion: v1, kind: Namespace, metadata: {name: " + name + "}}\n"
	}
	in := func(namespace, manifest string) string {
		return strings.ReplaceAll(manifest, "metadata: {", "metadata: {namespace: "+namespace+", ")
	}
	release := func(spec string) string {
		return helmRelease("interval: 1h0m0s, upgrade: {serverSideApply: enabled}, " + spec)
	}
	r := s.inGit(files{
		"root/all.yaml": strings.Replace(kustomization("spaces", ""), "targetNamespace: NS, ", "", 1),
		"root/app.yaml": release(""), "root/binding.yaml": binding("r", "a"), "root/widget.yaml": widget("NS", ""), "root/other.yaml": widget("NS-other", ""),
		"spaces/empty.yaml": namespace("NS-empty"), "spaces/used.yaml": namespace("NS-used"),
	})
	s.Create(in(s.Name+"-used", widget(s.Name+"-other", "")))

	everyday := remedytest.Web() + settings + binding("r", "a") + `---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r}, rules: [{apiGroups: [""], resources: [pods], verbs: [delete]}]}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {maxUnavailable: 1}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: web}, spec: {podSelector: {}}}
`
	const webhook = "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: NS}}"
	newApp := namespace("NS-new") + in("NS-new", source("HelmRepository", "url: 'https://127.0.0.1:1'")+fromRepository("new", "2.0.0"))
	newApp = strings.Replace(newApp, "spec: {chart: {", "spec: {interval: 1h, chart: {", 1)
	for name, c := range map[string]struct {
		changed files
		flags   []string
		want    OmegaMatcher
	}{
		"README":          {files{"README.md": "words"}, nil, exits(0, "2 unchanged")},
		"subjects":        {files{"root/binding.yaml": binding("r", "b")}, nil, exits(0, "1 clear")},
		"custom resource": {files{"root/widget.yaml": widget("NS", "size: 2")}, nil, exits(0, "1 clear")},
		"new app":         {files{"spaces/new.yaml": newApp}, []string{"--chart", "new=" + s.chart(everyday)}, exits(0, "1 clear, 1 unchanged. 2 releases: 1 clear")},
		"new manifests":   {files{"spaces/new.yaml": namespace("NS-new") + in("NS-new", everyday)}, nil, exits(0, "1 clear")},
		"empty namespace": {files{"spaces/empty.yaml": ""}, nil, exits(0, "Namespace NS-empty")},
		"used namespace":  {files{"spaces/used.yaml": ""}, nil, exits(4, "NS-used/w")},
		"removed app":     {files{"root/app.yaml": ""}, nil, exits(4, erased)},
		"other role":      {files{"root/binding.yaml": binding("other", "a")}, nil, exits(1, "RoleBinding NS/b", "may not try")},
		"webhook":         {files{"spaces/hook.yaml": webhook}, nil, exits(1, "ValidatingWebhookConfiguration NS", "may not try")},
		"other kind":      {files{"root/other.yaml": widget("NS-other", "size: 2")}, nil, exits(1, "NS-other.example.com NS/w", "may not try")},
	} {
		r.Expect(r.check(c.changed, append(c.flags, "--as", user)...)).To(c.want, name)
	}

	changed, chart := files{"root/app.yaml": release("values: {a: b}")}, "--chart=app="+s.chart(shared+headless+remedytest.Web("data"))
	id := r.document(changed, chart).Releases[0].PlanID
	r.Expect(id).To(HaveLen(12))
	r.Expect(r.check(changed, chart, "--as", user)).To(exits(3, id))
}

func TestExampleAccountGainsNothing(t *testing.T) {
	s := newSite(t)
	_, as := s.exampleAccount()
	// Each of the API server's three parts has its own admission.
	for _, text := range []string{
		"{apiVersion: v1, kind: Namespace, metadata: {name: written}}",
		strings.Replace(kustomization("written", ""), "metadata: {", "metadata: {namespace: NS, ", 1),
		definition("written", "v1"),
		"{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.written.example.com}, " +
			"spec: {group: written.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1}}",
	} {
		obj := &kube.Object{}
		s.Expect(yaml.Unmarshal([]byte(strings.ReplaceAll(text, "NS", s.Name)), obj)).To(Succeed())
		s.Expect(as.Create(t.Context(), obj.DeepCopy(), client.DryRunAll)).To(Succeed())
		s.Expect(as.Create(t.Context(), obj)).To(MatchError(ContainSubstring("may only make dry runs")), text)
	}
	for group, resources := range map[string][]string{
		"":                             {"nodes/proxy", "services/proxy", "pods/proxy", "pods/exec", "pods/attach", "pods/portforward", "serviceaccounts/token", "users", "groups"},
		"rbac.authorization.k8s.io":    {"roles", "clusterroles", "rolebindings", "clusterrolebindings"},
		"admissionregistration.k8s.io": {"validatingadmissionpolicies", "validatingadmissionpolicybindings", "mutatingadmissionpolicies", "mutatingwebhookconfigurations"},
	} {
		for _, name := range resources {
			for _, verb := range []string{"get", "create", "update", "patch", "delete", "bind", "escalate", "impersonate"} {
				asked := &authorizationv1.ResourceAttributes{Verb: verb, Group: group}
				asked.Resource, asked.Subresource, _ = strings.Cut(name, "/")
				review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: asked}}
				s.Expect(as.Create(t.Context(), review)).To(Succeed())
				s.Expect(review.Status.Allowed).To(Equal(verb == "get" && group != ""), "%s %s", verb, name)
			}
		}
	}
}
