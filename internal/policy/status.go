package policy

import (
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/turn"
)

// IsAwaitingApproval reports whether a plan could run, and has not started.
func IsAwaitingApproval(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase == v1alpha1.PhaseAwaitingApproval
}

// DiagnosesOnly reports whether a plan will not start because its controller has --diagnose-only.
func DiagnosesOnly(rem *v1alpha1.Remediation) bool {
	return rem.Status.WaitReason == v1alpha1.WaitDiagnoseOnly
}

// IsRepairing reports whether a plan is running its steps, so that its application may be down.
func IsRepairing(status *v1alpha1.RemediationStatus) bool {
	return status.Phase == v1alpha1.PhaseRunning && status.Run != nil && status.Run.Stage == v1alpha1.StageRepairing
}

// Uses reports whether a plan includes a remedy.
func Uses(plan *v1alpha1.Plan, remedy v1alpha1.Remedy) bool {
	return slices.Contains(strings.Split(plan.Remedies, ","), string(remedy))
}

// MovesData reports whether a plan counts against --concurrent-migrations.
func MovesData(plan *v1alpha1.Plan) bool {
	return Uses(plan, v1alpha1.MigratePVC) || Uses(plan, v1alpha1.RestoreBackup) || Uses(plan, v1alpha1.MoveClaim)
}

// AwaitsTurn reports whether a step waits for the locks that another plan holds.
func AwaitsTurn(s v1alpha1.Step) bool {
	return s.ID == turn.LockStep && s.State == v1alpha1.StepRunning
}

// Leftovers describes what a plan has left behind that needs a person's attention.
func Leftovers(status *v1alpha1.RemediationStatus) (left []string) {
	if run := status.Run; run != nil && run.Shield != nil && run.Shield.Unpruned {
		left = append(left, "Kustomization "+run.Shield.Kustomization+" has not pruned the HelmRelease")
	}
	for _, s := range status.Steps {
		if s.Left {
			left = append(left, s.Message)
		}
	}
	return left
}

// HasChangedSomething reports whether any step of a plan has taken effect and has not been undone. A kept copy does not count.
func HasChangedSomething(status *v1alpha1.RemediationStatus) bool {
	return slices.ContainsFunc(status.Steps, func(s v1alpha1.Step) bool { return s.Left || s.State == v1alpha1.StepDone && !s.Kept })
}

// NeedsRecovery reports whether a plan has ended early and left something changed, and its release is not Ready.
func NeedsRecovery(status *v1alpha1.RemediationStatus) bool {
	if status.Run == nil || status.Run.Stage == v1alpha1.StageVerifying && status.Run.Stop == nil || status.ReleaseRecovered {
		return false
	}
	return slices.ContainsFunc(status.Steps, func(s v1alpha1.Step) bool {
		return s.Left || s.State != v1alpha1.StepPending && s.State != v1alpha1.StepUndone
	})
}
