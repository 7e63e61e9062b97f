package config

import (
	"maps"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

var helms = []string{"helm3", "helm4"}

func TestChartMatchesKustomize(t *testing.T) {
	for name, c := range map[string]struct{ namespace, kustomization, values string }{
		"default":           {namespace, "resources: [config/default]", "{}"},
		"lockdown":          {namespace, "resources: [config/lockdown]", "lockdown: {enabled: true}"},
		"rbac-objects":      {namespace, withRBACObjects, "rbacObjects: true"},
		"all-kinds":         {namespace, "{resources: [config/default], components: [config/components/all-kinds]}", "allKinds: true"},
		"workload-identity": {namespace, "{resources: [config/default], components: [config/components/workload-identity]}", "workloadIdentity: true"},
		"monitoring":        {namespace, "resources: [config/default, config/monitoring]", "monitoring: {enabled: true}"},
		"elsewhere":         {"tools", "{namespace: tools, resources: [config/default]}", "{}"},
	} {
		t.Run(name, func(t *testing.T) {
			g, want := NewWithT(t), overlay(t, c.kustomization)
			delete(want, "Namespace/"+c.namespace)
			takeKeepMark(g, want, "kustomize.toolkit.fluxcd.io/prune", "disabled")
			for _, helm := range helms {
				got := chart(t, helm, c.namespace, c.values)
				takeKeepMark(g, got, "helm.sh/resource-policy", "keep")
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

func TestChartValues(t *testing.T) {
	g := NewWithT(t)
	all := chart(t, "helm4", namespace, `
image: {repository: mirror.example/hr, tag: v2, digest: "`+digest+`"}
imagePullSecrets: [{name: ours}]
nodeSelector: {pool: system}
tolerations: [{key: system, operator: Exists}]
eventsAddr: http://notification-controller.flux-system/
extraArgs: ["--watch-label-selector=!sharding.fluxcd.io/key"]
lockdown: {enabled: true, defaultServiceAccount: tenant}
monitoring: {enabled: true, labels: {release: prometheus}}
mover:
  requests: {cpu: 1, memory: 1Gi}
  limits: {memory: 2Gi}
  nodeSelector: {disk: ssd, kubernetes.io/os: linux}
  tolerations: ["storage=only:NoSchedule", spot]
  pullSecrets: [one, two]
`)
	expectImage(t, all, "mirror.example/hr:v2@"+digest)
	pod := podOf(t, all).Spec
	g.Expect(pod.ImagePullSecrets).To(ConsistOf(corev1.LocalObjectReference{Name: "ours"}))
	g.Expect(pod.NodeSelector).To(Equal(map[string]string{"pool": "system"}))
	g.Expect(pod.Tolerations).To(ConsistOf(corev1.Toleration{Key: "system", Operator: corev1.TolerationOpExists}))
	g.Expect(pod.Containers[0].Args).To(ContainElements(
		"--default-service-account=tenant", "--events-addr=http://notification-controller.flux-system/",
		"--mover-requests=cpu=1,memory=1Gi", "--mover-limits=memory=2Gi", "--mover-node-selector=disk=ssd,kubernetes.io/os=linux",
		"--mover-tolerations=storage=only:NoSchedule,spot", "--mover-pull-secrets=one,two", "--watch-label-selector=!sharding.fluxcd.io/key"))
	help(t, pod.Containers[0].Args...)
	for _, kind := range []string{"PodMonitor", "PrometheusRule"} {
		g.Expect(all[kind+"/helm-remediator"].GetLabels()).To(HaveKeyWithValue("release", "prometheus"))
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	for values, cause := range map[string]string{
		"lockdown: {enable: true}":                             "enable",
		"lockdown: {enabled: 'true'}":                          "enabled",
		"lockdown: {enabled: true, defaultServiceAccount: ''}": "defaultServiceAccount",
		"{lockdown: {enabled: true}, rbacObjects: true}":       "rbacObjects has no effect",
		"eventsAddr: notification-controller":                  "eventsAddr",
		"image: {tag: 1.10}":                                   "tag",
	} {
		_, err := tryChart(t, "helm3", namespace, values)
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(cause)), values)
	}
}
