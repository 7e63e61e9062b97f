package config

import (
	"cmp"
	"maps"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const diagnosePolicy = "ValidatingAdmissionPolicy/helm-remediator-diagnose"

var helms = []string{"helm3", "helm4"}

func TestChartMatchesKustomize(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ namespace, kustomization, values string }{
		"default":           {namespace, "resources: [config/default]", "{}"},
		"lockdown":          {namespace, "resources: [config/lockdown]", "lockdown: {enabled: true}"},
		"diagnose":          {namespace, "resources: [config/diagnose]", "diagnoseOnly: true"},
		"diagnose-lockdown": {namespace, "resources: [config/diagnose-lockdown]", "{diagnoseOnly: true, lockdown: {enabled: true}}"},
		"namespaced":        {"flux-system", "resources: [config/namespaced]", "watchAllNamespaces: false"},
		"rbac-objects":      {namespace, with("default", "rbac-objects"), "rbacObjects: true"},
		"all-kinds":         {namespace, with("default", "all-kinds"), "allKinds: true"},
		"workload-identity": {namespace, with("default", "workload-identity"), "workloadIdentity: true"},
		"approvers":         {namespace, with("default", "approvers"), "approvers: {enabled: true}"},
		"network-policy":    {"flux-system", with("namespaced", "network-policy"), "{watchAllNamespaces: false, networkPolicy: {enabled: true}}"},
		"monitoring":        {namespace, "resources: [config/default, config/monitoring]", "monitoring: {enabled: true}"},
		"shards":            {namespace, "resources: [config/examples/shards]", "{shards: [shard1], monitoring: {enabled: true}}"},
		"elsewhere":         {"tools", "{namespace: tools, resources: [config/default]}", "{}"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, want := NewWithT(t), overlay(t, c.kustomization)
			delete(want, "Namespace/"+c.namespace)
			takeKeepMark(g, want, "kustomize.toolkit.fluxcd.io/prune", "disabled")
			sortFlags(g, want)
			takeAccountMatch(g, want, c.namespace)
			for _, helm := range helms {
				got := chart(t, helm, c.namespace, c.values)
				takeKeepMark(g, got, "helm.sh/resource-policy", "keep")
				sortFlags(g, got)
				takeAccountMatch(g, got, c.namespace)
				g.Expect(slices.Sorted(maps.Keys(got))).To(Equal(slices.Sorted(maps.Keys(want))))
				for key := range want {
					g.Expect(got[key].Object).To(BeComparableTo(want[key].Object), "%s with %s: run make generate, or mend the template", key, helm)
				}
			}
		})
	}
}

// takeKeepMark checks, and removes, the annotation by which the CRD outlives an uninstall.
func takeKeepMark(g Gomega, all objects, key, value string) {
	crd := all["CustomResourceDefinition/remediations.helm-remediator.dev"]
	g.Expect(crd.GetAnnotations()).To(HaveKeyWithValue(key, value))
	unstructured.RemoveNestedField(crd.Object, "metadata", "annotations", key)
}

// sortFlags orders each controller's flags, since their order means nothing.
func sortFlags(g Gomega, all objects) {
	for _, obj := range all {
		if obj.GetKind() == "Deployment" {
			containers, _, err := unstructured.NestedFieldNoCopy(obj.Object, "spec", "template", "spec", "containers")
			g.Expect(err).NotTo(HaveOccurred())
			args := containers.([]any)[0].(map[string]any)["args"].([]any)
			slices.SortStableFunc(args[1:], func(a, b any) int { return cmp.Compare(a.(string), b.(string)) })
		}
	}
}

// takeAccountMatch checks, and removes, whom the diagnose policy holds for. Only the chart knows the namespace.
func takeAccountMatch(g Gomega, all objects, namespace string) {
	if policy := all[diagnosePolicy]; policy != nil {
		g.Expect(policy.Object["spec"]).To(HaveKeyWithValue("matchConditions", ConsistOf(HaveKeyWithValue("expression", BeElementOf(
			"request.userInfo.username == 'system:serviceaccount:"+namespace+":helm-remediator'",
			"request.userInfo.username.matches('^system:serviceaccount:[^:]+:helm-remediator$')")))))
		unstructured.RemoveNestedField(policy.Object, "spec", "matchConditions")
	}
}
