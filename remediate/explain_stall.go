package remediate

import (
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/adopt"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/finished"
)

const tryAgain = "flux reconcile helmrelease --reset --force"

// stallAdvice holds the advice for the causes that we do not repair.
var stallAdvice = map[message.Sort]string{
	message.HookFailed: "A Helm hook has failed, and its pod's log says why. If it is an old Job that Helm takes for the new one, " +
		"the plan offers delete-hook.",
	message.Pending: "Helm's last record is still pending: an operation is under way, or its program was ended. helm-controller marks such " +
		"a record as failed and upgrades again by itself, unless the release is suspended. With Helm alone, make sure that nothing " +
		"runs, and roll back to the last deployed revision. Delete no object for this.",
	message.NoRevision: "Helm's storage lacks the revision that is needed: the release was never deployed, or maxHistory has pruned it. " +
		"Mend the cause of the first failure, keep spec.maxHistory at 3 or more, and run " + tryAgain + ". An uninstall would delete its claims.",
	message.RemovedAPI: "The cluster does not serve a kind that the chart, or the deployed revision, has. Install its definition, or take it out " +
		"of the chart. If only the deployed revision has it, Helm's record must be edited, as the mapkubeapis plugin does; we never write that.",
	message.TooLarge: "Helm's record does not fit a Secret. Leave files out of the chart with .helmignore, or split it.",
	message.NotReady: "An object did not become ready in time, or the cluster did not answer. Look at the release's pods and their events. " +
		"Deleting them would not help.",
	message.Drift: "This is Flux's drift detection, and no upgrade: somebody has changed the live object. Set the live value in the chart's " +
		"values, or have spec.driftDetection.ignore leave it out. A plan for this needs an approval by its ID.",
}

// explainStall returns the finding for a stall. It has no advice if a refusal in the same text explains the failure better.
func explainStall(s message.Stall, refused bool) Finding {
	f := Finding{Kind: s.Kind, Namespace: s.Namespace, Name: s.Name}
	switch {
	case s.Sort == message.HookExists:
		return f.withRemedy(finished.Hook, message.Refusal{}, s.Name)
	case s.Sort == message.Unowned:
		f = f.withRemedy(adopt.Remedy, message.Refusal{}, s.Name)
		if s.Owner != "" {
			f.Advice = kube.Sentences("It is marked as that of the Helm release "+s.Owner+".", f.Advice)
		}
	case !refused || s.Sort == message.Drift:
		f.Advice = stallAdvice[s.Sort]
	}
	return f
}
