package replace

import (
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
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
			parse := func(spec string) *object {
				obj := &object{}
				g.Expect(yaml.Unmarshal([]byte("{kind: "+c.kind+", spec: "+spec+"}"), &obj.Object)).To(Succeed())
				return obj
			}
			live := parse(c.live)
			g.Expect(Graft(live, parse(c.target), []string{c.field})).To(Equal(parse(c.want)))
			g.Expect(live).To(Equal(parse(c.live)), "the live object is left as it is")
		})
	}
}

// Going back, a pod that is always a misfit would be deleted for ever.
func TestAClaimOfThePodTemplateIsNotSpare(t *testing.T) {
	g := NewWithT(t)
	volumes := []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data-db-0"},
	}}}
	replica, set := Replica{Name: "db-0", Pod: &corev1.Pod{Spec: corev1.PodSpec{Volumes: volumes}}}, &appsv1.StatefulSet{}
	g.Expect(replica.hasSpareClaim(set)).To(BeTrue())
	set.Spec.Template.Spec.Volumes = volumes
	g.Expect(replica.hasSpareClaim(set)).To(BeFalse())
}
