package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Plan is what blocks a release, and what would be done about it.
type Plan struct {
	// PlanID names the plan in the helm-remediator.dev/approve annotation. It stays the same when Flux retries.
	PlanID string `json:"planID,omitempty"`
	// Remedies lists the plan's remedies, in the format of the helm-remediator.dev/allow annotation.
	Remedies string `json:"remedies,omitempty"`
	// Drift is set if the API server has refused Flux's drift correction, and no upgrade has failed.
	// It is also set if a plan for lagging claims, a stuck pod or a retry would undo a change that was made by hand.
	// Such a plan starts only if its ID is approved.
	Drift bool `json:"drift,omitempty"`
	// Restore names the backup claim, as namespace/name, whose data the plan restores.
	// Such a plan starts only if its ID is approved.
	Restore string `json:"restore,omitempty"`
	// LaggingClaims is set if nothing has failed, and the plan makes a StatefulSet's claims follow its template.
	LaggingClaims bool `json:"laggingClaims,omitempty"`
	// MovesClaims is set if nothing has failed, and the plan arms or makes the moves that the HelmRelease's annotation asks for.
	MovesClaims bool `json:"movesClaims,omitempty"`
	// StartsEmpty is set if nothing will mount one of the claims after the upgrade. Warnings names that claim.
	// Such a plan starts only if its ID is approved.
	StartsEmpty bool `json:"startsEmpty,omitempty"`
	// MayOverrun is set if a stop may need longer than the helm-remediator.dev/max-downtime annotation allows. Warnings says why.
	// Such a plan starts only if its ID is approved.
	MayOverrun bool `json:"mayOverrun,omitempty"`
	// Underway is set if Helm is still waiting for the upgrade's objects. The plan then runs without waiting for the timeout.
	Underway bool `json:"underway,omitempty"`
	// Warnings are what you should know before you approve. They do not keep the plan from running.
	Warnings []string `json:"warnings,omitempty"`
	// Deletions name the data that the upgrade would delete, each with what you can do about it. They keep the plan from running.
	Deletions []string `json:"deletions,omitempty"`
	// Blockers are the objects that are in the way.
	Blockers []Blocker `json:"blockers,omitempty"`
	// Problems are other reasons why the plan cannot run, each with what to change.
	Problems []string `json:"problems,omitempty"`
	// Outages describe what the half-applied upgrade has broken, such as a Service that has no endpoints.
	Outages []string `json:"outages,omitempty"`
	// Unchecked lists the release's objects that could not be checked for lack of permission. They could be blockers too.
	Unchecked []string `json:"unchecked,omitempty"`
	// Steps are the plan's steps, in order.
	Steps []Step `json:"steps,omitempty"`
}

// Goal is what a plan is for.
type Goal string

// The goals.
const (
	// GoalUpgrade is to let a refused upgrade or drift correction through.
	GoalUpgrade Goal = "upgrade"
	// GoalRestore is to give a claim the data of a backup claim.
	GoalRestore Goal = "restore"
	// GoalClaims is to make the claims of a deployed StatefulSet follow its template, or to prepare their move to a new name.
	GoalClaims Goal = "claims"
)

// Goal returns what the plan is for.
func (p *Plan) Goal() Goal {
	if p.Restore != "" {
		return GoalRestore
	}
	if p.LaggingClaims || p.MovesClaims {
		return GoalClaims
	}
	return GoalUpgrade
}

// Blocked reports whether something keeps the plan from running.
func (p *Plan) Blocked() bool {
	for _, b := range p.Blockers {
		if b.Remedy == "" {
			return true
		}
	}
	return len(p.Problems) > 0 || len(p.Deletions) > 0
}

// Blocker is an object that is in an upgrade's way. Usually the API server refuses to update it,
// but would accept the same values in a new object.
type Blocker struct {
	// Kind of the object.
	Kind string `json:"kind"`
	// Namespace of the object, if it has one.
	Namespace string `json:"namespace,omitempty"`
	// Name of the object.
	Name string `json:"name"`
	// Fields are the paths of the refused fields.
	Fields []string `json:"fields,omitempty"`
	// Changes give the refused fields' values, except for Secrets, ConfigMaps and Jobs.
	Changes []Change `json:"changes,omitempty"`
	// Cause says why the object is in the way, if the fields do not explain that. It may also say who has changed them.
	Cause string `json:"cause,omitempty"`
	// Remedy names the repair for this object. It is empty if the object cannot be repaired.
	Remedy Remedy `json:"remedy,omitempty"`
	// Impact is the remedy's cost: what stops, what changes address, how much is copied.
	Impact string `json:"impact,omitempty"`
	// Advice says what to change where there is no remedy.
	Advice string `json:"advice,omitempty"`
}

// String names the object as messages do.
func (b Blocker) String() string {
	if b.Namespace == "" {
		return b.Kind + " " + b.Name
	}
	return b.Kind + " " + b.Namespace + "/" + b.Name
}

// Change is one field's old and new value, shortened for reading.
type Change struct {
	// Field is the field's path.
	Field string `json:"field"`
	// Old is the live value.
	Old string `json:"old"`
	// New is the value that the chart wants.
	New string `json:"new"`
}

// StepState is how far a step has got.
// +kubebuilder:validation:Enum=Pending;Running;Done;Undoing;Undone
type StepState string

// The states of a step.
const (
	StepPending StepState = "Pending"
	StepRunning StepState = "Running"
	StepDone    StepState = "Done"
	StepUndoing StepState = "Undoing"
	StepUndone  StepState = "Undone"
)

// Step is one step of a plan.
type Step struct {
	// ID identifies the step in its plan, and stays the same in every version. Plans that the first
	// released version stored have no step IDs.
	ID string `json:"id,omitempty"`
	// Name says what the step does.
	Name string `json:"name"`
	// Routine marks a check or a piece of housekeeping, which a summary can leave out.
	Routine bool `json:"routine,omitempty"`
	// State is Pending, Running, Done, Undoing or Undone.
	State StepState `json:"state"`
	// Message says what the step waits for, or what it did.
	Message string `json:"message,omitempty"`
	// Left is set if the step has left something alone, instead of starting it or putting it back. Message says what.
	Left bool `json:"left,omitempty"`
	// Kept is set if the step's work, such as a first copy, stays in place while the plan is set aside.
	Kept bool `json:"kept,omitempty"`
	// StartedAt is when the step began.
	StartedAt *metav1.MicroTime `json:"startedAt,omitempty"`
	// UpdatedAt is the time from which the step's time limit counts. That is when the step last made progress, or
	// when the grace period ends of a pod that it waits for.
	UpdatedAt *metav1.MicroTime `json:"updatedAt,omitempty"`
}
