// Package object implements the remedies recreate-object and recreate-stateless.
package object

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Remedy deletes an object that holds no state, and creates it again.
var Remedy = kinds.remedy(v1alpha1.RecreateObject)

// kindList is the kinds that one word of consent covers.
type kindList []kind

func (l kindList) remedy(name v1alpha1.Remedy) *remedy.Remedy {
	r := &remedy.Remedy{Name: name, Explain: l.explain, Plan: l.plan, Steps: l.steps}
	for _, k := range l {
		r.Kinds = append(r.Kinds, k.Kind)
	}
	return r
}

// kind is a row of the table, with what its replacement means for others.
type kind struct {
	remedy.Kind
	impact impact
	// caveat is what explain can say of that impact without a cluster.
	caveat string
}

type impact func(context.Context, *remedy.Draft, *remedy.Blocker) (string, error)

func says(text string) impact {
	return func(context.Context, *remedy.Draft, *remedy.Blocker) (string, error) { return text, nil }
}

func binding(name string) kind {
	return kind{impact: bindingImpact, Kind: remedy.Kind{
		Group: "rbac.authorization.k8s.io", Name: name, Fields: remedy.Fields("roleRef"),
		OptIn: "The right to recreate bindings is opt-in (the rbac-objects component)",
	}}
}

var kinds = kindList{
	{impact: contentsImpact(configMapsOf), caveat: staleContents, Kind: remedy.Kind{
		Name: "ConfigMap", HideValues: true, Handling: replace.Handling{Follow: unseal},
		Fields: []remedy.Field{{Path: "data", Sealed: true}, {Path: "binaryData", Sealed: true}, {Path: "immutable", Sealed: true}},
	}},
	{impact: secretImpact, caveat: staleContents, Kind: remedy.Kind{
		Name: "Secret", Private: true, Follows: []string{"data", "stringData"}, Handling: replace.Handling{Follow: unseal},
		Fields: []remedy.Field{{Path: "type"}, {Path: "data", With: []string{"stringData"}, Sealed: true}, {Path: "immutable", Sealed: true}},
	}},
	binding("RoleBinding"),
	binding("ClusterRoleBinding"),
	{impact: says("Existing volumes keep the old settings."), Kind: remedy.Kind{
		Group: "storage.k8s.io", Name: "StorageClass", Fields: remedy.Fields("provisioner", "parameters", "reclaimPolicy", "volumeBindingMode"),
	}},
	{impact: says(""), Kind: remedy.Kind{
		Group: "storage.k8s.io", Name: "CSIDriver", Unnamed: []string{"spec"},
		// The server misspells attachRequired in its errors.
		Fields: append([]remedy.Field{{Path: "spec.attachRequired", With: []string{"spec.attachedRequired"}}},
			remedy.Fields("spec.volumeLifecycleModes", "spec.fsGroupPolicy", "spec.podInfoOnMount", "spec.storageCapacity")...),
	}},
	{impact: says("Running pods keep the old priority."), Kind: remedy.Kind{
		Group: "scheduling.k8s.io", Name: "PriorityClass", Fields: remedy.Fields("value", "preemptionPolicy"),
		// The probe must not be a default class, since there can be only one.
		Handling: replace.Handling{Unique: func(probe, _ *kube.Object) { kube.Unset(probe, "globalDefault") }},
	}},
	{impact: says(""), Kind: remedy.Kind{Group: "networking.k8s.io", Name: "IngressClass", Fields: remedy.Fields("spec.controller")}},
}

// named returns the kind of that name. It returns the zero kind for one that a frozen plan has, and that the table no longer lists.
func (l kindList) named(name string) kind {
	if i := slices.IndexFunc(l, func(k kind) bool { return k.Name == name }); i >= 0 {
		return l[i]
	}
	return kind{}
}

func (l kindList) explain(refusal message.Refusal) remedy.Explanation {
	return remedy.Explanation{
		Does: kube.Sentences("The object must be deleted and created again; a snapshot of it is kept.", l.named(refusal.Kind).caveat),
	}
}

func (l kindList) plan(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	impact, err := l.named(b.Kind).impact(ctx, d, b)
	if err != nil {
		return "", err
	}
	return kube.Sentences("Absent for a moment.", impact), d.AddReplacement(ctx, b)
}

func (l kindList) steps(work json.RawMessage, setup remedy.Setup) ([]step.Step, error) {
	return remedy.EachChange(work, func(change *replace.Change) step.Step {
		return replace.Replacement{Change: change, Handling: l.named(change.Kind).Handling}.Recreate(setup.Notes)
	})
}
