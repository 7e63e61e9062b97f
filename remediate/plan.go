// Package remediate makes the plan for a goal. It finds the objects that are in the way, and has the remedies plan their repair.
package remediate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/moverpod"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/internal/turn"
	"github.com/helm-remediator/helm-remediator/remediate/internal/format1"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// planFormat is the version of a stored Plan. Steps' IDs, the remedies' work and their notes are part of the format.
const planFormat = 2

// Plan is a diagnosis, with all that is needed to carry it out. It is stored as JSON when it starts to run.
type Plan struct {
	Format int `json:"format"`
	// Summary is what users see. Its steps are those that run, in that order.
	Summary v1alpha1.Plan `json:"summary"`
	// Revision is the newest Helm revision.
	Revision int    `json:"revision"`
	Parts    []Part `json:"parts,omitempty"`
	// Shared are the objects that no other plan may work on meanwhile.
	Shared []kube.Ref `json:"shared,omitempty"`
	// MigratesTemplateClaims is set if the plan changes claims that a StatefulSet has made.
	MigratesTemplateClaims bool `json:"migratesTemplateClaims,omitempty"`
	// Terms are the costs that the release's owner has accepted, and that the plan relies on.
	Terms terms.Terms `json:"terms,omitzero"`

	// Disruptions are the IDs of the steps that users could notice, or that cannot be taken back.
	Disruptions []string `json:"-"`
	// StopsOthers is set if the plan stops a workload that is not the chart's.
	StopsOthers bool `json:"-"`
	// Notes are further remarks of a preview.
	Notes []string `json:"-"`
	Pins  []Pin    `json:"-"`
	// Unchecked says where a preview could not rule out a refusal or a loss. A plan that has any is not clear.
	Unchecked []string `json:"-"`
	// Erasures are those of Summary.Deletions that would destroy data. Their texts are not masked.
	Erasures []Erasure `json:"-"`
	// Outage says what would end the outages that a preview foretells in Summary.Outages.
	Outage Outage `json:"-"`
	// Unsure is set if the API server failed to judge a request, so that another look may give another plan.
	Unsure error `json:"-"`
	// Lesser is the same repair without expand-pvc, where the upgrade would go through without it. It is nil for most plans.
	Lesser *Plan `json:"-"`
	// hasLesser is set if there is a Lesser to be made.
	hasLesser bool
	// former is set only for a plan that was stored in format 1.
	former *format1.Plan
}

// Outage says how long a half-applied upgrade would disrupt the application.
type Outage int

// These are the lengths of an outage.
const (
	NoOutage Outage = iota
	// UntilRemediated ends when Flux rolls the release back, or installs it anew.
	UntilRemediated
	// UntilRepaired lasts until the plan has run.
	UntilRepaired
)

// Part is one remedy's work, in that remedy's own terms.
type Part struct {
	Remedy v1alpha1.Remedy `json:"remedy"`
	Work   json.RawMessage `json:"work"`
}

// ReadPlan reads a stored plan of any format. The plan runs as it was frozen, and is not checked against today's table.
func ReadPlan(stored []byte) (*Plan, error) {
	plan := &Plan{}
	if json.Unmarshal(stored, plan) != nil {
		return nil, remedy.ErrDamaged
	}
	switch plan.Format {
	case planFormat:
		return plan, nil
	case 1:
		former, err := format1.Read(stored)
		if err != nil {
			return nil, remedy.ErrDamaged
		}
		plan.former, plan.Summary.Steps, plan.MigratesTemplateClaims = former, former.Steps(), former.MigratesTemplateClaims()
		for name, work := range former.Work() {
			plan.Parts = append(plan.Parts, Part{name, work})
		}
		return plan, nil
	}
	return nil, fmt.Errorf("the stored plan has format %d, and this version reads up to %d", plan.Format, planFormat)
}

// Resume brings the record of a run that an earlier version began into today's format.
func (p *Plan) Resume(status *v1alpha1.RemediationStatus) {
	if p.former != nil {
		p.former.Convert(status)
	}
}

// Steps returns the steps that this version has for the plan. It has none for a remedy that a later version has added.
func (p *Plan) Steps(notes *step.Notes, movers moverpod.Settings) (all []step.Step, _ error) {
	for _, part := range p.Parts {
		if r := remedyNamed(part.Remedy); r != nil && r.Steps != nil {
			steps, err := r.Steps(part.Work, remedy.Setup{Notes: notes, Mover: movers})
			if err != nil {
				return nil, err
			}
			all = append(all, steps...)
		}
	}
	all = append(all, turn.Steps(p.Shared)...)
	slices.SortStableFunc(all, func(a, b step.Step) int { return cmp.Compare(a.Stage, b.Stage) })
	return all, nil
}

// IsRoutine reports whether a step, of any format, is a check or a piece of housekeeping.
func IsRoutine(s v1alpha1.Step) bool { return s.Routine || s.ID == "" && format1.IsRoutine(s.Name) }
