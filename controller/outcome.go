package controller

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// stopMessage gives the cause of an early end, and says what has stayed changed.
func stopMessage(status *v1alpha1.RemediationStatus) string {
	cause := kube.Shorten(ptr.Deref(status.Run.Stop, v1alpha1.Stop{}).Cause, 500)
	count := map[v1alpha1.StepState]int{}
	for _, s := range status.Steps {
		if !step.IsKept(s) {
			count[s.State]++
		}
	}
	switch left := leftAlone(status); {
	case policy.Uses(&status.Plan, v1alpha1.RetryRelease) && status.Run.HoldGeneration > 0:
		return cause + ". No retry was asked for, but Flux makes one after any suspension"
	case count[v1alpha1.StepDone] > 0 && left != "":
		return cause + ". The steps that are marked Done stay done. Note: " + left
	case count[v1alpha1.StepDone] > 0:
		return cause + ". The steps that are marked Done stay done"
	case left != "":
		return cause + ". Put back, but for this: " + left
	case slices.ContainsFunc(status.Steps, func(s v1alpha1.Step) bool { return step.IsKept(s) && !strings.HasPrefix(s.ID, "retain-old/") }):
		return cause + ". The copy is kept, and all else was put back"
	case policy.HasKeptWork(status):
		return cause + ". The volume stays on Retain, and all else was put back"
	case count[v1alpha1.StepUndone] > 0:
		return cause + ". Everything was put back"
	}
	return cause + ". Nothing was changed"
}

// successMessage adds to an outcome what it has cost, and what is left to do.
func successMessage(text string, status *v1alpha1.RemediationStatus) string {
	if status.Downtime != nil {
		text += fmt.Sprintf(". Consumers were stopped for up to %s at a time, start-up included", status.Downtime.Duration)
	}
	var backups []string
	for _, backup := range status.Backups {
		backups = append(backups, backup.Namespace+"/"+backup.Name)
	}
	if len(backups) > 0 {
		text += ". Delete the backup claims once you no longer need them: " + strings.Join(backups, ", ")
	}
	if left := leftAlone(status); left != "" {
		text += ". Note: " + left
	}
	return text
}

func leftAlone(status *v1alpha1.RemediationStatus) string {
	return kube.Shorten(strings.Join(policy.Leftovers(status), ". "), 450)
}
