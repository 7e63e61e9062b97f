package remediate

import (
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
)

func TestGraft(t *testing.T) {
	for name, c := range map[string]struct{ kind, field, live, target, want string }{
		"only the refused field": {"Service", "spec.loadBalancerClass",
			`{clusterIP: 10.0.0.1, loadBalancerClass: a, ports: [{port: 80, nodePort: 30080}]}`, `{loadBalancerClass: b, ports: [{port: 81}]}`,
			`{clusterIP: 10.0.0.1, loadBalancerClass: b, ports: [{port: 80, nodePort: 30080}]}`},
		"families swapped": {"Service", "spec.ipFamilies",
			`{clusterIP: 10.0.0.1, clusterIPs: [10.0.0.1, "fd00::1"], ipFamilies: [IPv4, IPv6]}`, `{ipFamilies: [IPv6, IPv4]}`,
			`{clusterIP: "fd00::1", clusterIPs: ["fd00::1", 10.0.0.1], ipFamilies: [IPv6, IPv4]}`},
		"another family": {"Service", "spec.ipFamilies",
			`{clusterIP: 10.0.0.1, clusterIPs: [10.0.0.1], ipFamilies: [IPv4]}`, `{ipFamilies: [IPv6]}`, `{ipFamilies: [IPv6]}`},
		"the second address stays": {"Service", "spec.clusterIP",
			`{clusterIP: 10.0.0.1, clusterIPs: [10.0.0.1, "fd00::1"], ipFamilies: [IPv4, IPv6]}`, `{clusterIP: 10.0.0.2, ipFamilies: [IPv4, IPv6]}`,
			`{clusterIP: 10.0.0.2, clusterIPs: [10.0.0.2, "fd00::1"], ipFamilies: [IPv4, IPv6]}`},
		"labels outside the selector stay": {"Deployment", "spec.selector",
			`{replicas: 7, selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a, canary: "1", v: "1"}}}}`,
			`{replicas: 1, selector: {matchLabels: {name: a}, matchExpressions: [{key: canary, operator: DoesNotExist}]}, template: {metadata: {labels: {name: a, v: "2"}}}}`,
			`{replicas: 7, selector: {matchLabels: {name: a}, matchExpressions: [{key: canary, operator: DoesNotExist}]}, template: {metadata: {labels: {app: a, name: a, v: "1"}}}}`},
		"a claim template takes an emptyDir's place": {"StatefulSet", "spec.volumeClaimTemplates",
			`{template: {spec: {volumes: [{name: data, emptyDir: {}}], containers: [{name: c, image: old, volumeMounts: [{name: data, mountPath: /old}]}]}}}`,
			`{volumeClaimTemplates: [{metadata: {name: data}}], template: {spec: {containers: [{name: c, image: new, volumeMounts: [{name: data, mountPath: /new}]}]}}}`,
			`{volumeClaimTemplates: [{metadata: {name: data}}], template: {spec: {containers: [{name: c, image: old, volumeMounts: [{name: data, mountPath: /new}]}]}}}`},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			parse := func(spec string) *kube.Object {
				obj := &kube.Object{}
				g.Expect(yaml.Unmarshal([]byte("{kind: "+c.kind+", spec: "+spec+"}"), &obj.Object)).To(Succeed())
				return obj
			}
			live := parse(c.live)
			r := replace.Replacement{Change: &replace.Change{Target: parse(c.target), Fields: []string{c.field}}, Handling: table.Named(c.kind).Handling}
			g.Expect(r.Graft(live)).To(Equal(parse(c.want)))
			g.Expect(live).To(Equal(parse(c.live)), "the live object is left as it is")
		})
	}
}
