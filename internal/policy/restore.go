package policy

import (
	"encoding/json"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Fingerprint covers all that a person is shown of a plan, but not how far its steps have got.
func Fingerprint(plan *v1alpha1.Plan) string {
	shown := plan.DeepCopy()
	for i, s := range shown.Steps {
		shown.Steps[i] = v1alpha1.Step{ID: s.ID, Name: s.Name}
	}
	// A Plan has nothing that JSON cannot hold.
	text, _ := json.Marshal(shown)
	return remediate.NewID(string(text))
}

// RestoreOnly returns a request that holds for one plan, as it was shown, and only while that plan is approved.
// The controller answers any other plan by recording it and dropping the request. Without a plan, that is all it asks for.
func RestoreOnly(backup string, shown *v1alpha1.Plan) string {
	if shown == nil {
		return backup + " plan-only"
	}
	// Some warnings tell what the planner's own account cannot read. That the application would start empty has a field too.
	alike := *shown
	alike.Warnings = nil
	return backup + " " + shown.PlanID + " " + Fingerprint(&alike)
}

// RulesOut reports whether a release's request to restore is limited to one plan, and does not let this one start.
func RulesOut(hr *helmv2.HelmRelease, plan *v1alpha1.Plan) bool {
	request := strings.Fields(hr.Annotations[v1alpha1.RestoreAnnotation])
	return plan.Restore != "" && len(request) > 1 && (strings.Join(request, " ") != RestoreOnly(plan.Restore, plan) || ConsentTo(hr, plan) == "")
}

// DropRestore takes a request to restore off a release, with the approval that came with it.
func DropRestore(hr *helmv2.HelmRelease) {
	if request := strings.Fields(hr.Annotations[v1alpha1.RestoreAnnotation]); len(request) > 1 {
		Withdraw(hr, request[1])
	}
	delete(hr.Annotations, v1alpha1.RestoreAnnotation)
}
