package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Remediation is one plan for repairing a stalled HelmRelease, and the record of that repair.
// The controller creates it. It does not allow the repair: you give consent with an annotation on the HelmRelease.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=rem
// +kubebuilder:printcolumn:name="Release",type=string,JSONPath=`.spec.release`
// +kubebuilder:printcolumn:name="Plan",type=string,JSONPath=`.status.planID`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Remedies",type=string,JSONPath=`.status.remedies`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.message`
type Remediation struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec names the release, and lets you abort.
	Spec RemediationSpec `json:"spec"`
	// Status holds the plan and its progress.
	// +kubebuilder:default={observedGeneration:-1}
	// +optional
	Status RemediationStatus `json:"status,omitzero"`
}

// RemediationList is a list of Remediations.
//
// +kubebuilder:object:root=true
type RemediationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Remediation `json:"items"`
}

// RemediationSpec names the release, and lets you abort.
type RemediationSpec struct {
	// Release is the name of the HelmRelease, which is in the same namespace.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="release is immutable"
	Release string `json:"release"`
	// Abort stops the plan and puts things back. Once a claim has been cut over, the plan runs to its end.
	// +optional
	Abort bool `json:"abort,omitempty"`
	// Rollout has the same value in all plans that one approve command has approved together. If one of them fails,
	// is aborted or becomes stuck, those that still wait lose their approval.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Rollout string `json:"rollout,omitempty"`
}

// Phase is where a plan stands.
// +kubebuilder:validation:Enum=AwaitingApproval;Blocked;Running;Succeeded;Failed;Aborted;Superseded
type Phase string

// The phases.
const (
	PhaseAwaitingApproval Phase = "AwaitingApproval"
	PhaseBlocked          Phase = "Blocked"
	PhaseRunning          Phase = "Running"
	PhaseSucceeded        Phase = "Succeeded"
	PhaseFailed           Phase = "Failed"
	PhaseAborted          Phase = "Aborted"
	PhaseSuperseded       Phase = "Superseded"
)

// Finished reports whether the plan has ended.
func (p Phase) Finished() bool {
	return p == PhaseSucceeded || p == PhaseFailed || p == PhaseAborted || p == PhaseSuperseded
}

// RemediationStatus holds the plan and its progress.
type RemediationStatus struct {
	// ObservedGeneration is the generation that the controller last saw.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Conditions follow kstatus. Ready is true once the plan has succeeded. Reconciling is true while it runs, or waits
	// for its maintenance window or for other plans. Stalled is true while it needs a person,
	// unless it is a plan for lagging claims that has not started.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Phase is AwaitingApproval, Blocked, Running, Succeeded, Failed, Aborted or Superseded.
	Phase Phase `json:"phase,omitempty"`
	// Message says in one line what is happening, or how the plan ended.
	Message string `json:"message,omitempty"`
	// WaitReason says why a plan in the phase AwaitingApproval has not started: NoConsent, DiagnoseOnly, EarlierAttempt,
	// ReleaseNotCurrent, Paused, WindowClosed, WindowInvalid, NoSlot, BackOff or Recheck.
	WaitReason WaitReason `json:"waitReason,omitempty"`
	// Error is the error that holds the plan up, for as long as it does. Message ends with it.
	Error string `json:"error,omitempty"`
	// Installation is the installation of the controller that the plan belongs to.
	Installation *Installation `json:"installation,omitempty"`
	// ReleaseUID is the UID of the HelmRelease that the plan was made for.
	ReleaseUID types.UID `json:"releaseUID,omitempty"`

	Plan `json:",inline"`

	// Scope records what an approval of the plan's ID allows. A plan that would do more gets another ID.
	Scope *Scope `json:"scope,omitempty"`
	// Approval records what allowed the plan.
	Approval *Approval `json:"approval,omitempty"`
	// Run is the controller's own record of a plan that has started.
	Run *Run `json:"run,omitempty"`
	// Progress measures the copy that is under way.
	Progress *Progress `json:"progress,omitempty"`
	// Backups are the claims that hold the old volumes. They stay until a person deletes them.
	Backups []Backup `json:"backups,omitempty"`
	// BytesCopied is the size of the data on the migrated volumes.
	BytesCopied int64 `json:"bytesCopied,omitempty"`
	// Downtime is the longest time from the stop of a claim's consumer until it was Ready again.
	Downtime *metav1.Duration `json:"downtime,omitempty"`
	// FinishedAt is when the plan ended.
	FinishedAt *metav1.Time `json:"finishedAt,omitempty"`
	// ReleaseRecovered is true once the release has been Ready after the plan ended.
	// Until then, a Failed or Aborted plan keeps standing consent from starting another.
	ReleaseRecovered bool `json:"releaseRecovered,omitempty"`
	// Retried is true once somebody has permitted another attempt after this Failed or Aborted plan.
	Retried bool `json:"retried,omitempty"`
	// Parent is the HelmRelease, as namespace/name, whose chart leads to this one. If it has stalled because of this
	// release, the controller retries it after the plan has succeeded.
	Parent string `json:"parent,omitempty"`
	// Undelivered are events that the API server has not accepted yet, oldest first. The controller keeps trying.
	Undelivered []Event `json:"undelivered,omitempty"`
}

