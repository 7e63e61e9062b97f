package remediate

import (
	"slices"

	"k8s.io/client-go/kubernetes/scheme"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/custom"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/leftover"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/versions"
)

// adviceFor says what an operator should change for an object that has no remedy.
func adviceFor(kind string, fields []string) string {
	k := table.Named(kind)
	if k != nil && k.Advice != nil {
		return k.Advice(fields)
	}
	switch {
	case kind == "PersistentVolume":
		return "A PersistentVolume stands for real storage, so it is never replaced for you. " + remedy.Revert(fields) +
			", or add a volume and a claim under new names and copy the data. " +
			"Set its reclaim policy to Retain before you delete anything."
	case kind == kube.Definitions.Kind && versions.Concerns(fields):
		told := versions.Remedy.Explain(message.Refusal{})
		return kube.Sentences(told.Does, told.Cause)
	case kind == kube.Definitions.Kind:
		return "Deleting a CustomResourceDefinition deletes every object of its kind, so it is never replaced for you. " +
			remedy.Revert(fields) + ", or export those objects and follow the chart's upgrade notes."
	case kind == "":
		return "The text does not say which object was refused. Paste the whole error, or run `helm-remediator plan`."
	case !isBuiltIn(kind):
		return custom.Advice(anyGroup(kind), fields)
	}
	advice := "No remedy covers " + kube.ListOr(fields, "this change") + " of a " + kind + ". " + remedy.Revert(fields)
	if kind == kube.StatefulSets.Kind {
		return advice + ". Under a new name, it would start with empty claims."
	}
	return advice + ", or give the object a new name in the chart, so that Helm creates it and deletes the old one."
}

// isBuiltIn reports whether Kubernetes has a kind of this name. Most errors give no group.
func isBuiltIn(kind string) bool {
	for known := range scheme.Scheme.AllKnownTypes() {
		if known.Kind == kind {
			return true
		}
	}
	return false
}

func anyGroup(kind string) string { return kind + ".GROUP" }

// uncheckedAdvice returns the advice for an object that the error names, and that we may not dry-run.
func (p *planner) uncheckedAdvice(want *kube.Object, hint *message.Refusal) string {
	ref := kube.RefTo(want)
	advice := adviceFor(ref.Kind, hint.Fields)
	switch {
	case !hint.Immutable:
		told := leftover.Remedy.Explain(*hint)
		return kube.Sentences(told.Does, told.Cause)
	case !kube.IsBuiltIn(ref.GroupKind().Group):
		advice = custom.Advice(ref.GroupKind().String(), hint.Fields)
	}
	for _, obj := range p.Target.Objects {
		if obj.Want == want {
			return p.withAuthors(advice, obj, nil, hint.Fields)
		}
	}
	return advice
}

const rollbackAdvice = "It is the rollback that was refused, probably because the failed upgrade has already changed the object. " +
	"No remedy repairs towards a rollback, so do not delete the object for this. Correct what made the upgrade fail, and upgrade again."

// kustomizeAdvice returns the advice for a refusal that a remedy would cure if a HelmRelease had met it.
func kustomizeAdvice(r message.Refusal) string {
	const lead = "This is probably an error of kustomize-controller's, and helm-remediator repairs only HelmReleases. "
	switch {
	case r.Taken:
		return lead + "Another object holds the value. Remove that object in a commit of its own, or choose another value."
	case !r.Immutable:
		return lead + "If the files have only one of the fields, remove the other from the live object."
	case !isBuiltIn(r.Kind) || r.Custom || slices.Contains(kindsWithData, r.Kind):
		return lead + remedy.Revert(r.Fields) + " in Git. Do not turn on the Kustomization's force: it deletes the object, which may delete data."
	}
	return lead + remedy.Revert(r.Fields) + " in Git. If the object may be deleted and created again, " +
		"give it the annotation kustomize.toolkit.fluxcd.io/force: enabled instead."
}

// kindsWithData are the built-in kinds whose deletion can take data along.
var kindsWithData = []string{kube.Claims.Kind, "PersistentVolume", "Namespace", kube.StatefulSets.Kind}
