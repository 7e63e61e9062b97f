// Package cause finds out why a HelmRelease is not Ready. Look gathers facts from the cluster, and the pure rules of
// rules.go turn them into causes. Nothing here changes the cluster, or reads a log.
package cause

import (
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Reason is the sort of a cause. Scripts may rely on it, so a released one never changes.
type Reason string

// These reasons keep Flux from making an attempt.
const (
	Suspended          Reason = "Suspended"
	NotReconciled      Reason = "NotReconciled"
	SourceNotReady     Reason = "SourceNotReady"
	ValuesNotReady     Reason = "ValuesNotReady"
	ClusterUnreachable Reason = "ClusterUnreachable"
	InvalidSpec        Reason = "InvalidSpec"
	// Waiting has a HelmRelease or a Kustomization as its object, which has a cause of its own.
	Waiting           Reason = "Waiting"
	DependencyMissing Reason = "DependencyMissing"
	DependencyCycle   Reason = "DependencyCycle"
)

// These reasons are Helm's own.
const (
	RenderFailed   Reason = "RenderFailed"
	RecordTooLarge Reason = "RecordTooLarge"
	KindNotServed  Reason = "KindNotServed"
	PendingRelease Reason = "PendingRelease"
	RollbackFailed Reason = "RollbackFailed"
	Uninstalling   Reason = "Uninstalling"
)

// These are the reasons for which the API server refuses an object, or a workload's pods.
const (
	// Blocker is left to the planner, which may have a remedy.
	Blocker          Reason = "Blocker"
	WebhookDown      Reason = "WebhookDown"
	QuotaExceeded    Reason = "QuotaExceeded"
	PodSecurity      Reason = "PodSecurity"
	Denied           Reason = "Denied"
	Forbidden        Reason = "Forbidden"
	Invalid          Reason = "Invalid"
	FieldConflict    Reason = "FieldConflict"
	MissingReference Reason = "MissingReference"
)

// These are the reasons for which an object does not become ready.
const (
	Terminating Reason = "Terminating"
	// AbandonedPod has a pod as its object, and the StatefulSet as its owner. The pod is not Ready, the set has a newer
	// template that does not show the same fault, and deleting the pod makes the set create it from that template.
	AbandonedPod     Reason = "AbandonedPod"
	ClaimPending     Reason = "ClaimPending"
	ClaimLost        Reason = "ClaimLost"
	VolumeInUse      Reason = "VolumeInUse"
	MountFailed      Reason = "MountFailed"
	Unschedulable    Reason = "Unschedulable"
	NodeTrouble      Reason = "NodeTrouble"
	ImagePull        Reason = "ImagePull"
	CannotStart      Reason = "CannotStart"
	OutOfMemory      Reason = "OutOfMemory"
	ProbeFailing     Reason = "ProbeFailing"
	CrashLoop        Reason = "CrashLoop"
	StillRunning     Reason = "StillRunning"
	HookFailed       Reason = "HookFailed"
	TestFailed       Reason = "TestFailed"
	JobFailed        Reason = "JobFailed"
	TimeoutTooShort  Reason = "TimeoutTooShort"
	NoAddress        Reason = "NoAddress"
	ResourceNotReady Reason = "ResourceNotReady"
	ObjectMissing    Reason = "ObjectMissing"
)

// These reasons name no fault.
const (
	// Passed says that what the attempt failed on is over, and that Flux has given up. It is the only cause if it is one.
	Passed Reason = "Passed"
	// Progressing says that Flux or Kubernetes goes on by itself.
	Progressing Reason = "Progressing"
	Unknown     Reason = "Unknown"
)

// Cause is one reason for which a release is not Ready.
type Cause struct {
	Reason Reason `json:"reason"`
	// Object is where the fault shows. It is the HelmRelease if no other object is known.
	Object kube.Ref `json:"object"`
	// Owner is the chart's object that the fault holds up, if that is another one.
	Owner kube.Ref `json:"owner,omitzero"`
	// Through are the HelmReleases and Kustomizations by which the release waits for the object, the nearest first.
	Through []flux.UnitRef `json:"through,omitempty"`
	Message string         `json:"message"`
	// Evidence is what Kubernetes itself reports. It holds no output of a container.
	Evidence []string `json:"evidence,omitempty"`
	// Detail is what a webhook or another controller says. It may quote anything, so no event has it.
	Detail   string    `json:"detail,omitempty"`
	Advice   string    `json:"advice"`
	Commands []Command `json:"-"`
	// Remote is set if the object is on the cluster of spec.kubeConfig.
	Remote bool `json:"remote,omitempty"`

	// rank is the place of the cause's rule in the list.
	rank int
	// awaited is set if Flux's error names the object or its owner.
	awaited bool
	// doubtful is set if Flux may not have waited for the object at all.
	doubtful bool
	// isOver is set if the cause only says that a fault has passed.
	isOver bool
}

// Diagnosis is all that is known of why a release is not Ready. It has no causes only if the release is Ready.
type Diagnosis struct {
	// Causes are sorted so that the likeliest root comes first.
	Causes []Cause
	// Retry are the commands that have Flux try again once the causes are removed. There are none while it does so by itself.
	Retry []Command
	// Risks say what another attempt could destroy.
	Risks []string
	// Unseen says what could not be read, and why.
	Unseen []string
	// Standstill is what a plan could do about the causes.
	Standstill remediate.Standstill
	// Borrowed is set if the pods, claims or events are those that an earlier look has listed.
	Borrowed bool

	retry Command
	// unweighed is the look, until Weigh has used it.
	unweighed *looker
}

// Has reports whether one of the causes has the reason.
func (d *Diagnosis) Has(reason Reason) bool {
	return slices.ContainsFunc(d.Causes, func(c Cause) bool { return c.Reason == reason })
}

// NoteNoPlan takes back the advice to ask for a plan, once the planner has found nothing to repair.
func (d *Diagnosis) NoteNoPlan() {
	for i, c := range d.Causes {
		if len(c.Through) > 0 || len(c.Commands) == 0 || c.Commands[0].Args[0] != "plan" {
			continue
		}
		d.Causes[i].Commands = nil
		if c.Reason == Blocker {
			d.Causes[i].Advice = "No remedy applies. Mend what Flux's error says, if that is still so, and have Flux try again."
			d.Causes[i].Commands = []Command{d.retry}
		}
	}
}

// Hide masks every text of a diagnosis. Its commands hold nothing but names.
func (d *Diagnosis) Hide(hr *helmv2.HelmRelease, m *mask.Mask) {
	for _, c := range d.Causes {
		m.KeepNames(c.Object.Kind, c.Object.Namespace, c.Object.Name, c.Owner.Kind, c.Owner.Name)
	}
	for i := range d.Causes {
		c := &d.Causes[i]
		if !flux.CanMask(hr, m) {
			c.Evidence, c.Detail = nil, ""
		}
		c.Message, c.Evidence, c.Detail, c.Advice = m.Text(c.Message), m.Texts(c.Evidence), m.Text(c.Detail), m.Text(c.Advice)
	}
	d.Risks, d.Unseen = m.Texts(d.Risks), m.Texts(d.Unseen)
}
