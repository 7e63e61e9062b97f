package remediate

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/message"
)

// remedyAdvice says what each remedy does and what it costs.
var remedyAdvice = map[v1alpha1.Remedy]string{
	v1alpha1.RecreateService: "The Service must be deleted and created again. It keeps its cluster IP and node ports " +
		"unless they are the change; a load balancer's external address may change.",
	v1alpha1.OrphanStatefulSet: "The StatefulSet must be created again while its pods and claims stay. " +
		"Existing claims keep their size and class, unless " + v1alpha1.StatefulSetClaimsAnnotation +
		" is migrate and " + string(v1alpha1.MigratePVC) + " is allowed too.",
	v1alpha1.MigratePVC: "The data must move to a new volume under the same claim name. Its pods stop for the last " +
		"part of the copy, and the old volume is kept. Do not delete the claim: that may erase the data.",
	v1alpha1.OrphanWorkload: "The workload must be created again with its new selector, while its pods are relabelled and keep running.",
	v1alpha1.SwitchStrategy: "The live object still has rollingUpdate settings, which the new strategy forbids. " +
		"One patch takes them off, and nothing is deleted.",
	v1alpha1.RerunJob:       "The Job must be deleted once it has ended. Helm then creates it, and it runs again.",
	v1alpha1.RecreateObject: "The object must be deleted and created again; a snapshot of it is kept.",
}

// patternSafe matches the names that stand for themselves as a pattern in the annotation.
var patternSafe = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*$`)

func consentAdvice(remedies []v1alpha1.Remedy, name string) string {
	entries := make([]string, len(remedies))
	for i, remedy := range remedies {
		if entries[i] = string(remedy); patternSafe.MatchString(name) {
			entries[i] += "=" + name
		}
	}
	return fmt.Sprintf("To allow it, add %q to the HelmRelease's %s annotation.", strings.Join(entries, ", "), v1alpha1.AllowAnnotation)
}

const turnOffForce = "Turn off force (spec.upgrade.force in a HelmRelease, --force or --force-replace in Helm, Replace=true in Argo CD)"

// obstacleTo returns why the usual remedy would not work here, or "".
func obstacleTo(r message.Refusal) string {
	if r.Hook {
		return "This object is a Helm hook, which no remedy touches. Give it the annotation " +
			"helm.sh/hook-delete-policy: before-hook-creation, so that Helm deletes the old one first."
	}
	if r.Kind != "PersistentVolumeClaim" {
		return ""
	}
	switch blanked := slices.Contains(r.Emptied, "spec.volumeName"); {
	case blanked, r.Replaced && slices.Contains(r.Fields, "spec"):
		return "The request blanks the bound claim's volumeName, as force and replace always do, " +
			"so it would fail on a migrated claim too. " + turnOffForce +
			", and see that the chart does not render an empty volumeName. Do not delete the claim."
	case slices.Contains(r.Emptied, "spec.storageClassName"):
		return "The request empties the claim's storageClassName, which no migration cures. " +
			"Set it in the chart's values to the live claim's class, or to the class that you want to move to. Do not delete the claim."
	}
	return ""
}

// causeAdvice names what made the refusal, where it would come back after the remedy.
func causeAdvice(r message.Refusal) string {
	switch {
	case r.Kind == "Service" && slices.ContainsFunc(r.Emptied, isAllocatedField):
		return `The cause would come back on the next upgrade: on an old server, force, or clusterIP: "" in the chart, ` +
			"blanks the address that the cluster assigned. " + turnOffForce + " and leave an empty clusterIP out of the chart."
	case r.Kind == "Service" && slices.Contains(r.Emptied, "spec.loadBalancerClass"):
		return "If a webhook of the cluster set the class, the refusal would come back: set the same loadBalancerClass in the chart."
	case r.Kind == "Job" && (r.Replaced || slices.Contains(r.Emptied, "spec.selector")):
		return "The cause would come back on the next upgrade: replacing a Job blanks the selector that the cluster gave it. " +
			turnOffForce + "."
	case r.Kind == "Job":
		return "A Job that changes with every release is better made a hook, or named after the revision."
	case slices.Contains(r.Fields, "spec.selector"):
		return "If the selector holds a version label, take that out, or each upgrade will be refused."
	case len(r.Changed) > 0:
		return "The claim differs in " + listOr(r.Changed, "") + "."
	case r.Kind == "PersistentVolumeClaim" && len(r.Fields) == 0:
		return "If the storage can grow in place, setting allowVolumeExpansion on its class avoids the copy."
	}
	return ""
}

func isAllocatedField(path string) bool {
	return strings.HasPrefix(path, "spec.clusterIP") || strings.HasPrefix(path, "spec.ipFamilies")
}

func alsoInvalidAdvice(r message.Refusal) string {
	// With the selector blanked, the server faults the template's labels too.
	if len(r.AlsoInvalid) == 0 || r.Kind == "Job" && slices.Contains(r.Emptied, "spec.selector") {
		return ""
	}
	return "The server also found fault with " + listOr(r.AlsoInvalid, "") + ", which must be put right first."
}
