package policy

import (
	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	apimeta "k8s.io/apimachinery/pkg/api/meta"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/remediate"
)

var lostHoldCauses = map[flux.Hold]string{
	flux.HoldReleaseDeleted: "the HelmRelease was deleted",
	flux.HoldResumed:        "somebody resumed the release",
	flux.HoldSpecChanged:    "somebody changed the release",
}

// Interruption returns a reason to stop a running plan, or nil.
func Interruption(hr *helmv2.HelmRelease, rem *v1alpha1.Remediation, plan *remediate.Plan) *v1alpha1.Stop {
	var cause string
	hold := flux.HoldOf(hr, rem)
	if !Holds(&plan.Summary) && hold != flux.HoldReleaseDeleted {
		hold = flux.HoldKept
	}
	switch {
	case rem.DeletionTimestamp != nil:
		cause = "the Remediation was deleted"
	case rem.Spec.Abort:
		cause = "spec.abort was set"
	case hold == flux.HoldResumed && flux.SetInGit(hr, "spec", "suspend"):
		cause = lostHoldCauses[hold] + ": Flux did, because Git sets spec.suspend. Take that line out of Git"
	case hold != flux.HoldKept && (hold != flux.HoldSpecChanged || flux.Holder(hr) != rem.Name):
		cause = lostHoldCauses[hold]
	case plan.MigratesTemplateClaims && !MigratesClaims(hr):
		cause = "consent to migrate the StatefulSet's claims was withdrawn"
	case Uses(&plan.Summary, v1alpha1.ExpandPVC) && KeepsClaims(hr):
		cause = "consent to expand the StatefulSet's claims was withdrawn"
	case IsBackground(&plan.Summary) && GoalOf(&plan.Summary).Unwanted(hr) != "":
		cause = GoalOf(&plan.Summary).Unwanted(hr)
	case TermsOf(hr).Withdrawn(plan.Terms) != "":
		cause = "consent to " + TermsOf(hr).Withdrawn(plan.Terms) + " was withdrawn"
	case ConsentTo(hr, &plan.Summary) == "", GoalOf(&plan.Summary).IsRevoked(hr):
		cause = "consent was withdrawn"
	case hold == flux.HoldSpecChanged:
		return Overtaken(lostHoldCauses[hold])
	default:
		return nil
	}
	return &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted, Cause: cause}
}

// Overtaken is the stop of a plan that nobody has objected to, but whose release has a newer chart, values or spec.
func Overtaken(cause string) *v1alpha1.Stop {
	return &v1alpha1.Stop{Phase: v1alpha1.PhaseSuperseded, Cause: cause, Overtaken: true}
}

// IsStuck reports whether a running plan needs a person.
func IsStuck(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase == v1alpha1.PhaseRunning && apimeta.IsStatusConditionTrue(rem.Status.Conditions, meta.StalledCondition)
}
