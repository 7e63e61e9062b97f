package v1alpha1

// StuckReason says why a plan can go neither on nor back.
type StuckReason string

// The reasons. Each has a runbook.
const (
	StuckCannotFinish       StuckReason = "cannot-finish"
	StuckCannotPutBack      StuckReason = "cannot-put-back"
	StuckPodNotStopping     StuckReason = "pod-not-stopping"
	StuckVolumeNotMounting  StuckReason = "volume-not-mounting"
	StuckClaimTaken         StuckReason = "claim-taken"
	StuckClaimMissing       StuckReason = "claim-missing"
	StuckFenceLifted        StuckReason = "fence-lifted"
	StuckVolumeNotOurs      StuckReason = "volume-not-ours"
	StuckUnknownStep        StuckReason = "unknown-step"
	StuckPlanUnreadable     StuckReason = "plan-unreadable"
	StuckNoConsent          StuckReason = "no-consent"
	StuckClusterUnreachable StuckReason = "cluster-unreachable"
	StuckOutdatedCRD        StuckReason = "outdated-crd"
	StuckAbandonedHold      StuckReason = "abandoned-hold"
	StuckDataAtStake        StuckReason = "data-at-stake"
)

// StuckReasons returns every reason.
func StuckReasons() []StuckReason {
	return []StuckReason{
		StuckCannotFinish, StuckCannotPutBack, StuckPodNotStopping, StuckClaimTaken, StuckClaimMissing, StuckFenceLifted,
		StuckVolumeNotOurs, StuckUnknownStep, StuckPlanUnreadable, StuckNoConsent, StuckClusterUnreachable, StuckOutdatedCRD,
		StuckAbandonedHold, StuckVolumeNotMounting, StuckDataAtStake,
	}
}

// Runbook returns the section of the manual that says what to do.
func (r StuckReason) Runbook() string { return "docs/recovery.md#" + string(r) }
