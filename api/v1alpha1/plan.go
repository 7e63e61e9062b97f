package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Plan is what blocks a release, and what would be done about it.
type Plan struct {
	// PlanID names the plan in the helm-remediator.dev/approve annotation. It holds across Flux's retries.
	PlanID string `json:"planID,omitempty"`
	// Remedies lists the plan's remedies, as the helm-remediator.dev/allow annotation takes them.
	Remedies string `json:"remedies,omitempty"`
	// Drift is set if no upgrade has failed, and it is Flux's drift detection that is refused. Only an approval starts such a plan.
	Drift bool `json:"drift,omitempty"`
	// Restore names the backup claim, as namespace/name, whose data the plan puts back. Only an approval starts such a plan.
	Restore string `json:"restore,omitempty"`
	// StartsEmpty is set if the upgrade leaves a claim that nothing will mount, and Warnings name it. Only an approval starts such a plan.
	StartsEmpty bool `json:"startsEmpty,omitempty"`
	// Warnings are what to read before anything else. They do not keep the plan from running.
	Warnings []string `json:"warnings,omitempty"`
	// Deletions name the data that the upgrade would delete, each with the ways out. They keep the plan from running.
	Deletions []string `json:"deletions,omitempty"`
	// Blockers are the objects that are in the way.
	Blockers []Blocker `json:"blockers,omitempty"`
	// Problems are other reasons why the plan cannot run, each with what to change.
	Problems []string `json:"problems,omitempty"`
	// Outages are what the half-applied upgrade has broken.
	Outages []string `json:"outages,omitempty"`
	// Unchecked lists the release's objects that may not be read, and so could be blockers too.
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
)

// Goal returns what the plan is for.
func (p *Plan) Goal() Goal {
	if p.Restore != "" {
		return GoalRestore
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

// Blocker is an object that is in an upgrade's way. For most, an update is refused over a value that a create would accept.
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
	// Cause says why the object is in the way where its fields do not, or who has changed them.
	Cause string `json:"cause,omitempty"`
	// Remedy is what would be done. It is empty where nothing can be.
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
	// ID identifies the step in its plan, and stays the same in every version. Plans of format 1 have none.
	ID string `json:"id,omitempty"`
	// Name says what the step does.
	Name string `json:"name"`
	// Routine marks a check or a piece of housekeeping, which a summary can leave out.
	Routine bool `json:"routine,omitempty"`
	// State is Pending, Running, Done, Undoing or Undone.
	State StepState `json:"state"`
	// Message says what the step waits for, or what it did.
	Message string `json:"message,omitempty"`
	// Left is set where the step has left something as it found it, and Message says what.
	Left bool `json:"left,omitempty"`
	// StartedAt is when the step began.
	StartedAt *metav1.MicroTime `json:"startedAt,omitempty"`
	// UpdatedAt is when the step last got further, or when the grace period of a pod that it waits for ends. Its time limit counts from here.
	UpdatedAt *metav1.MicroTime `json:"updatedAt,omitempty"`
}
