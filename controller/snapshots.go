package controller

import (
	"slices"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// TakesSnapshotsAlong reports whether deleting a Remediation that has ended would delete the snapshots of objects
// that its plan has not put back.
func TakesSnapshotsAlong(rem *v1alpha1.Remediation) bool {
	return !needsRecovery(&rem.Status) && slices.ContainsFunc(rem.Status.Steps, func(s v1alpha1.Step) bool { return s.Left || s.State == v1alpha1.StepDone })
}
