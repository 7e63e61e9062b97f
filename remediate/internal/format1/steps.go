package format1

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// These tables map each step's action in format 2 to its name in format 1.
var (
	claimSteps = map[string]string{
		"retain-old": "Retain the volume of %s", "create-staging": "Create a staging claim for %s",
		"start-warm": "Start the warm copy of %s", "copy-warm": "Copy and verify %s",
		"retain-new": "Retain the new volume of %s", "remove-warm": "Remove the warm mover of %s",
		"catch-up": "Catch up on %s if its copy has aged", "create-backup": "Create a backup claim for %s",
		"fence": "Fence %s", "start-final": "Start the final copy of %s", "copy-final": "Copy and verify the changes to %s",
		"cut-over": "Cut over %s", "bind": "Bind %s", "record-backup": "Record the backup of %s",
		"remove-final": "Remove the final mover of %s", "remove-staging": "Remove the staging claim of %s",
		"release-new": "Restore the reclaim policy of %s", "release-old": "Restore the reclaim policy of the backup of %s",
	}
	groupSteps = map[string]string{
		"await-jobs": "Wait for Jobs that use %s", "check-users": "Check who uses %s", "await-stopped": "Wait until no pod mounts %s",
		"check-fence": "See that no pod got past the fence of %s", "check-way": "Check the way is clear for %s",
	}
	objectSteps = map[string]string{
		"recreate": "Recreate %s", "patch": "Patch %s", "await-job": "Wait for %s to end", "delete-job": "Delete %s",
		"note-pods": "Note the ready pods of %s", "adopt-pods": "See the pods of %s adopted",
	}
	adjustmentSteps = map[string]string{"expand": "Expand %s", "discard": "Delete the unbound %s"}
)

// routine lists the prefixes of the names of checks and housekeeping steps.
var routine = []string{
	"Retain the ", "Create a staging claim ", "Start the warm copy ", "Start the final copy ", "Catch up on ",
	"Check who uses ", "Wait until no pod mounts ", "Wait for Jobs that use ", "Fence ", "See that no pod ", "Check the way is clear ",
	"Bind ", "Record the backup ", "Remove the warm mover ", "Remove the final mover ", "Remove the staging claim ",
	"Restore the reclaim policy ", "Note the ready pods ",
}

// IsRoutine reports whether the step of that name was a check or a piece of housekeeping.
func IsRoutine(name string) bool {
	return slices.ContainsFunc(routine, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// ids returns the ID of every step that the plan can have had, by its name.
func (p *Plan) ids() map[string]string {
	ids := map[string]string{"Confirm that no blocker is left": "confirm"}
	add := func(steps map[string]string, name, suffix, id string) {
		for action, format := range steps {
			ids[fmt.Sprintf(format, name)+suffix] = action + "/" + id
		}
	}
	for _, r := range p.Repairs {
		add(objectSteps, r.String(), "", r.ID())
	}
	for _, c := range p.Adjustments {
		add(adjustmentSteps, c.String(), "", c.ID())
	}
	for _, g := range p.Migrations {
		suffix := p.suffix(g)
		add(groupSteps, g.name(), suffix, g.id())
		for _, c := range g.Claims {
			add(claimSteps, c.Name, suffix, c.ID())
		}
		for _, c := range g.Consumers {
			stop := map[bool]string{false: "Stop %s", true: "Suspend %s"}[c.Kind == "CronJob"]
			add(map[string]string{"stop": stop, "start": "Start %s"}, c.String()+" for "+g.name(), suffix, c.ID()+"/"+g.id())
		}
	}
	return ids
}

// suffix returns what ends the names of a migration's steps in a plan that spans namespaces.
func (p *Plan) suffix(g group) string {
	namespace := g.Claims[0].Namespace
	if slices.ContainsFunc(p.Migrations, func(other group) bool { return other.Claims[0].Namespace != namespace }) {
		return " in " + namespace
	}
	return ""
}

// identify gives records their IDs. A record whose name is not known gets an ID that no step has.
func (p *Plan) identify(records []v1alpha1.Step) {
	ids := p.ids()
	for i, record := range records {
		records[i].ID, records[i].Routine = cmp.Or(ids[record.Name], "unknown/"+record.Name), IsRoutine(record.Name)
	}
}

// Steps returns the steps as they were frozen, followed by a check of each migration's result.
func (p *Plan) Steps() []v1alpha1.Step {
	steps := slices.Clone(p.Summary.Steps)
	p.identify(steps)
	for _, g := range p.Migrations {
		steps = append(steps, v1alpha1.Step{
			ID: "check-result/" + g.id(), Name: "Check the result for " + g.name() + p.suffix(g), Routine: true, State: v1alpha1.StepPending,
		})
	}
	return steps
}
