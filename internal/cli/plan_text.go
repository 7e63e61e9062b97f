package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/kustomize"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
)

func (v *planView) write(s *screen, allSteps bool) {
	switch {
	case verdictOf(v.plan) == verdictClear:
		v.writeClear(s)
	case v.preview && len(v.plan.Summary.Deletions) > 0:
		s.item(bold, "", fmt.Sprintf("Upgrading HelmRelease %s to this manifest would lose data.", v.Key))
	default:
		writeHeadline(s, v.Subject, &v.plan.Summary)
	}
	writePlan(s, &v.plan.Summary, allSteps)
	writeNotesAndPins(s, v.plan)

	stored := v.stored()
	switch {
	case stored != nil:
		s.heading("Remediation %s is %s", stored.Name, stored.Status.Phase)
		s.line(plain, "  %s", v.status(v.Key))
	case len(v.plan.Summary.Deletions) > 0 && len(v.plan.Summary.Blockers) == 0:
		// No failure would stop that upgrade, so we can promise nothing.
	case verdictOf(v.plan) == verdictBlocked:
		s.heading("Nothing will be touched while the plan is blocked.")
		if v.plan.Summary.Goal() == v1alpha1.GoalRestore {
			v.writeHowToDrop(s, v.Subject, v.plan.Summary.PlanID)
		}
	case verdictOf(v.plan) == verdictRepairable:
		v.writeHowToApprove(s, v.Subject, &v.plan.Summary, v.preview)
	}
	if rem := v.Current(); stored == nil && !v.preview && v.IsOpen(rem) && !rem.Status.Phase.Finished() && rem.Status.PlanID != "" && rem.Status.PlanID != v.plan.Summary.PlanID {
		s.heading("The controller has another plan, %s. Either it has not planned again yet, or it has other settings or rights. To see its plan", rem.Status.PlanID)
		s.line(plain, "  %s", v.status(v.Key))
	}
}

// stored returns the Remediation, if there is one, that makes approving this plan pointless.
func (v *planView) stored() *v1alpha1.Remediation {
	for _, rem := range v.Remediations {
		if policy.EndedBadly(rem) && rem.Status.PlanID == v.plan.Summary.PlanID || rem == v.Running() {
			return rem
		}
	}
	return nil
}

func (v *planView) writeClear(s *screen) {
	switch {
	case len(v.plan.Unchecked) > 0:
		s.item(yellow, "", fmt.Sprintf("No object was found in the way of upgrading HelmRelease %s to this manifest, but not all could be checked.", v.Key))
	case v.preview:
		s.item(green, "", fmt.Sprintf("No object is in the way of upgrading HelmRelease %s to this manifest.", v.Key))
	case v.Diagnosis != nil:
		s.item(yellow, "", fmt.Sprintf("No object is in the way of HelmRelease %s, so there is no plan.", v.Key))
		writeConditions(s, v.Release)
		v.writeDiagnosis(s, v.Release, v.Diagnosis)
	default:
		s.item(green, "", fmt.Sprintf("No object is in the way: HelmRelease %s has no failed install or upgrade.", v.Key))
		s.line(plain, "To check a change before it is merged, use the command check.")
		s.list(yellow, "Warnings", policy.AnnotationFaults(v.Release))
	}
}

func writeHeadline(s *screen, of *plans.Subject, plan *v1alpha1.Plan) {
	verdict := count(len(plan.Blockers), "blocker") + ", repairable"
	switch {
	case len(plan.Deletions) > 0:
		verdict = "blocked, because the upgrade would delete data"
	case plan.Blocked():
		verdict = "blocked"
	case plan.Goal() == v1alpha1.GoalRestore:
		verdict = "restores " + plan.Restore
	case plan.MovesClaims:
		verdict = "nothing has failed, and the data of " + count(len(plan.Blockers), "claim") + " is to get a new name"
	case plan.LaggingClaims:
		verdict = "nothing has failed, but a StatefulSet's template is ahead of " + count(len(plan.Blockers), "claim")
	}
	s.item(bold, "", fmt.Sprintf("Plan %s for HelmRelease %s: %s", plan.PlanID, of.Key, verdict))
}

