package v1alpha1

// Reasons of events and conditions that tell of decisions.
const (
	ReasonBlockerFound       = "BlockerFound"
	ReasonOutage             = "Outage"
	ReasonPlanReady          = "PlanReady"
	ReasonPlanBlocked        = "PlanBlocked"
	ReasonPlanWaiting        = "PlanWaiting"
	ReasonActionNeeded       = "ActionNeeded"
	ReasonApproved           = "Approved"
	ReasonSuspended          = "Suspended"
	ReasonConfirmed          = "Confirmed"
	ReasonRetryRequested     = "RetryRequested"
	ReasonWaitingForFlux     = "WaitingForFlux"
	ReasonResumed            = "Resumed"
	ReasonPuttingBack        = "PuttingBack"
	ReasonPostponed          = "Postponed"
	ReasonGoingForward       = "GoingForward"
	ReasonStuck              = "Stuck"
	ReasonSucceeded          = "RemediationSucceeded"
	ReasonFailed             = "RemediationFailed"
	ReasonAborted            = "RemediationAborted"
	ReasonSuperseded         = "PlanSuperseded"
	ReasonInvalidAnnotation  = "InvalidAnnotation"
	ReasonUninstallArmed     = "UninstallArmed"
	ReasonRollbackRefused    = "RollbackRefused"
	ReasonClusterUnreachable = "ClusterUnreachable"
)

// Reasons of events that tell of a step.
const (
	ReasonReplaced        = "Replaced"
	ReasonPatched         = "Patched"
	ReasonPodsAdopted     = "PodsAdopted"
	ReasonPodReplaced     = "PodReplaced"
	ReasonJobDeleted      = "JobDeleted"
	ReasonVolumeRetained  = "VolumeRetained"
	ReasonClaimCreated    = "ClaimCreated"
	ReasonCopyStarted     = "CopyStarted"
	ReasonCopied          = "Copied"
	ReasonConsumerStopped = "ConsumerStopped"
	ReasonFenced          = "Fenced"
	ReasonCutOver         = "CutOver"
	ReasonConsumerStarted = "ConsumerStarted"
	ReasonCleanedUp       = "CleanedUp"
	ReasonPutBack         = "PutBack"
	ReasonLeftAlone       = "LeftAlone"
)
