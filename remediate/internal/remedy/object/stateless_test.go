package object_test

import (
	"strings"
	"testing"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func TestStatelessKinds(t *testing.T) {
	t.Parallel()
	for kind, c := range map[string]struct{ version, from, to string }{
		"EndpointSlice": {
			"discovery.k8s.io/v1", "addressType: IPv4, endpoints: [{addresses: [10.1.1.1]}]", "addressType: IPv6, endpoints: [{addresses: ['fd00::1']}]",
		},
		"RuntimeClass":  {"node.k8s.io/v1", "handler: a", "handler: b"},
		"ResourceQuota": {"v1", "spec: {hard: {cpu: 9}}", "spec: {hard: {pods: 9}, scopes: [BestEffort]}"},
		"ResourceClaimTemplate": {
			"resource.k8s.io/v1", "spec: {spec: {devices: {requests: [{name: a, exactly: {deviceClassName: a}}]}}}",
			"spec: {spec: {devices: {requests: [{name: a, exactly: {deviceClassName: b}}]}}}",
		},
	} {
		t.Run(kind, func(t *testing.T) {
			remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
				r := remedytest.New(t)
				head := "{apiVersion: " + c.version + ", kind: " + kind + ", metadata: {name: " + strings.ToLower(r.NS.Name) + "}, "
				r.Install(head+c.from+"}", method)
				r.Plan(head + c.to + "}")
				r.ExpectCure(v1alpha1.RecreateStateless)
				r.Do("recreate")
				r.Abort()
				r.Look()
				r.Finish()
			})
		})
	}
}
