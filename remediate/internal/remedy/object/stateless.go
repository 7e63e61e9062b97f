package object

import (
	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Stateless is like Remedy, for further kinds.
// It has a word of its own, since users gave their consent to recreate-object before these kinds were covered.
var Stateless = statelessKinds.remedy(v1alpha1.RecreateStateless)

// with returns a handling that also takes some paths from the chart, because they are valid only together with the refused field.
func with(paths ...string) replace.Handling {
	return replace.Handling{Cascade: true, Follow: func(repaired, _ *kube.Object, change *replace.Change) { kube.Take(repaired, change.Target, paths...) }}
}

var statelessKinds = kindList{
	{impact: says("Its endpoints get no traffic meanwhile."), Kind: remedy.Kind{
		Group: "discovery.k8s.io", Name: "EndpointSlice", Fields: remedy.Fields("addressType"), Follows: []string{"endpoints"}, Handling: with("endpoints"),
	}},
	{impact: says("No pod that names it is admitted meanwhile. Running pods keep the old handler."), Kind: remedy.Kind{
		Group: "node.k8s.io", Name: "RuntimeClass", Fields: remedy.Fields("handler"),
	}},
	{impact: says("It limits nothing meanwhile."), Kind: remedy.Kind{
		Name: "ResourceQuota", Fields: remedy.Fields("spec.scopes"), Follows: []string{"spec"}, Handling: with("spec"),
	}},
	{impact: says("Claims that were made from it stay as they are."), Kind: remedy.Kind{
		Group: "resource.k8s.io", Name: "ResourceClaimTemplate", Fields: remedy.Fields("spec"),
	}},
}
