package service_test

import (
	"testing"

	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/service"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func TestRepairedCopy(t *testing.T) {
	for name, c := range map[string]remedytest.Repair{
		"only the refused field": {
			Field:  "spec.loadBalancerClass",
			Live:   `{clusterIP: 10.0.0.1, loadBalancerClass: a, ports: [{port: 80, nodePort: 30080}]}`,
			Target: `{loadBalancerClass: b, ports: [{port: 81}]}`,
			Want:   `{clusterIP: 10.0.0.1, loadBalancerClass: b, ports: [{port: 80, nodePort: 30080}]}`,
		},
		"families swapped": {
			Field:  "spec.ipFamilies",
			Live:   `{clusterIP: 10.0.0.1, clusterIPs: [10.0.0.1, "fd00::1"], ipFamilies: [IPv4, IPv6]}`,
			Target: `{ipFamilies: [IPv6, IPv4]}`,
			Want:   `{clusterIP: "fd00::1", clusterIPs: ["fd00::1", 10.0.0.1], ipFamilies: [IPv6, IPv4]}`,
		},
		"another family": {
			Field:  "spec.ipFamilies",
			Live:   `{clusterIP: 10.0.0.1, clusterIPs: [10.0.0.1], ipFamilies: [IPv4]}`,
			Target: `{ipFamilies: [IPv6]}`,
			Want:   `{ipFamilies: [IPv6]}`,
		},
		"the second address stays": {
			Field:  "spec.clusterIP",
			Live:   `{clusterIP: 10.0.0.1, clusterIPs: [10.0.0.1, "fd00::1"], ipFamilies: [IPv4, IPv6]}`,
			Target: `{clusterIP: 10.0.0.2, ipFamilies: [IPv4, IPv6]}`,
			Want:   `{clusterIP: 10.0.0.2, clusterIPs: [10.0.0.2, "fd00::1"], ipFamilies: [IPv4, IPv6]}`,
		},
	} {
		t.Run(name, func(t *testing.T) { c.Check(t, service.Remedy) })
	}
}