// writePlan puts first what is at stake, and then what is broken now.
func writePlan(s *screen, plan *v1alpha1.Plan, allSteps bool) {
	s.list(red, "Warnings", plan.Warnings)
	if len(plan.Blockers) == 0 {
		s.list(red, "Data at stake: no failure would stop this upgrade", plan.Deletions)
	} else {
		s.list(red, "Data at stake once the blockers are repaired", plan.Deletions)
	}
	s.list(red, "Outages", plan.Outages)
	for _, b := range plan.Blockers {
		writeBlocker(s, b)
	}
	s.list(red, "Problems", plan.Problems)
	s.list(yellow, "Not checked, for lack of rights", plan.Unchecked)
	writeSteps(s, plan.Steps, allSteps)
}

// writeNotesAndPins writes the notes and pins, which a stored plan does not have.
func writeNotesAndPins(s *screen, plan *remediate.Plan) {
	s.list(red, "Not checked", plan.Unchecked)
	s.list(yellow, "Notes", plan.Notes)
	var patches []kustomize.Patch
	var remarks []string
	for _, pin := range plan.Pins {
		patches = append(patches, pin.Patches...)
		if pin.Obstacle != "" {
			remarks = append(remarks, pin.Object+" has no patch. "+pin.Obstacle)
		} else if len(pin.Values) > 0 {
			remarks = append(remarks, pin.Object+" also keeps its live values if you set the chart value "+strings.Join(pin.Values, ", or "))
		}
	}
	if len(patches) > 0 {
		s.heading("To keep the live values instead, add this post-renderer to the HelmRelease, after any that it has")
		text, err := yaml.Marshal(map[string]any{"postRenderers": []helmv2.PostRenderer{{Kustomize: &helmv2.Kustomize{Patches: patches}}}})
		s.err = cmp.Or(s.err, err)
		s.line(plain, "  spec:\n    %s", strings.ReplaceAll(strings.TrimSpace(string(text)), "\n", "\n    "))
	}
	s.list(plain, "Keeping the live values", remarks)
}

func writeBlocker(s *screen, b v1alpha1.Blocker) {
	s.heading("%s", b)
	for _, change := range b.Changes {
		s.field(plain, "Field", change.Field)
		s.item(red, "            - ", cmp.Or(change.Old, `""`))
		s.item(green, "            + ", cmp.Or(change.New, `""`))
	}
	// Some kinds' values are never recorded.
	bare := slices.DeleteFunc(slices.Clone(b.Fields), func(field string) bool {
		return slices.ContainsFunc(b.Changes, func(c v1alpha1.Change) bool { return strings.HasPrefix(c.Field, field) })
	})
	s.field(plain, "Field", strings.Join(bare, ", "))
	s.field(plain, "Cause", b.Cause)
	s.field(plain, "Remedy", cmp.Or(string(b.Remedy), "none"))
	s.field(plain, "Impact", b.Impact)
	if advice, command, found := strings.Cut(b.Advice, ": kubectl "); found && !strings.Contains(command, ". ") {
		s.field(yellow, "Advice", advice+":")
		s.line(plain, "            kubectl %s", command)
	} else {
		s.field(yellow, "Advice", b.Advice)
	}
}

func (h hints) writeHowToApprove(s *screen, of *plans.Subject, plan *v1alpha1.Plan, preview bool) {
	command, git := "To approve", "or in Git, on the HelmRelease"
	if preview {
		command, git = "To approve, once the upgrade has failed", "or in advance in Git, on the HelmRelease"
	}
	s.heading("%s", command)
	s.line(plain, "  %s", h.onPlan("approve", of.Key, plan.PlanID, "--wait"))
	s.line(bold, "%s", git)
	writeApproval(s, plan.PlanID)
	if plan.Goal() == v1alpha1.GoalRestore {
		h.writeHowToDrop(s, of, plan.PlanID)
	}
}

func (h hints) writeHowToDrop(s *screen, of *plans.Subject, planID string) {
	s.heading("Somebody has asked for this restore. The release is not repaired until the request is approved or dropped. To drop it")
	s.line(plain, "  %s", h.onPlan("abort", of.Key, planID))
}

func writeApproval(s *screen, planID string) {
	s.line(plain, "  metadata:\n    annotations:\n      %s: %q", v1alpha1.ApproveAnnotation, planID)
}