// Installation is one installation of the controller, or one shard of it.
type Installation struct {
	// Namespace is where the installation runs.
	Namespace string `json:"namespace,omitempty"`
	// Lease names the installation's leader election Lease. It is empty if leader election is off.
	Lease string `json:"lease,omitempty"`
	// Selector is the label selector for the HelmReleases that the installation serves.
	Selector string `json:"selector,omitempty"`
	// DiagnoseOnly is set if the installation only makes plans, and never runs one.
	DiagnoseOnly bool `json:"diagnoseOnly,omitempty"`
}

// String names the installation as messages do.
func (i Installation) String() string {
	text := "the installation"
	if i.DiagnoseOnly {
		text = "the diagnose-only installation"
	}
	if i.Namespace != "" {
		text += " in namespace " + i.Namespace
	}
	if i.Selector != "" {
		text += " that serves " + i.Selector
	}
	return text
}

// Scope records what an approval of a plan's ID allows.
type Scope struct {
	// Change identifies the blockers with their remedies. For most plans it is the plan's ID.
	Change string `json:"change"`
	// Disruptions are the IDs of the steps that users could notice, or that cannot be taken back.
	Disruptions []string `json:"disruptions,omitempty"`
}

// Event is an event that waits to be written.
type Event struct {
	// Key determines the event's name, so that the event is written only once.
	Key string `json:"key"`
	// Type is Normal or Warning.
	Type string `json:"type"`
	// Reason is the event's reason.
	Reason string `json:"reason"`
	// Message is the event's message.
	Message string `json:"message"`
	// Detail is set for a minor event, which is written on the Remediation instead of the HelmRelease.
	Detail bool `json:"detail,omitempty"`
	// Time is when it happened.
	Time metav1.MicroTime `json:"time"`
}

// Approval records what allowed a plan.
type Approval struct {
	// Annotation is the key of the HelmRelease's annotation that gave consent.
	Annotation string `json:"annotation"`
	// Value is that annotation's value at the time.
	Value string `json:"value"`
	// Manager is the field manager that had written the annotation.
	Manager string `json:"manager,omitempty"`
	// User is the user who approved the plan. It is set only if the approvers' admission policy has proved that.
	User string `json:"user,omitempty"`
	// Time is when the controller acted on the consent.
	Time metav1.Time `json:"time"`
}

