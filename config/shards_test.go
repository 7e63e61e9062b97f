package config

import (
	"strings"
	"testing"

	"github.com/fluxcd/pkg/runtime/leaderelection"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/labels"
)

func TestShardsShareNoReleasePodOrLease(t *testing.T) {
	t.Parallel()
	for name, all := range map[string]objects{
		"kustomize": overlay(t, "{namespace: tools, resources: [config/examples/shards], images: [{name: helm-remediator, newTag: v2}]}"),
		"chart":     chart(t, "helm4", "tools", "{shards: [shard1], image: {tag: v2}, monitoring: {enabled: true}}"),
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			main := typed[appsv1.Deployment](t, all, "Deployment/helm-remediator")
			shard := typed[appsv1.Deployment](t, all, "Deployment/helm-remediator-shard1")
			var leases []string
			for _, c := range []struct {
				own, other     appsv1.Deployment
				serves, leaves labels.Set
			}{
				{main, shard, nil, labels.Set{"sharding.fluxcd.io/key": "shard1"}},
				{shard, main, labels.Set{"sharding.fluxcd.io/key": "shard1"}, nil},
			} {
				pod := c.own.Spec.Template
				g.Expect(c.own.Namespace).To(Equal("tools"))
				g.Expect(pod.Spec.ServiceAccountName).To(Equal("helm-remediator"))
				g.Expect(pod.Labels).To(HaveKeyWithValue(partOf, "helm-remediator"))
				g.Expect(labels.SelectorFromSet(c.other.Spec.Selector.MatchLabels).Matches(labels.Set(pod.Labels))).To(BeFalse())
				expectPodImage(t, pod, "helm-remediator:v2")

				const flag = "--watch-label-selector="
				var given string
				g.Expect(pod.Spec.Containers[0].Args).To(And(ContainElement("--enable-leader-election"), ContainElement(HavePrefix(flag), &given)))
				selector, err := labels.Parse(strings.TrimPrefix(given, flag))
				g.Expect(err).NotTo(HaveOccurred())
				g.Expect(selector.Matches(c.serves)).To(BeTrue())
				g.Expect(selector.Matches(c.leaves)).To(BeFalse())
				// The controller names its lease so.
				leases = append(leases, leaderelection.GenerateID("helm-remediator-leader-election", strings.TrimPrefix(given, flag)))
			}
			g.Expect(leases[0]).NotTo(Equal(leases[1]))
			expectAlerts(t, all, "testdata/shard-alerts.yaml")
		})
	}
}
