package v1alpha1

// WaitReason says why a plan has not started.
type WaitReason string

// The reasons.
const (
	// WaitNoConsent is for a plan that no annotation allows.
	WaitNoConsent WaitReason = "NoConsent"
	// WaitDiagnoseOnly is for a plan whose controller runs none.
	WaitDiagnoseOnly WaitReason = "DiagnoseOnly"
	// WaitEarlierAttempt is for a plan that an annotation allows, but that needs a person after an earlier attempt.
	WaitEarlierAttempt WaitReason = "EarlierAttempt"
	// WaitReleaseNotCurrent is for a release that is suspended, changing or being deleted, so that Flux might not meet the same failure again.
	WaitReleaseNotCurrent WaitReason = "ReleaseNotCurrent"
	// WaitPaused is for a plan whose controller is paused.
	WaitPaused WaitReason = "Paused"
	// WaitWindowClosed is for a plan that starts once its maintenance window opens.
	WaitWindowClosed WaitReason = "WindowClosed"
	// WaitWindowInvalid is for a maintenance window that will never open.
	WaitWindowInvalid WaitReason = "WindowInvalid"
	// WaitNoSlot is for a plan that starts once fewer releases are moving data.
	WaitNoSlot WaitReason = "NoSlot"
	// WaitBackOff is for a plan that pauses, because a commit has overtaken it after it had disrupted its application.
	WaitBackOff WaitReason = "BackOff"
	// WaitRecheck is for a plan that the controller looks at again in a moment.
	WaitRecheck WaitReason = "Recheck"
)

// IsAllowed reports whether the plan has consent, and waits for something else.
func (r WaitReason) IsAllowed() bool { return r != "" && r != WaitNoConsent && r != WaitDiagnoseOnly }

// IsScheduled reports whether the plan will start by itself when its time has come.
func (r WaitReason) IsScheduled() bool {
	return r == WaitWindowClosed || r == WaitNoSlot || r == WaitBackOff
}