// Run is the controller's own record of a plan that has started.
type Run struct {
	// Stage is Holding, Repairing, Retrying, Verifying or Releasing.
	Stage Stage `json:"stage"`
	// HoldGeneration is the HelmRelease's generation once the controller has suspended it.
	HoldGeneration int64 `json:"holdGeneration"`
	// HoldDigest is a digest of the parts of the HelmRelease's spec that the plan depends on. Other parts may change.
	HoldDigest string `json:"holdDigest,omitempty"`
	// Shield is set if Git would undo the suspension. The controller then makes the release's Kustomization ignore
	// the release while it is suspended.
	Shield *Shield `json:"shield,omitempty"`
	// Flags are the settings with which the plan started, such as default-service-account. The plan keeps them even
	// if helm-controller's flags change.
	// +optional
	Flags map[string]string `json:"flags,omitzero"`
	// Revision is the newest Helm revision before the retry.
	Revision int `json:"revision,omitempty"`
	// Inputs is a digest of the chart's version and the values that Flux had attempted when the plan was confirmed.
	Inputs string `json:"inputs,omitempty"`
	// Stop is set once the plan is ending early.
	Stop *Stop `json:"stop,omitempty"`
	// Retreat is set while steps are undone in order to be tried again.
	Retreat *Retreat `json:"retreat,omitempty"`
	// Retreats counts how often steps have been undone in order to be tried again.
	Retreats int `json:"retreats,omitempty"`
	// SetAside is set while a plan that has begun does not hold its release. It waits for its window, or it is Superseded
	// and goes on if Flux's next attempt meets the same blockers.
	SetAside bool `json:"setAside,omitempty"`
	// Round begins at 1, and grows whenever a plan that was set aside is taken up again.
	Round int `json:"round,omitempty"`
	// Overtaken counts how often the plan has disrupted its application, and has then given way to a newer chart, values or spec.
	Overtaken int `json:"overtaken,omitempty"`
	// NotBefore is the earliest start of the next round after that.
	NotBefore *metav1.Time `json:"notBefore,omitempty"`
	// Stuck says why the plan needs a person, if it does. It is a heading in docs/recovery.md.
	Stuck StuckReason `json:"stuck,omitempty"`
	// AwaitsWindow is set while the plan waits for the release's maintenance window.
	AwaitsWindow bool `json:"awaitsWindow,omitempty"`
	// AwaitsUser is set when the plan asks a person to stop a workload that another controller owns. It stays set until
	// that workload runs again, or the plan ends.
	AwaitsUser bool `json:"awaitsUser,omitempty"`
	// Shortfall names a step whose change has not taken effect, as when a claim has not grown. The plan then ends as Failed.
	Shortfall string `json:"shortfall,omitempty"`
	// Notes are what the steps record before they make a change, such as a replica count to restore.
	Notes map[string]string `json:"notes,omitempty"`
}

// Shield records the Kustomization that a release is hidden from.
type Shield struct {
	// Kustomization names the Kustomization, as namespace/name.
	Kustomization string `json:"kustomization"`
	// Revision is the revision of the Kustomization's source when the release was suspended.
	Revision string `json:"revision"`
	// Generation is the Kustomization's generation when the release was suspended.
	Generation int64 `json:"generation"`
	// Unpruned is set if the Kustomization has dropped the release while ignoring it. Flux will then never delete the release.
	Unpruned bool `json:"unpruned,omitempty"`
}

// Retreat says why a plan is going back some steps.
type Retreat struct {
	// To is the ID of the step from which the plan will go on.
	To string `json:"to"`
	// Cause names what has got in the way.
	Cause string `json:"cause"`
}

// Stage is the part of a run that is under way.
// +kubebuilder:validation:Enum=Holding;Repairing;Retrying;Verifying;Releasing
type Stage string

// The stages. Releasing lifts the hold of a plan that ends early.
const (
	StageHolding   Stage = "Holding"
	StageRepairing Stage = "Repairing"
	StageRetrying  Stage = "Retrying"
	StageVerifying Stage = "Verifying"
	StageReleasing Stage = "Releasing"
)

// Stop says why a plan is ending early.
type Stop struct {
	// Phase is the phase that the plan will end in. It is AwaitingApproval if the plan only stops until its window opens.
	Phase Phase `json:"phase"`
	// Cause names what went wrong, or who stopped the plan.
	Cause string `json:"cause"`
	// Overtaken is set if the cause is a newer chart, values or spec.
	Overtaken bool `json:"overtaken,omitempty"`
	// DisruptedAt is when such a plan had begun to disrupt its application, if it had.
	DisruptedAt *metav1.MicroTime `json:"disruptedAt,omitempty"`
}

// SetsAside reports whether the plan may be taken up again after this stop, which may be nil.
func (s *Stop) SetsAside() bool { return s != nil && (s.Overtaken || s.Phase == PhaseAwaitingApproval) }

// Progress measures a copy.
type Progress struct {
	// Claim is the name of the claim that is being copied.
	Claim string `json:"claim"`
	// Activity is scanning, copying or verifying.
	Activity string `json:"activity,omitempty"`
	// BytesDone is how many bytes this activity has dealt with so far.
	BytesDone int64 `json:"bytesDone"`
	// BytesTotal is how many bytes this activity has to deal with, as far as is known.
	BytesTotal int64 `json:"bytesTotal"`
}

// Backup is a claim that holds a migrated claim's old volume.
type Backup struct {
	// Namespace of both claims, on the release's cluster.
	Namespace string `json:"namespace"`
	// Name of the backup claim.
	Name string `json:"name"`
	// Claim is the name of the claim that was migrated.
	Claim string `json:"claim"`
	// Size is the old volume's capacity.
	Size resource.Quantity `json:"size"`
	// CreatedAt is when the application stopped writing to the old volume.
	CreatedAt metav1.Time `json:"createdAt"`
}
