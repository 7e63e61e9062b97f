package outage

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

func object(apiVersion, kind, name, rest string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}\n", apiVersion, kind, name, rest)
}

func service(name, tier, target string) string {
	return object("v1", "Service", name, "spec: {selector: {tier: "+tier+"}, ports: [{port: 80, targetPort: "+target+"}]}")
}

func deployment(name, tier, container, spec string) string {
	return object("apps/v1", "Deployment", name, fmt.Sprintf(
		"spec: {selector: {matchLabels: {app: %s}}, template: {metadata: {labels: {app: %[1]s, tier: %s}}, spec: {containers: [{%s}]}}, %s}", name, tier, container, spec))
}

func TestForesee(t *testing.T) {
	const (
		port    = "ports: [{name: http, containerPort: 8080}]"
		needs   = port + ", env: [{name: B, valueFrom: {configMapKeyRef: {name: settings, key: b}}}]"
		running = "{apiVersion: v1, kind: Pod, metadata: {name: p, labels: {app: web, tier: old}}, spec: {containers: [{" + port + "}]}}\n"
	)
	ingress := func(backend string) string {
		return object("networking.k8s.io/v1", "Ingress", "in", "spec: {defaultBackend: {service: {name: "+backend+"}}}")
	}
	policy := func(name, selector, rules string) string {
		return object("networking.k8s.io/v1", "NetworkPolicy", name, "spec: {podSelector: {matchLabels: {"+selector+"}}, policyTypes: [Ingress], "+rules+"}")
	}
	settings := func(data string) string { return object("v1", "ConfigMap", "settings", "data: {"+data+"}") }
	web, relabelled, front := deployment("web", "old", port, ""), deployment("web", "new", port, ""), service("front", "old", "8080")
	deployed := web + front + ingress("front") + policy("allow", "tier: old", "ingress: [{}]") + settings("a: a")
	for name, c := range map[string]struct{ to, stuck, others, says string }{
		"selector":               {relabelled + service("front", "new", "8080"), "web", "", "Service shop/front would have no endpoints"},
		"pods follow":            {relabelled + service("front", "new", "8080"), "settings", "", ""},
		"a new workload serves":  {relabelled + service("front", "new", "8080") + deployment("next", "new", port, ""), "web", "", ""},
		"with no replicas":       {relabelled + service("front", "new", "8080") + deployment("next", "new", port, "replicas: 0"), "web", "", "no endpoints"},
		"service stays behind":   {relabelled + service("front", "new", "8080"), "front", "", "would give its pods other labels"},
		"service of another":     {relabelled + service("front", "new", "8080"), "settings", service("own", "old", "8080"), "shop/own would have no endpoints"},
		"port's name":            {deployment("web", "old", "ports: [{name: h2, containerPort: 8080}]", "") + service("front", "old", "h2"), "web", "", "the port h2"},
		"port's number":          {deployment("web", "old", "ports: [{containerPort: 9090}]", "") + service("front", "old", "9090"), "web", "", "the port 9090"},
		"undeclared port":        {web + service("front", "old", "9090"), "web", "", ""},
		"route to a new service": {relabelled + service("next", "new", "8080") + ingress("next"), "web", "", "Ingress shop/in would send its traffic to the new Service shop/next"},
		"unused new service":     {relabelled + service("next", "new", "8080") + ingress("front"), "web", "", ""},
		"policy":                 {relabelled + policy("allow", "tier: new", "ingress: [{}]"), "web", policy("deny", "", ""), "NetworkPolicy deny would cut off"},
		"the only policy":        {relabelled + policy("allow", "tier: new", "ingress: [{}]"), "web", "", ""},
		"key, with Recreate":     {deployment("web", "old", needs, "strategy: {type: Recreate}") + settings("a: a, b: b"), "settings", "", "the key b of ConfigMap shop/settings"},
		"key, rolling":           {deployment("web", "old", needs, "") + settings("a: a, b: b"), "settings", "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			parse := func(manifest string) []*kube.Object {
				objects, err := release.Parse(manifest, "shop")
				g.Expect(err).NotTo(HaveOccurred())
				return objects
			}
			live, before := fake.NewClientBuilder(), parse(deployed)
			for _, obj := range parse(running + strings.TrimPrefix(deployed, web) + c.others) {
				live.WithObjects(obj)
			}
			var objects []release.Object
			for _, want := range parse(c.to) {
				obj := release.Object{Want: want, Base: want, New: true}
				if i := slices.IndexFunc(before, func(old *kube.Object) bool { return kube.RefTo(old) == kube.RefTo(want) }); i >= 0 {
					obj.Base, obj.New = before[i], false
				}
				objects = append(objects, obj)
			}
			want := BeEmpty()
			if c.says != "" {
				want = ConsistOf(ContainSubstring(c.says))
			}
			g.Expect(Foresee(t.Context(), live.Build(), objects, func(ref kube.Ref) bool { return ref.Name == c.stuck }, nil)).To(want)
		})
	}
}
