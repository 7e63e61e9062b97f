package remediate

import (
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedy"
)

// adviceFor says what an operator should change for an object that has no remedy.
func adviceFor(kind string, fields []string) string {
	k := table.Named(kind)
	if k != nil && k.Advice != nil {
		return k.Advice(fields)
	}
	switch kind {
	case "Pod":
		return "A pod's spec is fixed once it is created, and helm-remediator never replaces a bare pod. " +
			"Change the pod's owner (its Deployment, StatefulSet or Job), which then makes new pods, " +
			"or patch only the labels or the image instead of replacing the whole pod. " +
			"If the chart holds the pod itself, make it a Job or a hook, or give it a new name."
	case "PersistentVolume":
		return "A PersistentVolume stands for real storage, so it is never replaced for you. " + remedy.Revert(fields) +
			", or add a volume and a claim under new names and copy the data. " +
			"Set its reclaim policy to Retain before you delete anything."
	case "CustomResourceDefinition":
		return definitionAdvice(fields)
	case "":
		return "The text does not say which object was refused. Paste the whole error, or run `helm-remediator plan`."
	}
	if k != nil || slices.Contains(statelessKinds, kind) {
		return "No remedy covers " + kube.ListOr(fields, "this change") + " of a " + kind + ". " + remedy.Revert(fields) +
			", or give the object a new name in the chart, so that Helm creates it and deletes the old one."
	}
	return customResourceAdvice(fields)
}

// statelessKinds are built-in kinds that have update-only rules, on some versions, and no remedy.
var statelessKinds = []string{
	"EndpointSlice", "PodDisruptionBudget", "NetworkPolicy", "ReplicaSet", "ResourceQuota", "ResourceClaimTemplate",
	"RuntimeClass", "VolumeAttributesClass",
}

func definitionAdvice(fields []string) string {
	const danger = "Deleting a CustomResourceDefinition deletes every object of its kind, so it is never replaced for you. "
	if slices.ContainsFunc(fields, func(f string) bool { return strings.HasPrefix(f, "status.storedVersions") }) {
		return danger + "Keep the old version in spec.versions until every object is stored in the new one, " +
			"then take it out of status.storedVersions."
	}
	return danger + remedy.Revert(fields) + ", or export those objects and follow the chart's upgrade notes."
}

func customResourceAdvice(fields []string) string {
	return "Only the controller of this kind knows what deleting the object would destroy, so it is never replaced for you. " +
		remedy.Revert(fields) + ", or follow that controller's own procedure, which is often a new object under a new name."
}
