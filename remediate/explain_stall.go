package remediate

import (
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/adopt"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/finished"
)

const (
	tryAgain      = "flux reconcile helmrelease --reset --force"
	askTheCluster = "The text does not say why. Run helm-remediator status RELEASE, which looks at the cluster."
	lingers       = "An old object of this name is being deleted already, and something holds it, probably a finalizer. " +
		"See what its finalizers wait for, and retry once it is gone."
)

// stallAdvice holds what the text alone tells of the causes that we do not repair.
var stallAdvice = map[message.Sort]string{
	message.HookFailed: "A Helm hook has failed, or has not ended in time. " + askTheCluster,
	message.Lingering:  lingers,
	message.Pending: "Helm's last record is still pending: an operation is under way, or its program was ended. helm-controller marks such " +
		"a record as failed and upgrades again by itself, unless the release is suspended. With Helm alone, make sure that nothing " +
		"runs, and roll back to the last deployed revision. Delete no object for this.",
	message.NoRevision: "Helm's storage lacks the revision that is needed. Probably the release was never deployed, or maxHistory has pruned it. " +
		"Mend the cause of the first failure, and run " + tryAgain + ". An uninstall would delete its claims.",
	message.RemovedAPI: "The cluster does not serve a kind that the chart, or the deployed revision, has. Install its definition, or use a chart " +
		"that does without it.",
	message.TooLarge: "Helm's record of the revision does not fit a Secret, which holds 1 MiB. " +
		"Run helm-remediator check RELEASE to see what takes the room, and move that out of the chart.",
	message.NotReady: "A wait has failed, probably because an object did not become ready in time. " + askTheCluster,
	message.Drift: "This is Flux's drift detection, and no upgrade: somebody has changed the live object. Set the live value in the chart's " +
		"values, or have spec.driftDetection.ignore leave it out. A plan for this needs an approval by its ID.",
}

// explainStall returns the findings for a stall. It has none if a refusal in the same text explains the failure better.
func explainStall(s message.Stall, text string, refused bool) (all []Finding) {
	f := Finding{Kind: s.Kind, Namespace: s.Namespace, Name: s.Name, Advice: stallAdvice[s.Sort]}
	switch {
	case s.Terminating:
		f.Advice = lingers
	case s.Sort == message.HookExists:
		f = f.withRemedy(finished.Hook, message.Refusal{}, s.Name)
	case s.Sort == message.Unowned:
		f = f.withRemedy(adopt.Remedy, message.Refusal{}, s.Name)
		if s.Owner != "" {
			f.Advice = kube.Sentences("It is marked as that of the Helm release "+s.Owner+".", f.Advice)
		}
	case f.Advice == "" || refused && s.Sort != message.Drift:
		return nil
	case s.Deployed:
		f.Advice = "The deployed revision has this kind in " + s.APIVersion + ", which the cluster does not serve. Helm cannot read that revision, so it " +
			"fails even if the chart drops the object. Install the kind's definition again, or take the object out of Helm's record with the plugin helm-mapkubeapis."
	case s.Sort == message.NotReady || s.Sort == message.HookFailed:
		for _, o := range message.Awaited(text) {
			all = append(all, Finding{Kind: o.Kind, Namespace: o.Namespace, Name: o.Name, Advice: "It has failed, or was not ready in time. " + askTheCluster})
		}
	}
	if all == nil {
		return []Finding{f}
	}
	return all
}
