package policy

import (
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// IsSetAside reports whether a plan has begun, has lifted its hold, and can be taken up again.
func IsSetAside(rem *v1alpha1.Remediation) bool {
	return rem.Status.Run != nil && rem.Status.Run.SetAside
}

// HasEnded reports whether a plan is over for good. A Superseded plan that is set aside may still come back.
func HasEnded(rem *v1alpha1.Remediation) bool { return rem.Status.Phase.Finished() && !IsSetAside(rem) }

// HasKeptWork reports whether a plan's steps have left a copy for its next round.
func HasKeptWork(status *v1alpha1.RemediationStatus) bool {
	return slices.ContainsFunc(status.Steps, step.IsKept)
}

// KeepsCopy reports whether a plan that is set aside has something to remove before it can end.
func KeepsCopy(rem *v1alpha1.Remediation) bool { return IsSetAside(rem) && HasKeptWork(&rem.Status) }

// AbortAside says why a plan that is set aside must end as Aborted, or returns "".
func AbortAside(hr *helmv2.HelmRelease, rem *v1alpha1.Remediation) string {
	switch {
	case rem.DeletionTimestamp != nil:
		return "the Remediation was deleted"
	case rem.Spec.Abort:
		return "spec.abort was set"
	case hr.DeletionTimestamp != nil:
		return "the HelmRelease was deleted"
	case ConsentTo(hr, &rem.Status.Plan) == "" && !rem.Status.Blocked():
		return "consent was withdrawn"
	}
	return ""
}

// AwaitsRecovery reports whether the record of a plan that has ended is to note when its release is Ready again.
func AwaitsRecovery(rem *v1alpha1.Remediation) bool {
	status := &rem.Status
	approved := status.Approval != nil && status.Approval.Annotation != v1alpha1.AllowAnnotation
	cutShort := status.Phase == v1alpha1.PhaseSuperseded && status.Run != nil && status.Run.Stop != nil &&
		(approved || status.Run.Stop.Overtaken || NeedsRecovery(status))
	return EndedBadly(rem) || (cutShort || status.Retried) && !status.ReleaseRecovered
}
