package policy

import (
	"encoding/json"
	"fmt"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Fingerprint returns a hash of all that a person is shown of a plan, except for the progress of its steps.
func Fingerprint(plan *v1alpha1.Plan) string {
	shown := plan.DeepCopy()
	for i, s := range shown.Steps {
		shown.Steps[i] = v1alpha1.Step{ID: s.ID, Name: s.Name}
	}
	// Marshal cannot fail, because a Plan is an API type.
	text, _ := json.Marshal(shown)
	return remediate.NewID(string(text))
}

// PinnedRestoreRequest returns a value for the restore annotation that lets only the shown plan run, and only while it is
// approved. If the controller makes another plan, it records that one and drops the request. If shown is nil, the value
// asks the controller only to record its plan.
func PinnedRestoreRequest(backup string, shown *v1alpha1.Plan) string {
	if shown == nil {
		return backup + " plan-only"
	}
	// Warnings are left out, because some depend on the rights of the account that made the plan. The warning that the
	// application would start empty is still covered, by the field StartsEmpty.
	withoutWarnings := *shown
	withoutWarnings.Warnings = nil
	return backup + " " + shown.PlanID + " " + Fingerprint(&withoutWarnings)
}

// Restore is the goal of restoring a claim's data from a backup claim. A person asks for it with an annotation.
type Restore struct {
	// Backup is the backup claim's "namespace/name".
	Backup string
}

func (r Restore) String() string { return "restore " + r.Backup }

// EmptyPlan implements Goal.
func (r Restore) EmptyPlan() v1alpha1.Plan {
	return v1alpha1.Plan{Restore: kube.Shorten(r.Backup, 320)}
}

// IsRequested implements Goal.
func (Restore) IsRequested() bool { return true }

// RetriesUpgrade implements Goal.
func (Restore) RetriesUpgrade() bool { return false }

// IsWorthPlanning implements Goal.
func (Restore) IsWorthPlanning(*helmv2.HelmRelease) bool { return true }

// Planner implements Goal.
func (r Restore) Planner(*helmv2.HelmRelease) remediate.Goal {
	return remediate.Restore{Backup: r.Backup}
}

// Key includes whether Flux would retry a failed upgrade, since its hooks would then run on the restored data.
func (r Restore) Key(hr *helmv2.HelmRelease) string {
	return fmt.Sprint(r.Backup, flux.RetriesOnResume(hr))
}

// Unwanted implements Goal.
func (Restore) Unwanted(hr *helmv2.HelmRelease) string {
	if RestoreRequest(hr) != "" {
		return ""
	}
	return "the restore is no longer asked for"
}

// NotCurrent makes a restore wait only while somebody else has suspended the release.
func (Restore) NotCurrent(hr *helmv2.HelmRelease) string {
	if !hr.Spec.Suspend {
		return ""
	}
	return flux.NotCurrent(hr)
}

// RulesOut reports whether the request came from PinnedRestoreRequest, and this plan is not the one shown or is not approved.
func (Restore) RulesOut(hr *helmv2.HelmRelease, plan *v1alpha1.Plan) bool {
	request := strings.Fields(hr.Annotations[v1alpha1.RestoreAnnotation])
	return len(request) > 1 && (strings.Join(request, " ") != PinnedRestoreRequest(plan.Restore, plan) || ConsentTo(hr, plan) == "")
}

// IsRevoked implements Goal.
func (r Restore) IsRevoked(hr *helmv2.HelmRelease) bool { return r.Backup != RestoreRequest(hr) }

// Outcome is known at once, since a restore does not depend on Flux.
func (r Restore) Outcome(*helmv2.HelmRelease, *v1alpha1.RemediationStatus) string {
	return "the data of backup claim " + r.Backup + " is restored"
}

// CloseRequest removes the request and its approval, since the next request for this backup may get the same plan ID.
func (r Restore) CloseRequest(hr *helmv2.HelmRelease, planID string, phase v1alpha1.Phase) {
	if phase != v1alpha1.PhaseSuperseded && !r.IsRevoked(hr) {
		delete(hr.Annotations, v1alpha1.RestoreAnnotation)
	}
	Withdraw(hr, planID)
}

// DropRequest removes the request, and the approval that came with it.
func (Restore) DropRequest(hr *helmv2.HelmRelease) {
	if request := strings.Fields(hr.Annotations[v1alpha1.RestoreAnnotation]); len(request) > 1 {
		Withdraw(hr, request[1])
	}
	delete(hr.Annotations, v1alpha1.RestoreAnnotation)
}
