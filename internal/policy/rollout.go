package policy

import "github.com/helm-remediator/helm-remediator/api/v1alpha1"

// IsWaiting reports whether a plan has not started, is set aside, or waits for its window or a slot with its application running.
func IsWaiting(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase == v1alpha1.PhaseAwaitingApproval || IsSetAside(rem) || rem.Status.Run != nil && rem.Status.Run.AwaitsWindow
}

// HaltsRollout reports whether a plan has gone wrong, so that the other plans of its rollout must not start.
func HaltsRollout(rem *v1alpha1.Remediation) bool {
	return (rem.Status.Phase == v1alpha1.PhaseFailed || rem.Status.Phase == v1alpha1.PhaseAborted) && !rem.Status.Retried || IsStuck(rem)
}
